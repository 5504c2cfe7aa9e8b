//! Operations in a model's graph: those of `keras.ops`, and TensorFlow's as Keras 2 wraps them.

use std::collections::HashMap;

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::builtin::Operation;
use quadrel_layers::config::{Value, json};
use quadrel_models::wiring::{Port, Ports};
use serde_json::Map;

use super::OWN;
use super::calls::{Call, map_inside};
use super::reader::Reader;

/// Keras's class for the last part of a TensorFlow function's name or for its kernel, where that is not the same word
/// in camel case. `reduce_` is left off too.
#[rustfmt::skip]
const CLASSES: [(&str, &str); 38] = [
    ("AddV2", "Add"), ("BiasAdd", "Add"), ("Sub", "Subtract"), ("Mul", "Multiply"), ("ScalarMul", "Multiply"),
    ("Truediv", "TrueDivide"), ("RealDiv", "TrueDivide"), ("Realdiv", "TrueDivide"), ("Floordiv", "FloorDivide"),
    ("FloorDiv", "FloorDivide"), ("Floormod", "Mod"), ("Pow", "Power"), ("Neg", "Negative"), ("Eq", "Equal"), ("Ne", "NotEqual"),
    ("IsNan", "Isnan"), ("IsInf", "Isinf"), ("IsFinite", "Isfinite"), ("ClipByValue", "Clip"), ("Identity", "Copy"),
    ("Swish", "Silu"), ("L2Normalize", "Normalize"), ("Variance", "Var"), ("Norm", "EuclideanNorm"),
    ("Concat", "Concatenate"), ("ConcatV2", "Concatenate"), ("Pack", "Stack"), ("Getitem", "GetItem"),
    ("Gather", "Take"), ("Reverse", "Flip"), ("Range", "Arange"), ("Fill", "Full"), ("MatMul", "Matmul"),
    ("BatchMatMulV2", "Matmul"), ("MatrixTranspose", "Swapaxes"), ("EnsureShape", "Copy"), ("Rint", "Round"),
    ("SelectV2", "Where"),
];

/// Keras's parameter for TensorFlow's, where the class has no parameter of the latter's name.
#[rustfmt::skip]
const PARAMETERS: [(&str, &str); 20] = [
    ("x", "x1"), ("y", "x2"), ("b", "x2"), ("bias", "x2"), ("keep_dims", "keepdims"), ("perm", "axes"),
    ("shape", "newshape"), ("multiples", "repeats"), ("paddings", "pad_width"), ("slice_spec", "key"),
    ("clip_value_min", "x_min"), ("clip_value_max", "x_max"), ("alpha", "negative_slope"), ("depth", "num_classes"),
    ("num_or_size_splits", "indices_or_sections"), ("begin", "start_indices"), ("size", "shape"), ("limit", "stop"),
    ("delta", "step"), ("value", "fill_value"),
];

/// What [`Operation`] can work out from shapes alone.
const FOLDABLE: [&str; 8] =
    ["Add", "Subtract", "Multiply", "FloorDivide", "Stack", "Concatenate", "Prod", "GetItem"];

/// The nodes that compute with nothing but shapes, each as an expression on some tensors.
pub type Folds = HashMap<usize, (Value, Ports)>;

pub fn is_operation(entry: &Value, reader: &Reader<'_>) -> bool {
    let class = entry["class_name"].as_str().unwrap_or_default();
    let is_one = match entry["module"].as_str() {
        _ if is_wrapped(entry) || entry[OWN]["operation"] == true => true,
        Some(module) => {
            module.starts_with("keras.src.ops") || module.contains(".activations.") && class != "ReLU"
        }
        // Keras 3's `.h5` files name no modules, but only their layers can be frozen.
        None => {
            entry["inbound_nodes"][0]["args"].is_array()
                && entry["config"]["trainable"].is_null()
                && Operation::new(class).is_ok()
        }
    };
    is_one && reader.registry.substitute_for(entry).is_none()
}

fn is_wrapped(entry: &Value) -> bool {
    matches!(entry["class_name"].as_str(), Some("TFOpLambda" | "SlicingOpLambda" | "TensorFlowOpLayer"))
}

