//! Files.
mod backup;
mod npy;
#[cfg(feature = "safetensors")]
mod safetensors;
#[path = "../support/mod.rs"]
mod support;
