//! Models: layers wired into a graph, with everything needed to train and run them.

mod batches;
mod container;
mod fit;
mod logs;
mod model;
mod progress;
mod sequential;
mod summary;
mod topology;
mod training;

pub use crate::fit::Fit;
pub use crate::logs::{History, Logs};
pub use crate::model::Model;
pub use crate::sequential::Sequential;
pub use crate::summary::Summary;
pub use crate::training::Training;
