//! Writes an [`Operation`] as Keras 3 writes one of `keras.ops`.

use quadrel_layers::builtin::Operation;
use quadrel_layers::config::{Value, json};
use serde_json::Map;

use super::OWN;
use super::calls::map_inside;
use super::writer::{disown, object};

type Arguments = Map<String, Value>;

pub fn entry(class: &str, operation: &Operation) -> Value {
    let (config, of_call) = parted(operation);
    let mut entry = object(operation.module(), class, config.into());
    let [theirs, ..] = operation.parameters();
    let is_folded = |value: &Value| value.get("fold").is_some();
    if of_call.iter().any(|(name, value)| !theirs.contains(&&**name) || holds(value, &is_folded)) {
        disown(&mut entry);
    }
    entry[OWN] = json!({ "operation": true, "keeps_mask": operation.keeps_mask() });
    entry
}

/// The `args` and `kwargs` of a node that reads these tensors.
pub fn call(operation: &Operation, tensors: &[Value]) -> (Vec<Value>, Arguments) {
    let ([theirs, ..], (_, mut kwargs)) = (operation.parameters(), parted(operation));
    for (name, value) in &mut kwargs {
        *value = for_python(value, tensors, !matches!(&**name, "key" | "start_indices"));
    }
    let args: Vec<_> = theirs.iter().map_while(|&name| kwargs.remove(name)).collect();
    match (theirs[0], &args[..]) {
        ("operands", [Value::Array(operands)]) => (operands.clone(), kwargs),
        _ => (args, kwargs),
    }
}

/// The arguments for the constructor, and those for the call, which alone can name tensors.
fn parted(operation: &Operation) -> (Arguments, Arguments) {
    let [_, of_constructor, ours] = operation.parameters();
    let used = operation
        .arguments()
        .clone()
        .into_iter()
        .filter(|(name, value)| !ours.contains(&&**name) || *value != false);
    used.partition(|(name, value)| {
        of_constructor.contains(&&**name) && !holds(value, &|it| it["input"].is_u64())
    })
}

/// Whether `value` or anything inside it passes `test`.
fn holds(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    let mut inside =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
    test(value) || inside.any(|item| holds(item, test))
}

/// An argument with its tensors, its slices and, if it `may_be_array`, its constants as Keras writes them.
fn for_python(value: &Value, tensors: &[Value], may_be_array: bool) -> Value {
    let inside = |value| map_inside(value, |item| for_python(item, tensors, false));
    match (value["input"].as_u64(), value["class_name"].as_str()) {
        (Some(input), _) => tensors.get(input as usize).cloned().unwrap_or_default(),
        (_, Some("__ellipsis__")) => json!({ "class_name": "__ellipsis__", "config": {} }),
        (_, None) if value.get("start").is_some() => {
            json!({ "class_name": "__slice__", "config": inside(value) })
        }
        (_, Some("__slice__")) => for_python(&value["config"], tensors, false),
        _ if may_be_array && value.is_array() && !holds(value, &Value::is_object) => {
            let is_float = holds(value, &|it| it.is_f64() || it.is_string());
            let dtype = if is_float {
                "float32"
            } else if holds(value, &Value::is_boolean) {
                "bool"
            } else {
                "int32"
            };
            json!({ "class_name": "__numpy__", "config": { "value": value, "dtype": dtype } })
        }
        _ => inside(value),
    }
}
