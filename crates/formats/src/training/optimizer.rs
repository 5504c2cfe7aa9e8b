//! An optimizer's class and options, in Keras 3's spelling.

use quadrel_core_tensor::{Result, VariableId};
use quadrel_layers::config::{Config, OWN_PREFIX, Value, json, unexpected};
use quadrel_models::Model;
use quadrel_train::optimizers::{LossScaling, Optimizer};
use quadrel_train::saving::Settings;
use quadrel_train::schedules::LearningRate;

use super::classes::{Classes, foreign};
use super::{in_class, unwrapped};

/// Keras has no place for the weights that are spared from decay, so this class of ours wraps the optimizer.
const SPARING: &str = "ExcludeFromWeightDecay";

pub const SCALING: &str = "LossScaleOptimizer";

/// Reads or writes the shared options that are null unless they are set.
macro_rules! optional_settings {
    ($each:ident) => {
        $each!(weight_decay, clipnorm, global_clipnorm, clipvalue, ema_momentum, ema_overwrite_frequency);
        $each!(gradient_accumulation_steps);
    };
}

pub fn read(object: &Value, model: &Model, classes: &Classes) -> Result<Optimizer> {
    let mut settings = Settings::default();
    let inner = unwrapped(object, &format!("{OWN_PREFIX}{SPARING}"), "optimizer");
    if inner.is_some() {
        let (_, mut config) = Config::of_class(object)?;
        settings.undecayed_names = config.require("names")?;
        let paths: Vec<String> = config.require("weights")?;
        let weights = model.weights().into_iter().filter(|weight| paths.contains(&weight.path));
        settings.undecayed_variables = weights.map(|weight| weight.variable.id()).collect();
    }
    let object = inner.unwrap_or(object);

    let (name, mut config) = Config::of_class(object)?;
    let by_string =
        || classes.rules.iter().find(|it| object.is_string() && it.name.eq_ignore_ascii_case(name));
    let class =
        classes.rules.named(name, object).or_else(by_string).ok_or_else(|| classes.rules.unknown(name))?;
    in_class(name, || {
        let rate = config.take("learning_rate")?.map(|rate| read_rate(&rate, classes)).transpose()?;
        if class.is_in_keras && class.name == "Muon" {
            prepare_muon(&mut config)?;
        }
        if class.name == "SGD" && object["config"]["momentum"].as_f64() == Some(0.0) {
            // Without momentum there is nothing to look ahead along.
            config.ignore(&["nesterov"]);
        }
        let rule = class.read(&mut config)?;
        read_settings(&mut config, &mut settings)?;
        // A fixed scale changes nothing in `f32` and gives way to a dynamic one in `f16`.
        // Keras's Adafactor is the same whatever `relative_step` is.
        config.ignore(&["name", "jit_compile", "is_legacy_optimizer", "loss_scale_factor", "relative_step"]);
        config.finish()?;
        let default = if class.name == "SGD" { 0.01.into() } else { rule.learning_rate() };
        let optimizer = Optimizer::from_parts(rule, rate.unwrap_or(default), settings);
        optimizer.validate().map(|()| optimizer)
    })
}

/// That of an optimizer which wraps another to scale its loss.
pub fn read_loss_scaling(object: &Value) -> Result<Option<LossScaling>> {
    if unwrapped(object, SCALING, "inner_optimizer").is_none() {
        return Ok(None);
    }
    let ((_, mut config), default) = (Config::of_class(object)?, LossScaling::default());
    Ok(Some(LossScaling {
        initial_scale: config.take("initial_scale")?.unwrap_or(default.initial_scale),
        dynamic_growth_steps: config.take("dynamic_growth_steps")?.unwrap_or(default.dynamic_growth_steps),
    }))
}

