//! Graph optimizations, as plain functions. Only `decompose` can change a result, by rounding.

mod decompose;
mod fuse;
mod prelude;
mod schedule;
mod simplify;
mod views;

pub use decompose::decompose;
pub use fuse::{Kernel, fuse};
pub use prelude::{split_prelude, stable_nodes};
pub use schedule::{Schedule, schedule};
pub use simplify::simplify;
pub use views::{Operand, Views};
