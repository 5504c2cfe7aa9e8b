//! Options as a file holds them: JSON, in the spelling of Keras 3.

mod settings;

use quadrel_core_tensor::{Error, Result};
use serde_json::Map;
pub use serde_json::{Value, json};

pub use self::settings::Setting;

/// The options of one object. Reading consumes them, so that [`finish`](Self::finish) can refuse those that nobody
/// understood.
#[derive(Clone, Default)]
pub struct Config<'a> {
    entries: Map<String, Value>,
    lifetime: std::marker::PhantomData<&'a ()>,
}

impl Config<'_> {
    /// The entries of a JSON object.
    pub fn of(object: &Value) -> Result<Self> {
        let entries = object.as_object().ok_or_else(|| unexpected("config", "an object", object))?;
        Ok(Self { entries: entries.clone(), ..Self::default() })
    }

    /// The class and the options of `{"class_name": .., "config": {..}}`. A bare name has no options.
    pub fn of_class(object: &Value) -> Result<(&str, Self)> {
        match (object, &object["class_name"], &object["config"]) {
            (Value::String(class), ..) | (_, Value::String(class), Value::Null) => {
                Ok((class, Self::default()))
            }
            (_, Value::String(class), config) => Ok((class, Self::of(config)?)),
            _ => Err(unexpected("class_name", "an object that has one", object)),
        }
    }

    /// Whether an option is there, even if it is null.
    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Removes an option. It is `None` if it is missing or null.
    pub fn take<T: Setting>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.entries.remove(key).filter(|value| !value.is_null());
        value.map(|value| T::read(&value, self).map_err(|error| in_option(key, error))).transpose()
    }

    /// Removes an option that must be there.
    pub fn require<T: Setting>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| Error::argument(key, "a value", "none"))
    }

    /// Removes options that change nothing, whatever their values.
    pub fn ignore(&mut self, keys: &[&str]) {
        keys.iter().for_each(|&key| _ = self.entries.remove(key));
    }

    /// Removes an option that must be missing, null, or the one value that is implemented.
    pub fn only<T: Setting + PartialEq>(&mut self, key: &str, supported: T) -> Result<()> {
        match self.take::<T>(key)? {
            Some(value) if value != supported => {
                let wanted = format!("{}, the only value that is supported", supported.write(self)?);
                Err(unexpected(key, &wanted, &value.write(self)?))
            }
            _ => Ok(()),
        }
    }

    /// Fails if an option is left, unless it is null.
    pub fn finish(self) -> Result<()> {
        match self.entries.iter().find(|(_, value)| !value.is_null()) {
            Some((key, value)) => Err(unexpected(key, "no such option, since it would be ignored", value)),
            None => Ok(()),
        }
    }

    /// Adds an option.
    pub fn put<T: Setting>(&mut self, key: &str, value: &T) -> Result<()> {
        let value = value.write(self).map_err(|error| in_option(key, error))?;
        self.entries.insert(key.into(), value);
        Ok(())
    }
}

impl From<Config<'_>> for Value {
    fn from(config: Config<'_>) -> Self {
        Self::Object(config.entries)
    }
}

/// The error for a value that is not what `option` takes. A [`Setting`] does not know its option, and gives `""`.
pub fn unexpected(option: &str, wanted: &str, got: &Value) -> Error {
    const SHOWN: usize = 120;

    let text = got.to_string();
    let shown = &text[..text.floor_char_boundary(SHOWN)];
    Error::argument(
        option,
        wanted,
        format_args!("{shown}{}", if shown.len() < text.len() { "…" } else { "" }),
    )
}

fn in_option(key: &str, error: Error) -> Error {
    match error {
        Error::InvalidArgument { argument, wanted, got } => {
            let separator = if argument.is_empty() { "" } else { "." };
            Error::InvalidArgument { argument: format!("{key}{separator}{argument}"), wanted, got }
        }
        error => error,
    }
}
