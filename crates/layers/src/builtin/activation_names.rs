//! What files call each [`Activation`].

use quadrel_core_tensor::Result;

use super::Activation::{self, *};
use crate::config::{OWN_PREFIX, Setting, Value, json, unexpected};
use crate::{Config, Configurable};

/// The first name of each is the one that is written.
const NAMES: [(&str, Activation); 34] = [
    ("linear", Linear),
    ("relu", Relu),
    ("relu6", Relu6),
    ("leaky_relu", LeakyRelu(0.2)),
    ("elu", Elu),
    ("selu", Selu),
    ("celu", Celu(1.0)),
    ("gelu", Gelu),
    ("silu", Silu),
    ("swish", Silu),
    ("hard_silu", HardSilu),
    ("hard_swish", HardSilu),
    ("mish", Mish),
    ("sigmoid", Sigmoid),
    ("hard_sigmoid", HardSigmoid),
    ("sparse_sigmoid", SparseSigmoid),
    ("log_sigmoid", LogSigmoid),
    ("tanh", Tanh),
    ("hard_tanh", HardTanh),
    ("tanh_shrink", TanhShrink),
    ("soft_shrink", SoftShrink(0.5)),
    ("hard_shrink", HardShrink(0.5)),
    ("softplus", Softplus),
    ("squareplus", Squareplus(4.0)),
    ("sparse_plus", SparsePlus),
    ("softsign", Softsign),
    ("exponential", Exponential),
    ("softmax", Softmax),
    ("log_softmax", LogSoftmax),
    ("sparsemax", Sparsemax),
    ("glu", Glu),
    ("quadrel>gelu_tanh", GeluTanh),
    ("quadrel>legacy_hard_sigmoid", LegacyHardSigmoid),
    ("softmax_v2", Softmax),
];

impl Activation {
    /// The function that Keras 3 calls `name`.
    fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|&(_, activation)| activation)
    }

    /// A layer that was given as an activation, or a function with parameters of our own.
    fn of_object(value: &Value) -> Result<Option<Self>> {
        let (class, mut config) = Config::of_class(value)?;
        let slope = config.take("negative_slope")?.or(config.take("alpha")?);
        let threshold = config.take("threshold")?.unwrap_or(0.0);
        Ok(Some(match class.strip_prefix(OWN_PREFIX).unwrap_or(class) {
            "Activation" => config.require("activation")?,
            "LeakyReLU" => LeakyRelu(slope.unwrap_or(0.3)),
            "ELU" if slope == Some(1.0) => Elu,
            "Softmax" if config.take("axis")? == Some(-1) => Softmax,
            "ReLU" => match (config.take("max_value")?, slope.unwrap_or(0.0), threshold) {
                (None, 0.0, 0.0) => Relu,
                (Some(6.0f32), 0.0, 0.0) => Relu6,
                (None, slope, 0.0) => LeakyRelu(slope),
                _ => return Ok(None),
            },
            "celu" => Celu(config.require("value")?),
            "soft_shrink" => SoftShrink(config.require("value")?),
            "hard_shrink" => HardShrink(config.require("value")?),
            "squareplus" => Squareplus(config.require("value")?),
            "threshold" => Threshold { threshold, default_value: config.require("value")? },
            _ => return Ok(None),
        }))
    }
}

impl Setting for Activation {
    fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
        let among_ops = value["module"].as_str().is_some_and(|module| module.contains(".ops"));
        let activation = match value.as_str().or(value["config"].as_str()) {
            // Unlike `keras.activations.gelu`, it approximates by default.
            Some("gelu") if among_ops => Some(GeluTanh),
            Some(name) => Self::from_name(name),
            None => Self::of_object(value)?,
        };
        let wanted = "one of Keras's activations; for another, give this layer a `Registry::substitute`";
        activation.ok_or_else(|| unexpected("", wanted, value))
    }

    fn write(&self, _: &Config<'_>) -> Result<Value> {
        if let Some(&(name, _)) = NAMES.iter().find(|(_, activation)| activation == self) {
            return Ok(name.into());
        }
        let mut config = Config::default();
        let (name, value) = match *self {
            LeakyRelu(slope) => {
                config.put("negative_slope", &slope)?;
                return Ok(
                    json!({ "module": "keras.layers", "class_name": "LeakyReLU", "config": Value::from(config) }),
                );
            }
            Celu(value) => ("celu", value),
            SoftShrink(value) => ("soft_shrink", value),
            HardShrink(value) => ("hard_shrink", value),
            Squareplus(value) => ("squareplus", value),
            Threshold { threshold, default_value } => {
                config.put("threshold", &threshold).map(|()| ("threshold", default_value))?
            }
            _ => unreachable!("those without parameters have names"),
        };
        config.put("value", &value)?;
        Ok(
            json!({ "module": "quadrel", "class_name": format!("{OWN_PREFIX}{name}"), "config": Value::from(config) }),
        )
    }
}

impl Configurable for Activation {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        Ok(config.take("activation")?.unwrap_or_default())
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        config.put("activation", self)
    }
}
