//! Reads and writes models: Keras's `.keras` and `.h5`, TensorFlow.js, safetensors and npy.

#![allow(dead_code, unused_variables, reason = "the formats are not all connected yet")]

mod architecture;
mod atomic;
pub mod callbacks;
mod dialect;
mod json;
pub mod npy;
mod numbers;
mod registry;
#[cfg(feature = "safetensors")]
mod safetensors;
mod tfjs;
mod training;
mod weights;

pub use crate::dialect::{Dialect, Version};
pub use crate::registry::Registry;
#[cfg(feature = "safetensors")]
pub use crate::safetensors::{Safetensors, Unmatched};
