//! Opening and saving models, and asking what they take and give.

use std::path::Path;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quadrel::formats::Safetensors;
use quadrel::prelude::*;
use quadrel::{Shape, Spec, Targets};
use serde_json::json;

use crate::Result;

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct Compile {
    /// Compile anew with this loss, such as mse or sparse_categorical_crossentropy
    #[arg(long, value_name = "NAME")]
    loss: Option<String>,
    /// The optimizer to go with --loss
    #[arg(long, value_name = "NAME", default_value = "adam", requires = "loss")]
    optimizer: String,
    /// Replace the optimizer's learning rate
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f32>,
}

impl Compile {
    /// A model that is ready to train.
    pub fn load(&self, path: &Path, device: &Device) -> Result<Model> {
        let anew = |error: Error| {
            error.to_string().replace(
                "to predict, or to compile it anew, load it with `compile(false)`",
                "give it a --loss",
            )
        };
        let mut model = Loader::new(device).compile(self.loss.is_none()).load(path).map_err(anew)?;
        if let Some(loss) = &self.loss {
            let config = json!({"optimizer": self.optimizer, "loss": loss});
            Registry::default().compile(&mut model, &config)?;
        }
        let optimizer = model
            .optimizer()
            .ok_or_else(|| Error::file(path, "it was saved uncompiled; give it a --loss"))?;
        self.learning_rate.map_or(Ok(()), |rate| optimizer.set_learning_rate(rate))?;
        Ok(model)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Precision")]
pub struct Precision {
    /// Give every layer this policy, in place of the one in the file
    #[arg(long, value_parser = policies())]
    policy: Option<Policy>,
    /// Store dense, einsum, embedding and attention kernels in int8
    #[arg(long)]
    quantize: bool,
}

fn policies() -> impl TypedValueParser<Value = Policy> {
    let all = [Policy::Float32, Policy::MixedFloat16, Policy::MixedBfloat16];
    PossibleValuesParser::new(all.map(Policy::name))
        .try_map(move |name| all.into_iter().find(|policy| policy.name() == name).ok_or("no such policy"))
}

impl Precision {
    pub fn apply(&self, mut model: Model) -> Result<Model> {
        self.policy.map_or(Ok(()), |policy| model.set_policy(policy))?;
        if self.quantize {
            model.quantize()?;
        }
        Ok(model)
    }
}

pub fn load(path: &Path, compile: bool, device: &Device) -> Result<Model> {
    Ok(Loader::new(device).compile(compile).load(path)?)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// For Keras or for TF.js.
    Whole,
    Weights,
    Safetensors,
}

impl Format {
    /// It also checks the folder, so that no work is lost to a slip of the pen.
    pub fn of(path: &Path) -> Result<Self> {
        if path.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
            return Err(Error::file(path, "there is no such folder").into());
        }
        let endings = [
            (".keras", Self::Whole),
            (".json", Self::Whole),
            (".weights.h5", Self::Weights),
            (".safetensors", Self::Safetensors),
        ];
        let found = endings.into_iter().find(|(ending, _)| path.to_string_lossy().ends_with(ending));
        let unknown =
            || Error::file(path, "the name must end in .keras, .json for TF.js, .weights.h5 or .safetensors");
        Ok(found.ok_or_else(unknown)?.1)
    }

    pub fn save(self, model: &Model, path: &Path) -> Result {
        Ok(match self {
            Self::Whole => model.save(path),
            Self::Weights => model.save_weights(path),
            Self::Safetensors => Safetensors::new().save(model, path),
        }?)
    }
}

pub fn inputs(model: &Model) -> Result<Vec<Input>> {
    Some(model.inputs())
        .filter(|inputs| !inputs.is_empty())
        .ok_or_else(|| "the model's file does not say what input it takes".into())
}

/// An output that training needs targets for.
pub struct Output {
    pub shape: Shape,
    pub targets: Targets,
}

impl Output {
    /// How many classes it tells apart, if its loss is one for classes.
    pub fn classes(&self) -> Option<usize> {
        match self.targets {
            Targets::Classes { count, .. } => count,
            Targets::Probabilities => Some(self.shape.iter().skip(1).last().map_or(2, |&units| units.max(2))),
            Targets::Any => None,
        }
    }
}

pub fn trained_outputs<'a>(model: &Model, x: impl Iterator<Item = &'a Spec>) -> Result<Vec<Output>> {
    let specs = model.build(&x.cloned().collect::<Vec<_>>(), model.device())?;
    let training = model.compiled().ok_or_else(|| Error::NotCompiled { name: model.name() })?;
    let objectives = training.objectives().for_outputs(&model.output_names(specs.len()))?;
    let output = |(Spec { shape, .. }, objective): (Spec, Objective)| {
        let targets = objective.loss.map(|loss| loss.targets(Some(&shape))).unwrap_or_default();
        Output { shape, targets }
    };
    Ok(specs
        .into_iter()
        .zip(objectives)
        .filter(|(_, objective)| objective.needs_targets())
        .map(output)
        .collect())
}
