//! Modules, the shared [`Layer`] handle that owns one, and the built-in layers.
//!
//! A layer is written as its formula. It knows nothing of devices, fusion or training loops.

// The derive names its traits as users see them, under `::quadrel`.
extern crate self as quadrel;

pub mod builtin;
mod call;
mod cloner;
mod field;
mod init;
mod layer;
mod module;
mod ownership;
mod parts;
mod seeds;
mod weight;

pub use quadrel_derive::Module;

pub use crate::call::{Apply, Call, Tensors};
pub use crate::cloner::Cloner;
pub use crate::field::Field;
pub use crate::init::{Distribution, Fan, Init};
pub use crate::layer::{IntoLayer, Layer, LayerId};
pub use crate::module::{Forward, Module, Part, Visitor};
pub use crate::ownership::{Disposal, Holding};
pub use crate::parts::NamedWeight;
pub use crate::weight::{Randomness, Weight};
