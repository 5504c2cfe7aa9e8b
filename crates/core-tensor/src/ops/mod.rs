//! The operations on tensors. Those that are not an [`Op`](quadrel_graph::Op) are written in terms of others.

mod attention;
mod axes;
mod create;
mod einsum;
mod elementwise;
mod index;
mod matmul;
mod movement;
mod normalize;
mod operators;
mod recurrent;
mod reduce;
mod repeat;
mod resize;
mod slice;
mod window;

pub use self::attention::Attend;
pub use self::axes::{Axes, Position};
pub use self::elementwise::Operand;
pub use self::matmul::with_factors;
pub use self::normalize::Standardized;
pub use self::recurrent::{Recurrence, cell_step, split_gates};
pub use self::resize::Interpolation;
pub use self::slice::{Slice, Slices};
pub use self::window::{Padding, Window};
