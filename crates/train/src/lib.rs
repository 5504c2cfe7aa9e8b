//! Optimizers, losses and metrics, with Keras 3's defaults and numerics. They know nothing of layers.

pub mod losses;
pub mod metrics;
pub mod optimizers;
mod targets;
