//! Modules, the shared [`Layer`] handle that owns one, and the built-in layers.
//!
//! A layer is written as its formula. It knows nothing of devices, fusion or training loops.

// The derive names its traits as users see them, under `::quadrel`.
extern crate self as quadrel;

mod arguments;
pub mod builtin;
mod call;
mod call_arguments;
mod cloner;
pub mod config;
pub mod constraints;
mod expect;
mod field;
mod init;
mod layer;
mod masks;
mod module;
mod ownership;
mod parts;
mod pass;
mod policy;
mod quantization;
pub mod regularizers;
mod seeds;
mod state;
mod tensors;
mod weight;

pub use quadrel_derive::{Configurable, Module, Options};

pub use crate::arguments::{AxisList, Factor, Margins, Numbers, PartialShape, Sizes, TargetShape};
pub use crate::call::{Apply, Call};
pub use crate::call_arguments::Arguments;
pub use crate::cloner::Cloner;
pub use crate::config::{Config, Configurable};
pub use crate::constraints::Constraint;
pub use crate::field::Field;
pub use crate::init::{Distribution, Fan, Init, Sampler};
pub use crate::layer::{IntoLayer, Layer, LayerId, numbered};
pub use crate::module::{Forward, Module, Part, Visitor};
pub use crate::ownership::{Disposal, Holding};
pub use crate::parts::NamedWeight;
pub use crate::pass::Pass;
pub use crate::policy::Policy;
pub use crate::regularizers::Regularizer;
pub use crate::seeds::SeedPosition;
pub use crate::state::State;
pub use crate::tensors::Tensors;
pub use crate::weight::{Randomness, Weight};
