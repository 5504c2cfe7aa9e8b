//! Models: layers wired into a graph, with everything needed to train and run them.

mod batch_size;
mod batches;
pub mod callbacks;
mod class_weights;
mod container;
mod epochs;
mod evaluate;
mod feed;
mod fit;
mod functional;
mod logs;
mod memory_report;
mod model;
mod plot;
mod predict;
mod progress;
mod sequential;
mod step;
mod summary;
mod topology;
mod totals;
mod training;

pub use crate::batches::NO_TARGETS;
pub use crate::evaluate::Evaluate;
pub use crate::fit::Fit;
pub use crate::functional::{Builder, Symbol};
pub use crate::logs::{History, Logs};
pub use crate::memory_report::{MemoryReport, Usage};
pub use crate::model::Model;
pub use crate::plot::Plot;
pub use crate::predict::Predict;
pub use crate::sequential::Sequential;
pub use crate::step::BatchStep;
pub use crate::summary::Summary;
pub use crate::training::Training;
