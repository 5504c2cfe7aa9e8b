//! The operations on tensors. Those that are not an [`Op`](quadrel_graph::Op) are written in terms of others.

mod axes;
mod create;
mod elementwise;
mod index;
mod matmul;
mod movement;
mod operators;
mod reduce;
mod slice;

pub use self::axes::{Axes, Position};
pub use self::elementwise::Operand;
pub use self::slice::{Slice, Slices};
