//! Reads and writes models: Keras's `.keras` and `.h5`, TensorFlow.js, safetensors and npy.

#![allow(dead_code, unused_variables, reason = "the formats are not all connected yet")]

mod architecture;
mod atomic;
mod dialect;
mod json;
pub mod npy;
mod numbers;
mod registry;
mod tfjs;
mod training;
mod weights;

pub use crate::dialect::{Dialect, Version};
pub use crate::registry::Registry;
