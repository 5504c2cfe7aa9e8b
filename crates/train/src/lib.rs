//! Optimizers, schedules, losses, metrics and datasets, with Keras 3's defaults and numerics. They know nothing of
//! layers.

pub mod data;
pub mod losses;
pub mod metrics;
mod objective;
pub mod optimizers;
mod options;
pub mod saving;
pub mod schedules;
mod targets;
mod weighting;

pub use crate::objective::{Objective, Objectives};
#[doc(hidden)]
pub use crate::optimizers::rule::track;
#[doc(hidden)]
pub use crate::options::in_range;
pub use crate::targets::Targets;
pub use crate::weighting::Weighting;

/// What Keras adds to a denominator, and clips a probability by.
const EPSILON: f32 = 1e-7;
