//! Data that is streamed, and so may be larger than memory.
//!
//! Samples and batches stay on the host, as plain values and [`Array`]s. A model uploads each batch as it needs
//! it.

mod array;
mod batching;
mod columns;
#[cfg(feature = "csv")]
mod csv;
mod dataset;
#[cfg(feature = "image")]
mod images;
mod sources;
mod threads;

pub use self::array::Array;
pub use self::batching::Sample;
pub use self::columns::{Batch, Column, Columns, Parts};
#[cfg(feature = "csv")]
pub use self::csv::Csv;
pub use self::dataset::{Cardinality, Dataset, Iter};
#[cfg(feature = "image")]
pub use self::images::{ColorMode, ImageFolder, ImageFormat};