/// The operation that is to be `node`, and what it reads.
pub fn operation(
    entry: &Value,
    call: &Call,
    ports: &Ports,
    node: usize,
    folds: &mut Folds,
) -> Result<(Operation, Ports)> {
    let (class, arguments) =
        if is_wrapped(entry) { of_tensorflow(&entry["config"], call)? } else { of_keras(entry, call)? };

    // Lengths are known while a model is traced, so they go into the arguments that use them.
    let (mut inputs, mut all_folded) = (Ports::new(), true);
    let arguments = renumbered(&Value::Object(arguments), &mut |input| {
        let port = ports.get(input).copied().unwrap_or(Port::INPUTS);
        let mut number = |port: Port| {
            inputs.push(port);
            Operation::input(inputs.len() - 1)
        };
        match port.node.and_then(|node| folds.get(&node)) {
            Some((expression, own)) => renumbered(expression, &mut |input| number(own[input])),
            None => {
                all_folded = false;
                number(port)
            }
        }
    });
    if inputs.len() > 1 << 10 {
        return Err(Error::argument("inputs", "at most 1024", inputs.len()));
    }
    if class == "Shape" || all_folded && FOLDABLE.contains(&&*class) {
        let parameters = Operation::new(&class).map_or_else(|_| vec!["x"], |it| it.parameters()[0].clone());
        let expression = json!({ "fold": class, "of": parameters.iter().map(|&name| &arguments[name]).collect::<Vec<_>>() });
        folds.insert(node, (expression.clone(), inputs.clone()));
        return Ok((Operation::new("ConvertToTensor")?.with("x", expression)?, inputs));
    }

    let mut operation = Operation::new(&class)?.keep_mask(entry[OWN]["keeps_mask"] == true);
    let known = operation.parameters().concat();
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let is_neutral = name == "batch_dims" && *value == 0
            || *value == false
            || *value == "channels_last"
            || *value == "NHWC"
            || *value == "euclidean";
        let is_harmless = is_neutral || ["name", "dtype", "out_type", "output_type"].contains(&&**name);
        if known.contains(&&**name) || !is_harmless {
            operation = operation.with(name, value.clone())?;
        }
    }
    Ok((operation, inputs))
}

fn renumbered(value: &Value, replace: &mut dyn FnMut(usize) -> Value) -> Value {
    match value["input"].as_u64() {
        Some(input) => replace(input as usize),
        None => map_inside(value, |item| renumbered(item, replace)),
    }
}

fn of_keras(entry: &Value, call: &Call) -> Result<(String, Map<String, Value>)> {
    let class = entry["class_name"].as_str().unwrap_or_default();
    let mut arguments = entry["config"].as_object().cloned().unwrap_or_default();
    match class {
        "Einsum" => arguments.extend([("operands".into(), call.positional.clone().into())]),
        _ => arguments.extend(call.bound(&Operation::new(class)?.parameters().concat())),
    }
    Ok((class.into(), arguments))
}

