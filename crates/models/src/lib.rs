//! Models: layers wired into a graph, with everything needed to train and run them.

mod batches;
mod container;
mod fit;
mod functional;
mod logs;
mod memory_report;
mod model;
mod plot;
mod progress;
mod sequential;
mod summary;
mod topology;
mod training;

pub use crate::fit::Fit;
pub use crate::functional::{Builder, Symbol};
pub use crate::logs::{History, Logs};
pub use crate::memory_report::{MemoryReport, Usage};
pub use crate::model::Model;
pub use crate::plot::Plot;
pub use crate::sequential::Sequential;
pub use crate::summary::Summary;
pub use crate::training::Training;
