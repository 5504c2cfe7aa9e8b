//! Graph optimizations, as plain functions. Only `decompose` and `streamline_windows` can change a result, by rounding.

mod decompose;
mod fold;
mod fuse;
mod in_place;
mod padding;
mod prelude;
mod rematerialize;
mod schedule;
mod simplify;
mod unpool;
mod views;
mod widen;

pub use decompose::decompose;
pub use fuse::{Kernel, fuse};
pub use in_place::check_scatters_first;
pub use prelude::{split_prelude, stable_nodes};
pub use rematerialize::rematerialize;
pub use schedule::{Schedule, schedule};
pub use simplify::simplify;
pub use views::{Operand, Views};
pub use widen::widen;

use crate::{Graph, Result};

/// Moves work into and around convolutions and pools, in the ways that pay on any backend.
pub fn streamline_windows(graph: &Graph) -> Result<Graph> {
    padding::absorb_padding(&fold::fold_into_kernels(&unpool::mask_before_unpooling(graph)?)?)
}
