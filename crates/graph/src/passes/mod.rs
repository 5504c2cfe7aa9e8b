//! Graph optimizations, as plain functions. Only `decompose` and `fold_into_kernels` can change a result, by rounding.

mod decompose;
mod fold;
mod fuse;
mod in_place;
mod prelude;
mod rematerialize;
mod schedule;
mod simplify;
mod unpool;
mod views;

pub use decompose::decompose;
pub use fold::fold_into_kernels;
pub use fuse::{Kernel, fuse};
pub use in_place::check_scatters_first;
pub use prelude::{split_prelude, stable_nodes};
pub use rematerialize::rematerialize;
pub use schedule::{Schedule, schedule};
pub use simplify::simplify;
pub use unpool::mask_before_unpooling;
pub use views::{Operand, Views};
