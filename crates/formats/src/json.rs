//! JSON as Python writes it.

use quadrel_core_tensor::{Error, Result};
use serde_json::Value;

/// Python writes these bare, which JSON does not allow. Here they are strings.
pub const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Parses `text`, and unwraps Keras's tuples, shapes and arrays into plain lists and numbers.
pub fn parse(text: &[u8]) -> Result<Value> {
    let mut value = serde_json::from_slice(text)
        .or_else(|_| serde_json::from_slice(&quoting_not_finite(text)))
        .map_err(|error| Error::other(format_args!("invalid JSON: {error}")))?;
    unwrap(&mut value);
    Ok(value)
}

/// The text of `value`, with its numbers that are not finite bare again.
pub fn to_python(value: &Value) -> String {
    let bare = |text: String, word: &&str| {
        let places = [':', '[', ','].into_iter();
        places.fold(text, |text, before| {
            text.replace(&format!("{before}\"{word}\""), &format!("{before}{word}"))
        })
    };
    NOT_FINITE.iter().fold(value.to_string(), bare)
}

fn quoting_not_finite(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let [first, ..] = text {
        let word = NOT_FINITE.iter().find(|word| !in_string && text.starts_with(word.as_bytes()));
        let len = word.map_or(if *first == b'\\' { text.len().min(2) } else { 1 }, |word| word.len());
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(&text[..len]).chain(&quote));
        in_string ^= *first == b'"';
        text = &text[len..];
    }
    quoted
}

fn unwrap(value: &mut Value) {
    let inside = match value.get("class_name").and_then(Value::as_str) {
        Some("__tuple__") if value["config"].is_object() => Some("/config/value"),
        Some("__tuple__") if value["config"].is_array() => Some("/config"),
        Some("__tuple__" | "TensorShape") => Some("/items"),
        Some("__numpy__" | "__tensor__") => Some("/config/value"),
        _ => None,
    };
    if let Some(inside) = inside.and_then(|inside| value.pointer_mut(inside)) {
        *value = inside.take();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(unwrap),
        Value::Object(entries) => entries.values_mut().for_each(unwrap),
        _ => {}
    }
}
