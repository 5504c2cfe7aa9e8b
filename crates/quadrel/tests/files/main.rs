//! Files.
mod backup;
mod checkpoints;
mod npy;
#[cfg(feature = "safetensors")]
mod safetensors;
#[path = "../support/mod.rs"]
mod support;
mod tfjs;
mod training;
