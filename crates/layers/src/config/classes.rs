//! Options that are objects with a class.

use std::any::{Any, TypeId};
use std::sync::{Arc, LazyLock};

use quadrel_core_tensor::{Error, Result};

use super::{Config, Configurable, Setting, Value, unexpected};
use crate::builtin::{RNNCell, classes};
use crate::{Constraint, Layer, Module, Regularizer};

/// What a [`Class`] makes.
#[expect(missing_docs, reason = "each is what its name says")]
pub enum Object {
    Layer(Layer),
    Cell(Box<dyn RNNCell>),
    Regularizer(Arc<dyn Regularizer>),
    Constraint(Arc<dyn Constraint>),
}

/// Finds classes by name and by type. The reader or the writer of a file is one.
pub trait Catalog {
    /// The object that `{"class_name": .., "config": ..}` describes.
    fn read(&self, _entry: &Value) -> Result<Object> {
        Err(Error::op("config", "it is not being read"))
    }

    /// Describes a layer, with its name and its flags.
    fn write_layer(&self, _layer: &Layer) -> Result<Value> {
        Err(Error::op("config", "it is not being written"))
    }

    /// Describes a cell, a regularizer or a constraint.
    fn write(&self, _object: &dyn Any) -> Result<Value> {
        Err(Error::op("config", "it is not being written"))
    }
}

/// A type that files may name.
#[derive(Clone)]
#[non_exhaustive]
pub struct Class {
    /// What files call it.
    pub name: String,
    /// The Python module that has it, if it is one of Keras's.
    pub module: &'static str,
    /// Its Rust type.
    pub type_id: TypeId,
    /// [`Configurable::from_config`].
    pub read: fn(&mut Config<'_>) -> Result<Object>,
    /// [`Configurable::to_config`], for an object of its type.
    pub write: fn(&dyn Any, &mut Config<'_>) -> Result<()>,
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident: $trait:ident in $module:literal as $variant:ident($wrap:path);)*) => {$(
        $(#[$doc])*
        pub fn $name<T: $trait + Configurable>(name: &str) -> Self {
            Self {
                name: name.into(),
                module: $module,
                type_id: TypeId::of::<T>(),
                read: |config| Ok(Object::$variant($wrap(T::from_config(config)?))),
                write: |object, config| object.downcast_ref::<T>().expect("it was found by its type").to_config(config),
            }
        }
    )*};
}

impl Class {
    /// Every built-in layer, cell, regularizer and constraint.
    pub fn builtin() -> &'static [Self] {
        static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(classes);
        &CLASSES
    }

    constructors! {
        /// A layer.
        layer: Module in "keras.layers" as Layer(Layer::new);
        /// The cell of an [`RNN`](crate::builtin::RNN).
        cell: RNNCell in "keras.layers" as Cell(Box::new);
        /// A regularizer.
        regularizer: Regularizer in "keras.regularizers" as Regularizer(Arc::new);
        /// A constraint.
        constraint: Constraint in "keras.constraints" as Constraint(Arc::new);
    }
}

impl Setting for Layer {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        match config.catalog()?.read(value)? {
            Object::Layer(layer) => Ok(layer),
            Object::Cell(cell) => Ok(Self::new(cell)),
            _ => Err(unexpected("", "a layer", &value["class_name"])),
        }
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        config.catalog()?.write_layer(self)
    }
}

macro_rules! objects {
    ($($type:ty: $variant:ident, $wanted:literal;)*) => {$(
        impl Setting for $type {
            fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
                match config.catalog()?.read(value)? {
                    Object::$variant(object) => Ok(object),
                    _ => Err(unexpected("", $wanted, &value["class_name"])),
                }
            }

            fn write(&self, config: &Config<'_>) -> Result<Value> {
                config.catalog()?.write(&**self)
            }
        }
    )*};
}

objects! {
    Box<dyn RNNCell>: Cell, "a cell";
    Arc<dyn Regularizer>: Regularizer, "a regularizer";
    Arc<dyn Constraint>: Constraint, "a constraint";
}
