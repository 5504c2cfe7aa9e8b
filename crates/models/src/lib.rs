//! Models: layers wired into a graph, with everything needed to train and run them.

mod batch_size;
mod batches;
pub mod callbacks;
mod class_weights;
mod container;
mod distributed;
mod epochs;
mod evaluate;
mod feed;
mod fit;
mod functional;
mod input;
mod logs;
mod memory_report;
mod model;
mod plot;
mod predict;
mod progress;
mod resume;
mod sequential;
mod snapshot;
mod step;
mod summary;
mod topology;
mod totals;
mod training;

pub use crate::batches::NO_TARGETS;
pub use crate::distributed::Reducer;
pub use crate::evaluate::Evaluate;
pub use crate::fit::Fit;
pub use crate::functional::{Builder, Symbol};
pub use crate::input::Input;
pub use crate::logs::{History, Logs};
pub use crate::memory_report::{MemoryReport, Usage};
pub use crate::model::Model;
pub use crate::plot::Plot;
pub use crate::predict::Predict;
pub use crate::sequential::Sequential;
pub use crate::snapshot::{Keep, Record, Snapshot};
pub use crate::step::BatchStep;
pub use crate::summary::Summary;
pub use crate::training::Training;

/// A model's layers and wiring, for the code that reads and writes files.
#[doc(hidden)]
pub mod wiring {
    pub use crate::container::{Container, Flow, Flows};
    pub use crate::topology::{Member, Node, Port, Ports, Topology};
}