fn read_settings(config: &mut Config<'_>, settings: &mut Settings) -> Result<()> {
    macro_rules! take {
        ($($option:ident),*) => { $(settings.$option = config.take(stringify!($option))?;)* };
    }
    optional_settings!(take);
    settings.use_ema = config.take("use_ema")?.unwrap_or(false);
    if !settings.use_ema {
        (settings.ema_momentum, settings.ema_overwrite_frequency) = (None, None);
    }
    // Keras takes a limit of zero for none.
    for limit in [&mut settings.clipnorm, &mut settings.global_clipnorm, &mut settings.clipvalue] {
        limit.take_if(|limit| *limit == 0.0);
    }
    Ok(())
}

fn read_rate(rate: &Value, classes: &Classes) -> Result<LearningRate> {
    if let Some(rate) = rate.as_f64() {
        return Ok(rate.into());
    }
    let (name, mut config) = Config::of_class(rate)?;
    let class = classes.schedules.named(name, rate).ok_or_else(|| classes.schedules.unknown(name))?;
    in_class(name, || {
        let schedule = class.read(&mut config)?;
        config.ignore(&["name"]);
        config.finish().map(|()| LearningRate::Schedule(schedule))
    })
}

/// Its decays are `None` where there is none, and the layers that it excludes are regular expressions.
fn prepare_muon(config: &mut Config<'_>) -> Result<()> {
    for decay in
        ["weight_decay", "adam_weight_decay"].into_iter().filter(|&it| config.has(it)).collect::<Vec<_>>()
    {
        let value = config.take::<f32>(decay)?.unwrap_or(0.0);
        config.put(decay, &value)?;
    }
    let excluded: Vec<String> = config.take("exclude_layers")?.unwrap_or_default();
    match excluded.iter().find(|pattern| pattern.contains(|it| r"\^$*+?()[]{}|".contains(it))) {
        Some(pattern) => Err(unexpected("exclude_layers", "plain names, and no patterns", &json!(pattern))),
        None => config.put("exclude_layers", &excluded),
    }
}

pub fn write(optimizer: &Optimizer, model: &Model, classes: &Classes) -> Result<Value> {
    let inner = write_unscaled(optimizer, model, classes)?;
    let Some(LossScaling { initial_scale, dynamic_growth_steps }) = optimizer.loss_scaling() else {
        return Ok(inner);
    };
    let config = json!({"inner_optimizer": inner, "initial_scale": initial_scale, "dynamic_growth_steps": dynamic_growth_steps});
    Ok(
        json!({"module": "keras.optimizers", "class_name": SCALING, "config": config, "registered_name": null}),
    )
}

fn write_unscaled(optimizer: &Optimizer, model: &Model, classes: &Classes) -> Result<Value> {
    let settings = optimizer.settings();
    let object = classes.rules.write(optimizer.rule(), |config| {
        match optimizer.current_rate() {
            LearningRate::Constant(rate) => config.put("learning_rate", &rate)?,
            LearningRate::Schedule(it) => {
                config.put("learning_rate", &classes.schedules.write(&*it, |_| Ok(()))?)?
            }
        }
        // Keras has no accumulation over one step.
        let steps = settings.gradient_accumulation_steps.filter(|&steps| steps > 1);
        let settings = Settings { gradient_accumulation_steps: steps, ..settings.clone() };
        macro_rules! put {
            ($($option:ident),*) => {
                $(settings.$option.iter().try_for_each(|value| config.put(stringify!($option), value))?;)*
            };
        }
        optional_settings!(put);
        config.put("use_ema", &settings.use_ema)
    })?;

    let is_spared = |id: VariableId| settings.undecayed_variables.contains(&id);
    let weights = model.weights().into_iter().filter(|weight| is_spared(weight.variable.id()));
    let paths: Vec<_> = weights.map(|weight| weight.path).collect();
    if settings.undecayed_names.is_empty() && paths.is_empty() {
        return Ok(object);
    }
    let config = json!({"optimizer": object, "names": settings.undecayed_names, "weights": paths});
    Ok(foreign(&format!("{OWN_PREFIX}{SPARING}"), config))
}
