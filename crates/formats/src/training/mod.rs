//! What `compile` was given, and the optimizer's state.
//!
//! Other dialects are translated into Keras 3's, so each class is read in one way.

mod classes;
mod legacy;
mod objectives;
mod optimizer;
mod options;
mod rules;
mod state;
mod tfjs;

use quadrel_core_tensor::{Error, Result, Tensor};
use quadrel_layers::Policy;
use quadrel_layers::config::{Config, Value};
use quadrel_models::Model;
use quadrel_train::Objective;
use quadrel_train::optimizers::{LossScaling, Optimizer};

pub use self::classes::Classes;
pub use self::state::LOSS_SCALE;
use crate::architecture::Outline;
use crate::weights::Listings;
use crate::{Dialect, Registry};

/// The key that says that the model was trained by a step of the user's, which no file can hold.
const OWN_STEPS: &str = "quadrel_own_steps";

/// The training part of a file.
pub struct Compiled {
    /// `compile_config` of a `.keras` file, or `training_config` of an `.h5` file.
    pub config: Value,
    /// The optimizer's arrays in the file's order. Integers are `i32`. In a `.keras` file they are `optimizer/vars`,
    /// named `0`, `1` and so on; in an `.h5` file they have their `weight_names`.
    pub state: Vec<(String, Tensor)>,
}

/// What a config says.
struct Plan {
    optimizer: Optimizer,
    objectives: Vec<Objective>,
    is_legacy: bool,
}

/// Compiles a model whose weights have been filled, and restores its optimizer's state.
pub fn read(
    compiled: Compiled,
    model: &mut Model,
    outline: &Outline,
    dialect: Dialect,
    registry: &Registry,
) -> Result<()> {
    if compiled.config.as_object().is_none_or(|entries| entries.is_empty()) {
        return Ok(());
    }
    let mut restore = || {
        let plan = parse(&compiled.config, model, outline, dialect, &registry.training)?;
        model.compile(plan.optimizer, plan.objectives)?;
        state::read(&compiled.state, model, outline, dialect, plan.is_legacy)
    };
    restore().map_err(|error| {
        with_way_out(error, "to predict, or to compile it anew, load it with `compile(false)`")
    })
}

impl Registry {
    /// Compiles a model by the names and the objects of a Keras 3 `compile_config`:
    /// `json!({"optimizer": "adam", "loss": "mse"})`.
    pub fn compile(&self, model: &mut Model, config: &Value) -> Result<()> {
        let outline = Outline::new(model, Listings::default());
        let plan = parse(config, model, &outline, Dialect::NATIVE, &self.training)?;
        model.compile(plan.optimizer, plan.objectives).map(drop)
    }
}

/// Restores the state of the optimizer that a model was compiled with, from a `.weights.h5` file.
pub fn read_state(
    state: Vec<(String, Tensor)>,
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
) -> Result<()> {
    state::read(&state, model, outline, dialect, false)
        .map_err(|error| with_way_out(error, "to do without it, load the weights before `compile`"))
}

/// The optimizer's arrays for a `.weights.h5` file. There are none if the model is not compiled.
pub fn write_state(model: &Model, outline: &Outline) -> Result<Vec<(String, Tensor)>> {
    model.optimizer().map_or(Ok(Vec::new()), |optimizer| state::write(optimizer, outline, Dialect::NATIVE))
}

/// `None` if the model is not compiled, or if the dialect is TF.js's and cannot express how.
pub fn write(
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
    registry: &Registry,
) -> Result<Option<Compiled>> {
    let (Some(training), Some(optimizer), classes) =
        (model.compiled(), model.optimizer(), &registry.training)
    else {
        return Ok(None);
    };
    let objectives = training.objectives().for_outputs(&model.output_names(outline.outputs.len().max(1)))?;
    let mut config = describe(optimizer, &objectives, model, classes)?;
    if training.has_own_steps() {
        config[OWN_STEPS] = true.into();
    }
    if let Dialect::TfJs(_) = dialect {
        let means_the_same = |candidate: &Value| {
            let plan = parse(candidate, model, outline, dialect, classes);
            plan.and_then(|plan| describe(&plan.optimizer, &plan.objectives, model, classes)).as_ref()
                == Ok(&config)
        };
        let Some(theirs) = tfjs::candidates(&config).into_iter().find(means_the_same) else {
            return Ok(None);
        };
        config = theirs;
    }
    Ok(Some(Compiled { config, state: state::write(optimizer, outline, dialect)? }))
}

fn parse(
    config: &Value,
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
    classes: &Classes,
) -> Result<Plan> {
    let mut config = Config::of(config)?;
    if config.has(OWN_STEPS) {
        return Err(Error::other(
            "it was trained by a `train_step` or `test_step` of your own, which no file holds",
        ));
    }
    let object =
        config.take("optimizer")?.or(config.take("optimizer_config")?).unwrap_or(Value::from("RMSprop"));
    let scaling = optimizer::read_loss_scaling(&object)?;
    let scalers = [optimizer::SCALING, "LossScaleOptimizerV3", "Custom>LossScaleOptimizerV3"];
    let object =
        scalers.iter().find_map(|class| unwrapped(&object, class, "inner_optimizer")).unwrap_or(&object);

    let is_legacy = matches!(dialect, Dialect::Keras2(_)) && legacy::is_legacy(object);
    let object = match dialect {
        Dialect::TfJs(_) => &tfjs::translate(object)?,
        _ if is_legacy => &legacy::translate(object)?,
        _ => object,
    };
    let optimizer = optimizer::read(object, model, classes)?;
    // Keras leaves out the scaling that it adds by itself.
    let implied = model.uses_policy(Policy::MixedFloat16).then(LossScaling::default);
    scaling.or(implied).map_or(Ok(()), |scaling| optimizer.set_loss_scaling(scaling))?;
    let objectives = objectives::Reader { classes, outline, dialect }.objectives(&mut config)?;
    // These say how Python runs a step. Sample weights go by their shape.
    config.ignore(&[
        "run_eagerly",
        "steps_per_execution",
        "jit_compile",
        "auto_scale_loss",
        "sample_weight_mode",
    ]);
    config.finish().map(|()| Plan { optimizer, objectives, is_legacy })
}

fn describe(
    optimizer: &Optimizer,
    objectives: &[Objective],
    model: &Model,
    classes: &Classes,
) -> Result<Value> {
    let mut config = Config::default();
    config.put("optimizer", &optimizer::write(optimizer, model, classes)?)?;
    objectives::write(objectives, classes, &mut config)?;
    Ok(config.into())
}

/// What an object of this class holds as `option`.
fn unwrapped<'a>(object: &'a Value, class: &str, option: &str) -> Option<&'a Value> {
    (object["class_name"] == class).then(|| &object["config"][option])
}

/// Says whose option was wrong.
fn in_class<T>(class: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().map_err(|error| match error {
        Error::InvalidArgument { argument, wanted, got } => {
            Error::argument(format_args!("{class}.{argument}"), wanted, got)
        }
        error => error,
    })
}

/// For the faults of a file, and not those of the device.
fn with_way_out(error: Error, way_out: &str) -> Error {
    match error {
        Error::InvalidArgument { .. } | Error::Other { .. } => {
            Error::other(format_args!("{error}; {way_out}"))
        }
        error => error,
    }
}
