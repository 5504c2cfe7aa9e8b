//! Tensors, variables, gradients and tracing, on any [`Backend`].
//!
//! Every operation passes through one function, which runs it at once or adds it to the active trace, and
//! then notes it on the gradient tape if there is one.

mod autodiff;
mod device;
mod dispatch;
mod display;
mod eager;
mod element;
mod leak_check;
mod ops;
mod random;
mod slots;
mod store;
mod tensor;
mod trace;
mod transfer;
mod variable;
mod workspace;

pub use half::{bf16, f16};
pub use quadrel_graph::{Backend, CellKind, DType, Error, Result, Shape, Spec, Squash};

pub use crate::autodiff::{Differentiable, Tape, grad, value_and_grad};
pub use crate::device::{Device, Memory};
pub use crate::dispatch::{checked, first_misuse};
pub use crate::element::{Data, Element};
pub use crate::leak_check::LeakCheck;
pub use crate::ops::{
    Attend, Axes, Interpolation, Operand, Padding, Position, Recurrence, Slice, Slices, Standardized, Window,
    cell_step, split_gates, with_factors,
};
pub use crate::random::Rng;
pub use crate::tensor::{Outputs, Released, Tensor, TensorId};
pub use crate::trace::{
    Replayer, Revision, Traced, infer_largest_value, infer_specs, is_inferring, traced, untraced,
};
pub use crate::variable::{Storage, Variable, VariableId};
