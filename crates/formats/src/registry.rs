use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::builtin::RNNCell;
use quadrel_layers::config::{Class, OWN_PREFIX, Value};
use quadrel_layers::{Config, Configurable, Constraint, Layer, Module, Regularizer};

use crate::training;

type Substitute = dyn Fn(&mut Config<'_>) -> Result<Layer> + Send + Sync;

/// The classes that files may name: the built-in ones, and your own.
///
/// A name may have a package before it, as Keras's `register_keras_serializable` gives: `my_package>Scale`.
#[derive(Clone, Default)]
pub struct Registry {
    classes: Vec<Class>,
    substitutes: HashMap<String, Arc<Substitute>>,
    pub(crate) training: training::Classes,
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident: $trait:ident;)*) => {$(
        $(#[$doc])*
        pub fn $kind<T: $trait + Configurable>(mut self, name: &str) -> Self {
            self.classes.insert(0, Class::$kind::<T>(name));
            self
        }
    )*};
}

impl Registry {
    kinds! {
        /// Reads and writes layers of this type as the class `name`.
        layer: Module;
        /// Likewise for the cell of an `RNN`.
        cell: RNNCell;
        /// Likewise for a regularizer.
        regularizer: Regularizer;
        /// Likewise for a constraint.
        constraint: Constraint;
    }

    /// Makes the layer that stands in for the one with this name, or for each one of this class, such as `Lambda`. It
    /// gets that layer's options and may leave any. Its weights are filled from the file, in the order of its fields.
    pub fn substitute<L: Into<Layer>>(
        mut self,
        name: &str,
        make: impl Fn(&mut Config<'_>) -> Result<L> + Send + Sync + 'static,
    ) -> Self {
        self.substitutes.insert(name.into(), Arc::new(move |config| make(config).map(Into::into)));
        self
    }

    pub(crate) fn substitute_for(&self, entry: &Value) -> Option<&Substitute> {
        let own = [&entry["quadrel"]["name"], &entry["config"]["name"]].into_iter().filter_map(Value::as_str);
        own.chain(class_names(entry)).find_map(|name| self.substitutes.get(name)).map(|it| &**it)
    }

    /// A class of the user's that has the name of a built-in one is not that one.
    pub(crate) fn class_named_by(&self, entry: &Value) -> Result<&Class> {
        let class = entry["class_name"].as_str().unwrap_or_default();
        let is_ours = entry["registered_name"].as_str().is_some_and(|name| name.starts_with(OWN_PREFIX));
        let is_from_keras = entry.get("module").is_none_or(|module| {
            matches!(
                module.as_str().and_then(|path| path.split('.').next()),
                Some("keras" | "tf_keras" | "tensorflow")
            )
        });
        let users = class_names(entry).find_map(|name| self.classes.iter().find(|class| class.name == name));
        let builtin =
            || Class::builtin().iter().find(|known| known.name == class && (is_ours || is_from_keras));
        let problem = match users.or_else(builtin) {
            _ if class == "Lambda" => "is a `Lambda`, whose code is never run",
            _ if entry["quadrel"]["unregistered"] == true => {
                "was saved without its options, since its class was not registered"
            }
            Some(class) => return Ok(class),
            None => {
                return Err(Error::other(format_args!(
                    "its class `{class}` is unknown; register one with `Registry::layer::<YourType>({class:?})`, or a \
                     stand-in with `Registry::substitute({class:?}, ..)`"
                )));
            }
        };
        let name = entry["config"]["name"].as_str().filter(|_| class == "Lambda").unwrap_or(class);
        Err(Error::other(format_args!(
            "it {problem}; register a stand-in with `Registry::substitute({name:?}, ..)`"
        )))
    }

    pub(crate) fn class_of(&self, object: &dyn Any) -> Option<&Class> {
        self.classes.iter().chain(Class::builtin()).find(|class| class.type_id == object.type_id())
    }

    pub(crate) fn is_builtin(&self, class: &Class) -> bool {
        Class::builtin().as_ptr_range().contains(&std::ptr::from_ref(class))
    }
}

/// What an entry's class may be registered as.
fn class_names(entry: &Value) -> impl Iterator<Item = &str> {
    let class = entry["class_name"].as_str();
    [entry["registered_name"].as_str(), class, class.and_then(|class| class.rsplit('>').next())]
        .into_iter()
        .flatten()
}
