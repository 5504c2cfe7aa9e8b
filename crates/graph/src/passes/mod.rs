//! Graph optimizations, as plain functions. None of them changes a result, not even by rounding.

mod fuse;
mod prelude;
mod schedule;
mod simplify;
mod views;

pub use fuse::{Kernel, fuse};
pub use prelude::{split_prelude, stable_nodes};
pub use schedule::{Schedule, schedule};
pub use simplify::simplify;
pub use views::{Operand, Views};
