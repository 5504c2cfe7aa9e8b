//! Data that is streamed, and so may be larger than memory.
//!
//! Samples and batches stay on the host, as plain values and [`Array`]s. A model uploads each batch as it needs it.

mod array;
mod batching;
mod columns;
mod dataset;
mod sources;
mod threads;

pub use self::array::Array;
pub use self::batching::Sample;
pub use self::columns::{Batch, Column, Columns, Parts};
pub use self::dataset::{Cardinality, Dataset, Iter};
