//! The optimizers of Keras before 2.11, as those of ours that compute the same.

use quadrel_core_tensor::Result;
use quadrel_layers::config::{Config, OWN_PREFIX, Value, json, unexpected};

/// Each has one of these options, and no later optimizer has.
pub fn is_legacy(optimizer: &Value) -> bool {
    ["decay", "schedule_decay", "lr"].iter().any(|option| optimizer["config"].get(option).is_some())
}

pub fn translate(optimizer: &Value) -> Result<Value> {
    let (class, mut config) = Config::of_class(optimizer)?;
    rename(&mut config, "lr", "learning_rate")?;
    // Only Keras without TensorFlow gives an optimizer no name. It limits the norm of all gradients together.
    if !config.has("name") {
        rename(&mut config, "clipnorm", "global_clipnorm")?;
    }
    let class = match class {
        "RMSprop" if optimizer["config"]["momentum"].as_f64().unwrap_or(0.0) == 0.0 => {
            config.ignore(&["momentum"]);
            format!("{OWN_PREFIX}LegacyRMSprop")
        }
        "Adagrad" => format!("{OWN_PREFIX}LegacyAdagrad"),
        "Nadam" => {
            rename(&mut config, "decay", "schedule_decay")?;
            format!("{OWN_PREFIX}LegacyNadam")
        }
        _ => class.into(),
    };
    schedule_decay(&mut config)?;
    Ok(json!({"class_name": class, "config": Value::from(config), "module": optimizer["module"]}))
}

pub fn rename(config: &mut Config<'_>, from: &str, to: &str) -> Result<()> {
    config.take::<Value>(from)?.map_or(Ok(()), |value| config.put(to, &value))
}

/// `decay` divides the rate by `1 + decay * step`, as a schedule of Keras 3 does.
pub fn schedule_decay(config: &mut Config<'_>) -> Result<()> {
    let Some(decay) = config.take::<f32>("decay")?.filter(|&decay| decay != 0.0) else { return Ok(()) };
    let rate: Value = config.require("learning_rate")?;
    if !rate.is_number() {
        return Err(unexpected("learning_rate", "a number, since `decay` is set", &rate));
    }
    let schedule = json!({"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": decay});
    config.put("learning_rate", &json!({"class_name": "InverseTimeDecay", "config": schedule}))
}
