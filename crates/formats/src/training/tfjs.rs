//! TF.js's `trainingConfig`, to and from Keras 3's spelling.

use quadrel_core_tensor::Result;
use quadrel_layers::config::{Config, Value, json};

use super::legacy::{rename, schedule_decay};
use super::objectives::simplified;

/// TF.js's class, ours, and each option in their spelling and in ours.
type Translation = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const RATE: (&str, &str) = ("learningRate", "learning_rate");
const MOMENTS: &[(&str, &str)] = &[("beta1", "beta_1"), ("beta2", "beta_2"), ("epsilon", "epsilon")];
const RMS: &[(&str, &str)] = &[("decay", "rho"), ("momentum", "momentum"), ("epsilon", "epsilon")];
const CENTERED: &str = "quadrel>TfjsCenteredRMSprop";

const OPTIMIZERS: [Translation; 8] = [
    ("SGD", "SGD", &[]),
    ("Momentum", "SGD", &[("momentum", "momentum"), ("useNesterov", "nesterov")]),
    ("Adam", "quadrel>TfjsAdam", MOMENTS),
    ("Adamax", "Adamax", MOMENTS),
    ("Adadelta", "quadrel>TfjsAdadelta", &[("rho", "rho"), ("epsilon", "epsilon")]),
    ("Adagrad", "Adagrad", &[("initialAccumulatorValue", "initial_accumulator_value")]),
    ("RMSProp", "RMSprop", RMS),
    ("RMSProp", CENTERED, RMS),
];

const LOSSES: [&str; 14] = [
    "binary_crossentropy",
    "categorical_crossentropy",
    "categorical_hinge",
    "cosine_proximity",
    "hinge",
    "kullback_leibler_divergence",
    "logcosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "sparse_categorical_crossentropy",
    "squared_hinge",
];

const METRICS: [&str; 9] = [
    "acc",
    "accuracy",
    "binary_accuracy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "mae",
    "mape",
    "mse",
    "sparse_categorical_crossentropy",
];

pub fn translate(optimizer: &Value) -> Result<Value> {
    let (class, mut config) = Config::of_class(optimizer)?;
    let centered = class == "RMSProp" && config.take("centered")?.unwrap_or(false);
    let known =
        OPTIMIZERS.iter().find(|&&(theirs, ours, _)| theirs == class && centered == (ours == CENTERED));
    let (_, class, options) = known.copied().unwrap_or(("", class, &[]));
    options.iter().chain([&RATE]).try_for_each(|(theirs, ours)| rename(&mut config, theirs, ours))?;
    if known.is_some() {
        schedule_decay(&mut config)?;
    }
    Ok(json!({"class_name": class, "config": Value::from(config)}))
}

/// The configs that might mean what this `compile_config` does. Only reading one tells whether it does.
pub fn candidates(native: &Value) -> Vec<Value> {
    let listed = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    let loss = |loss: Value| {
        let class = simplified(loss["class_name"].as_str()?);
        LOSSES.into_iter().find(|name| simplified(name) == class)
    };
    let metric = |metric: Value| {
        let name = metric.as_str().or(metric["config"]["name"].as_str())?;
        METRICS.into_iter().find(|&known| known == name)
    };
    let Some(losses) = listed(&native["loss"]).into_iter().map(loss).collect::<Option<Vec<_>>>() else {
        return Vec::new();
    };
    let metrics = if losses.len() > 1 { &native["metrics"][0] } else { &native["metrics"] };
    let metrics: Vec<_> = listed(metrics).into_iter().filter_map(metric).collect();

    let optimizer = &native["optimizer"];
    // TF.js cannot restore the state of its Adamax.
    let fitting =
        OPTIMIZERS.iter().filter(|&&(theirs, ours, _)| optimizer["class_name"] == ours && theirs != "Adamax");
    let candidate = |&(theirs, ours, options): &Translation| {
        let options =
            options.iter().chain([&RATE]).map(|&(theirs, ours)| (theirs, optimizer["config"][ours].clone()));
        let config: Value =
            options.chain((theirs == "RMSProp").then(|| ("centered", (ours == CENTERED).into()))).collect();
        json!({"loss": losses, "metrics": metrics, "optimizer_config": {"class_name": theirs, "config": config}})
    };
    fitting.filter(|_| optimizer["config"]["learning_rate"].is_number()).map(candidate).collect()
}
