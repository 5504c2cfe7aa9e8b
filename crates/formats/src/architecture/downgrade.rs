//! Turns Keras 3's descriptions into TF.js's. TF.js passes over options that it lacks, so those are refused here.

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::Arguments;
use quadrel_layers::config::{Config, Value, json, unexpected};

use super::graph::{Graph, Step};
use super::upgrade::rename;
use super::{Family, OWN};

const CLASSES: &str = "Sequential Functional InputLayer Activation Add AlphaDropout Average AveragePooling1D \
    AveragePooling2D AveragePooling3D BatchNormalization Bidirectional CenterCrop Concatenate Conv1D Conv2D Conv3D \
    Conv2DTranspose Conv3DTranspose ConvLSTM2D Cropping2D Dense DepthwiseConv2D Dot Dropout ELU Embedding Flatten GRU \
    GRUCell GaussianDropout GaussianNoise GlobalAveragePooling1D GlobalAveragePooling2D GlobalMaxPooling1D \
    GlobalMaxPooling2D LSTM LSTMCell LayerNormalization LeakyReLU Masking MaxPooling1D MaxPooling2D MaxPooling3D \
    Maximum Minimum Multiply PReLU Permute RNN ReLU RepeatVector Rescaling Reshape SeparableConv2D SimpleRNN \
    SimpleRNNCell Softmax SpatialDropout1D StackedRNNCells TimeDistributed UpSampling2D ZeroPadding2D \
    L1 L2 L1L2 MaxNorm MinMaxNorm NonNeg UnitNorm";

const ACTIVATIONS: &str =
    "elu gelu linear log_softmax mish relu relu6 selu sigmoid softmax softplus softsign tanh";

/// The entries inside this one have been translated already.
pub fn entry(entry: Value) -> Result<Value> {
    let (class, mut config) = Config::of_class(&entry)?;
    let is_users = entry["module"].is_null();
    if entry["module"] == OWN
        || entry[OWN]["operation"] == true
        || !is_users && !CLASSES.split(' ').any(|known| known == class)
    {
        return Err(lacking(&format!(
            "`{class}`{}",
            if entry[OWN]["tied"].is_object() { " with tied weights" } else { "" }
        )));
    }
    if entry.get("shared_object_id").is_some() {
        return Err(lacking("a layer that several models share"));
    }
    if !is_users {
        options(class, &mut config)
            .map_err(|error| Error::other(format_args!("TF.js cannot express this: {error}")))?;
    }
    let class = match class {
        "L1" | "L2" => "L1L2",
        "Functional" => "Model",
        class => class,
    };
    Ok(json!({ "class_name": class, "config": Value::from(config) }))
}

fn lacking(what: &str) -> Error {
    Error::other(format_args!("TF.js cannot express {what}; save the model as `.keras`"))
}

fn options(class: &str, config: &mut Config<'_>) -> Result<()> {
    config.entries().retain(|key, _| !key.ends_with("_initializer"));
    ["renorm", "rms_scaling", "keepdims", "reset_after"]
        .into_iter()
        .try_for_each(|key| config.only(key, false))?;
    config.only("groups", 1)?;
    for key in ["activation", "recurrent_activation"] {
        let Some(activation) = config.entries().get_mut(key) else { continue };
        *activation = json!(match activation.as_str() {
            Some("quadrel>legacy_hard_sigmoid") => "hard_sigmoid",
            Some("silu") => "swish",
            Some(name) if ACTIVATIONS.split(' ').any(|known| known == name) => name,
            _ => return Err(unexpected(key, "one of TF.js's", activation)),
        });
    }
    if let Some(padding) = config
        .entries()
        .get("padding")
        .filter(|it| it.as_str().is_some_and(|it| it != "valid" && it != "same"))
    {
        return Err(unexpected("padding", "valid or same", padding));
    }
    match class {
        "LeakyReLU" => rename(config, "negative_slope", "alpha"),
        "ReLU" => ["negative_slope", "threshold"].into_iter().try_for_each(|key| config.only(key, 0.0))?,
        "L1" | "L2" => {
            ["l1", "l2"].into_iter().for_each(|key| _ = config.entries().entry(key).or_insert(json!(0)))
        }
        "Conv2DTranspose" | "Conv3DTranspose" => {
            config.only("output_padding", Value::Null)?;
            let rates: Vec<usize> = config.require("dilation_rate")?;
            rates
                .iter()
                .all(|&rate| rate == 1)
                .then_some(())
                .ok_or_else(|| unexpected("dilation_rate", "1", &json!(rates)))?;
        }
        "DepthwiseConv2D" => config.only("dilation_rate", [1, 1])?,
        "Rescaling" | "Softmax" => {
            if let Some((key, list)) = config.entries().iter().find(|(_, value)| value.is_array()) {
                return Err(unexpected(key, "one number", list));
            }
        }
        "UpSampling2D" => match config.take::<String>("interpolation")?.as_deref() {
            None => {}
            Some("bilinear") if config.take("half_pixel_centers")? == Some(false) => {
                config.put("interpolation", &json!("bilinear"))?
            }
            Some(other) => {
                return Err(unexpected(
                    "interpolation",
                    "nearest, or bilinear without `half_pixel_centers`",
                    &json!(other),
                ));
            }
        },
        "Bidirectional" => {
            let [mut forward, mut backward]: [Value; 2] =
                [config.require("layer")?, config.require("backward_layer")?];
            let name = forward["config"]["name"]
                .as_str()
                .unwrap_or_default()
                .trim_start_matches("forward_")
                .to_owned();
            forward["config"]["name"] = name.into();
            ["name", "go_backwards"]
                .into_iter()
                .for_each(|key| backward["config"][key] = forward["config"][key].clone());
            if forward != backward {
                return Err(Error::argument("backward_layer", "a copy of the forward one", "another"));
            }
            config.put("layer", &forward)?;
        }
        _ => {}
    }
    Ok(())
}

/// Refuses a call that TF.js would run differently.
pub fn check_call(graph: &Graph, step: &Step, entry: &Value) -> Result<()> {
    let masks: Vec<_> = step.inputs.iter().map(|&tap| graph.flow(tap).and_then(|flow| flow.mask)).collect();
    let (own, is_masked) = (&entry[OWN]["options"], masks.iter().any(Option::is_some));
    let leaves_masked_out = matches!(step.layer.class_name(), "Multiply" | "Maximum" | "Minimum");
    let merges_otherwise = step.family() == Family::Merge
        && own["legacy_masks"] != true
        && (leaves_masked_out || masks.iter().any(|mask| *mask != masks[0]));
    let drops = own["supports_masking"] == false && entry["config"]["return_sequences"] != false;
    let ignores = step.layer.class_name() == "GlobalAveragePooling1D";
    // Its CPU backend takes the statistics to lie along the last axis.
    let rank = step.inputs.first().and_then(|&tap| graph.flow(tap)).map_or(0, |flow| flow.spec.shape.rank());
    let normalizes_otherwise = step.layer.class_name() == "BatchNormalization"
        && entry["config"]["axis"].as_i64().is_some_and(|axis| axis != -1 && axis + 1 != rank as i64);
    let arguments =
        Arguments { ignore_mask: step.arguments.ignore_mask && is_masked, ..step.arguments.clone() };
    let problem = match arguments == *Arguments::NONE && step.layer.pinned_training().is_none() {
        false => "the arguments of this call",
        true if is_masked && (merges_otherwise || drops || ignores) => "what this layer does with masks",
        true if normalizes_otherwise => "an `axis` that is not the last",
        true => return Ok(()),
    };
    Err(lacking(problem).in_layer(&step.name))
}
