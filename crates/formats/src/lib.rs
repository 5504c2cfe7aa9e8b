//! Reads and writes models: Keras's `.keras` and `.h5`, TensorFlow.js, safetensors and npy.

mod architecture;
mod archive;
mod atomic;
pub mod callbacks;
mod dialect;
mod files;
mod hdf5;
mod json;
mod load;
pub mod npy;
mod numbers;
mod registry;
#[cfg(feature = "safetensors")]
mod safetensors;
mod source;
mod tfjs;
mod training;
mod weights;

pub use crate::dialect::{Dialect, Version};
pub use crate::files::Files;
pub use crate::load::Loader;
pub use crate::registry::Registry;
#[cfg(feature = "safetensors")]
pub use crate::safetensors::{Safetensors, Unmatched};
