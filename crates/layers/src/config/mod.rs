//! Options as a file holds them: JSON, in the spelling of Keras 3.

mod classes;
mod initializers;
mod settings;

use quadrel_core_tensor::Error;
#[doc(hidden)]
pub use quadrel_core_tensor::Result;
use serde_json::Map;
pub use serde_json::{Value, json};

pub use self::classes::{Catalog, Class, Object};
pub use self::settings::Setting;
pub(crate) use self::settings::named;
use crate::Weight;
pub use crate::quantization::take_quantization_config;

/// What precedes the names of classes and functions that Keras does not have.
pub const OWN_PREFIX: &str = "quadrel>";

/// Something that a file can describe by its options. `#[derive(Options)]` and `#[derive(Configurable)]` write it.
pub trait Configurable: Sized {
    /// Takes its options out of `config`. Any that it leaves make the file be refused.
    fn from_config(config: &mut Config<'_>) -> Result<Self>;

    /// Puts its options into `config`.
    fn to_config(&self, config: &mut Config<'_>) -> Result<()>;
}

/// The options of one object. Reading consumes them, so that [`finish`](Self::finish) can refuse those that nobody
/// understood.
#[derive(Clone, Default)]
pub struct Config<'a> {
    entries: Map<String, Value>,
    own: Map<String, Value>,
    catalog: Option<&'a dyn Catalog>,
}

impl<'a> Config<'a> {
    /// Lets its options be layers, cells, regularizers and constraints.
    pub fn with_catalog(self, catalog: &'a dyn Catalog) -> Self {
        Self { catalog: Some(catalog), ..self }
    }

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

    /// Adds an option, unless it is null.
    pub fn put_some<T: Setting>(&mut self, key: &str, value: &T) -> Result<()> {
        self.put(key, value)?;
        self.entries.retain(|other, value| other != key || !value.is_null());
        Ok(())
    }

    /// Adds an option, unless it has its default.
    pub fn put_unless<T: Setting>(&mut self, key: &str, value: &T, default: &T) -> Result<()> {
        if value.write(self)? == default.write(self)? { Ok(()) } else { self.put(key, value) }
    }

    /// Like [`put_unless`](Self::put_unless), for an option that Keras does not have and must not see.
    pub fn put_own<T: Setting>(&mut self, key: &str, value: &T, default: &T) -> Result<()> {
        self.put_unless(key, value, default)?;
        self.own.extend(self.entries.remove_entry(key));
        Ok(())
    }

    /// Removes what [`put_own`](Self::put_own) added.
    pub fn take_own(&mut self) -> Map<String, Value> {
        std::mem::take(&mut self.own)
    }

    /// Gives `weight` the options `{prefix}_initializer`, `{prefix}_regularizer` and `{prefix}_constraint`.
    pub fn take_weight(&mut self, prefix: &str, mut weight: Weight) -> Result<Weight> {
        // It will never run, so one that is unknown is no reason to refuse a file.
        weight.initializer = self.take(&format!("{prefix}_initializer")).unwrap_or_default();
        weight.regularizer = self.take(&format!("{prefix}_regularizer"))?;
        weight.constraint = self.take(&format!("{prefix}_constraint"))?;
        Ok(weight)
    }

    /// Adds what [`take_weight`](Self::take_weight) takes.
    pub fn put_weight(&mut self, prefix: &str, weight: &Weight) -> Result<()> {
        self.put_some(&format!("{prefix}_initializer"), &weight.initializer)?;
        self.put_some(&format!("{prefix}_regularizer"), &weight.regularizer)?;
        self.put_some(&format!("{prefix}_constraint"), &weight.constraint)
    }

    /// The options that are left, as they are.
    pub fn entries(&mut self) -> &mut Map<String, Value> {
        &mut self.entries
    }

    fn catalog(&self) -> Result<&'a dyn Catalog> {
        self.catalog.ok_or_else(|| Error::op("config", "it names a class, but has no catalog"))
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