fn of_tensorflow(config: &Value, call: &Call) -> Result<(String, Map<String, Value>)> {
    let function = config["function"].as_str().or(config["node_def"]["op"].as_str()).unwrap_or_default();
    let word = function.rsplit('.').next().unwrap_or_default().trim_start_matches("reduce_");
    let capitalized = |part: &str| {
        part.chars().take(1).flat_map(char::to_uppercase).chain(part.chars().skip(1)).collect::<String>()
    };
    let word: String = word.split('_').map(capitalized).collect();
    let class = CLASSES.iter().find(|(theirs, _)| *theirs == word).map_or(&*word, |(_, ours)| ours);
    let unknown = || {
        Error::argument(
            "function",
            "a supported one, or a `Registry::substitute`",
            format_args!("`tf.{function}`"),
        )
    };
    let parameters = match class {
        "Shape" => vec!["x"],
        "Full" => vec!["shape", "fill_value"],
        _ => Operation::new(class).map_err(|_| unknown())?.parameters().concat(),
    };

    let mut arguments = match config.get("node_def") {
        Some(node) => of_kernel(node, &config["constants"], call, &parameters),
        None => Map::from_iter([(parameters[0].into(), call.positional[0].clone())]),
    };
    for (name, value) in &call.keywords {
        let ours = PARAMETERS.iter().find(|(theirs, ours)| theirs == name && parameters.contains(ours));
        let name = ours.filter(|_| !parameters.contains(&&**name)).map_or(&**name, |(_, ours)| ours);
        // The second argument of `scalar_mul` is its `x`.
        let name = if arguments.contains_key(name) && name == "x1" { "x2" } else { name };
        arguments.insert(name.into(), value.clone());
    }
    arguments.retain(|name, value| !value.is_null() && (&*word, &**name) != ("EnsureShape", "shape"));

    let mut default = |name: &str, value: Value| _ = arguments.entry(name).or_insert(value);
    match &*word {
        "Gelu" => default("approximate", json!(false)),
        "Gather" | "Argmax" | "Argmin" | "Cumsum" => default("axis", json!(0)),
        "TopK" => default("k", json!(1)),
        "MatrixTranspose" => {
            [("axis1", -1), ("axis2", -2)].into_iter().for_each(|(name, axis)| default(name, json!(axis)))
        }
        "L2Normalize" => {
            // TensorFlow's floor is on the square of the length.
            let epsilon = arguments.get("epsilon").and_then(Value::as_f64).unwrap_or(1e-12).sqrt();
            arguments.insert("epsilon".into(), epsilon.into());
            arguments.get("axis").ok_or_else(|| Error::argument("axis", "a value", "none"))?;
        }
        "Split" => arguments.get_mut("indices_or_sections").into_iter().for_each(cuts_for_sizes),
        "Pad" => arguments
            .get_mut("mode")
            .into_iter()
            .for_each(|mode| *mode = mode.as_str().map(str::to_lowercase).into()),
        _ => {}
    }
    Ok((class.into(), arguments))
}

/// TensorFlow 2.0 to 2.3 saved the kernel, with the constants among its inputs by position.
fn of_kernel(node: &Value, constants: &Value, call: &Call, parameters: &[&str]) -> Map<String, Value> {
    let mut tensors = (0..call.tensors.len()).map(Operation::input);
    let count = call.tensors.len() + constants.as_object().map_or(0, Map::len);
    let mut inputs: Vec<_> = (0..count)
        .filter_map(|at| constants.get(at.to_string()).cloned().or_else(|| tensors.next()))
        .collect();
    let attribute =
        |name: &str| node["attr"][name]["i"].as_str().and_then(|number| number.parse::<i64>().ok());
    if node["op"] == "ConcatV2" || node["op"] == "Pack" {
        let axis =
            if node["op"] == "Pack" { attribute("axis").into() } else { inputs.pop().unwrap_or_default() };
        inputs = vec![inputs.into(), axis];
    }
    let mut arguments = Call { positional: inputs, ..Call::default() }.bound(parameters);
    // Types and counts follow from the inputs. Any other attribute that is not understood is refused.
    for (name, value) in node["attr"].as_object().into_iter().flatten() {
        let ours = [
            ("keep_dims", "keepdims"),
            ("adj_x", "transpose_a"),
            ("adj_y", "transpose_b"),
            ("alpha", "negative_slope"),
        ];
        let ours = ours.into_iter().find(|(theirs, _)| theirs == name).map_or(&**name, |(_, ours)| ours);
        if !name.starts_with(['T', 'N', '_']) && name != "axis" {
            arguments.insert(ours.into(), value.get("b").or(value.get("f")).unwrap_or(value).clone());
        }
    }
    arguments
}

/// Turns the sizes of parts, of which one may be -1, into the places between them.
fn cuts_for_sizes(sizes: &mut Value) {
    let Some(lengths) =
        sizes.as_array().and_then(|all| all.iter().map(Value::as_i64).collect::<Option<Vec<_>>>())
    else {
        return;
    };
    let sum = |part: &[i64]| part.iter().fold(0, |sum: i64, &len| sum.saturating_add(len));
    let cut = |at: usize| {
        if lengths[..at].contains(&-1) { sum(&lengths[at..]).saturating_neg() } else { sum(&lengths[..at]) }
    };
    *sizes = (1..lengths.len()).map(cut).collect();
}
