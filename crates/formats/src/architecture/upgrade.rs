//! Turns the options of every dialect into those of today's Keras 3, keeping that dialect's numerics.

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::config::{Config, Value, json};

use super::Family;
use super::reader::Reader;
use crate::{Dialect, Version};

/// The first Keras 3 whose recurrent layers drop their mask, and whose graphs heed a call's `training`.
pub const KERAS_3_16: Version = [3, 16, 0];

/// These pick among kernels or name what the input's shape tells.
const WITHOUT_EFFECT: [&str; 11] = [
    "implementation",
    "use_cudnn",
    "flash_attention",
    "synchronized",
    "fused",
    "rng_type",
    "input_length",
    "query_shape",
    "key_shape",
    "value_shape",
    "lora_alpha",
];

pub fn options(class: &str, config: &mut Config<'_>, reader: &Reader<'_>) -> Result<()> {
    config.ignore(&WITHOUT_EFFECT);
    config.only("time_major", false)?;
    config.only("num_constants", 0)?;
    let (family, is_recurrent) =
        (Family::of(class), class.contains("RNN") || class.contains("LSTM") || class.contains("GRU"));
    match class {
        "LeakyReLU" => rename(config, "alpha", "negative_slope"),
        "MultiHeadAttention" => config.only("softmax_robust_masking", false)?,
        "Attention" | "AdditiveAttention" => rename(config, "causal", "use_causal_mask"),
        "Resizing" => config.only("fill_mode", String::from("constant"))?,
        "Embedding" => config.ignore(&["sparse"]),
        "BatchNormalization" => {
            if let Some([axis]) = config.take::<[isize; 1]>("axis")? {
                config.put("axis", &axis)?;
            }
        }
        // TF.js lists a stack's cells twice.
        "RNN" if config.has("cell") => config.ignore(&["cells"]),
        _ if class.starts_with("Depthwise")
            || class.starts_with("Separable")
            || class.ends_with("Transpose") =>
        {
            config.only("groups", 1)?;
            if !class.ends_with("Transpose") {
                // They inherit these from a class whose kernel they do not have.
                config.ignore(&["kernel_initializer", "kernel_regularizer", "kernel_constraint"]);
            }
        }
        _ => {}
    }
    if is_recurrent {
        config.ignore(&["input_dim"]);
    }

    match reader.dialect {
        Dialect::Keras3(version) => {
            if version >= KERAS_3_16
                && !reader.is_native
                && (family == Family::Recurrent || class == "TimeDistributed")
            {
                config.put("supports_masking", &false)?;
            }
            if class == "RandomCrop" && version >= [3, 6, 0] && !reader.is_native {
                config.put("crops_in_inference", &false)?;
            }
            Ok(())
        }
        dialect => older_numerics(class, config, dialect),
    }
}

fn older_numerics(class: &str, config: &mut Config<'_>, dialect: Dialect) -> Result<()> {
    let is_tfjs = matches!(dialect, Dialect::TfJs(_));
    if class.starts_with("GRU") {
        config.entries().entry("reset_after").or_insert(json!(false));
    }
    if class.contains("GRU") || class.contains("LSTM") {
        config.entries().entry("recurrent_activation").or_insert(json!("hard_sigmoid"));
    }
    for key in ["activation", "recurrent_activation"] {
        let Some(activation) = config.entries().get_mut(key) else { continue };
        match activation.as_str().or(activation["config"].as_str()) {
            Some("hard_sigmoid") => *activation = json!("quadrel>legacy_hard_sigmoid"),
            Some("gelu_new") => *activation = json!("quadrel>gelu_tanh"),
            _ => {}
        }
    }
    match class {
        "BatchNormalization" if !is_tfjs => config.put("bessel_correction", &true),
        // TensorFlow 1, on which Keras ran until 2.3, resized as TF.js does.
        "UpSampling2D" if is_tfjs || matches!(dialect, Dialect::Keras2(version) if version < [2, 2, 4]) => {
            let is_bilinear = config.entries().get("interpolation").is_some_and(|name| name == "bilinear");
            config.put("half_pixel_centers", &!is_bilinear)
        }
        "Resizing" if is_tfjs => Err(Error::other(
            "TF.js's `Resizing` samples other places than Keras's, and is not supported; give it a `Registry::substitute`",
        )),
        _ if Family::of(class) == Family::Merge => config.put("legacy_masks", &true),
        _ => Ok(()),
    }
}

pub fn rename(config: &mut Config<'_>, from: &str, to: &str) {
    let value: Option<Value> = config.entries().remove(from);
    config.entries().extend(value.map(|value| (to.to_owned(), value)));
}
