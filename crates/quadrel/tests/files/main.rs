//! Files.
mod backup;
mod checkpoints;
mod keras;
mod npy;
mod refusals;
#[cfg(feature = "safetensors")]
mod safetensors;
mod saving;
#[path = "../support/mod.rs"]
mod support;
mod tfjs;
mod training;
