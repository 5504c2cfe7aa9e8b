//! File names with Python's placeholders, such as `model-{epoch:02d}-{val_loss:.2f}.keras`.

use quadrel_core_tensor::{Error, Result};

/// `value` gives the number for a name. Epochs and steps are written whole unless a format says otherwise.
pub fn fill(template: &str, value: impl Fn(&str) -> Result<f64>) -> Result<String> {
    let invalid =
        || Error::argument("filepath", "placeholders such as {epoch}, {epoch:03d} or {loss:.2f}", template);
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(start) = rest.find(['{', '}']) {
        let (text, brace, after) = (&rest[..start], &rest[start..=start], &rest[start + 1..]);
        filled += text;
        if let Some(after) = after.strip_prefix(brace) {
            (filled, rest) = (filled + brace, after);
            continue;
        }
        let (placeholder, after) = after.split_once('}').filter(|_| brace == "{").ok_or_else(invalid)?;
        let (name, format) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        filled += &formatted(value(name)?, format).ok_or_else(invalid)?;
        rest = after;
    }
    Ok(filled + rest)
}

/// `format` is an optional width, which zeros fill if it starts with one, and `d` or a precision such as `.2f`.
fn formatted(value: f64, format: &str) -> Option<String> {
    let (width, text) =
        match format.strip_suffix('f').map(|format| format.split_once('.').unwrap_or((format, "6"))) {
            Some((width, precision)) => {
                (width, format!("{value:.*}", usize::from(precision.parse::<u8>().ok()?)))
            }
            None if value.fract() == 0.0 => (format.strip_suffix('d').unwrap_or(format), value.to_string()),
            None => (format.strip_suffix('d').unwrap_or(format), (value as f32).to_string()),
        };
    let len = if width.is_empty() { 0 } else { usize::from(width.parse::<u8>().ok()?) };
    Some(if width.starts_with('0') { format!("{text:0>len$}") } else { format!("{text:>len$}") })
}
