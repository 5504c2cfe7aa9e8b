//! The language that Quadrel's tensors and backends share: operations, graphs of them, the passes that
//! optimize a graph, and the [`Backend`] that runs one.
//!
//! This crate knows nothing of tensors, gradients or any particular hardware.

mod backend;
mod dtype;
mod error;
mod graph;
mod infer;
mod op;
pub mod passes;
mod pieces;
mod shape;
mod strided;

pub use backend::{Backend, Buffer, Plan, Readback};
pub use dtype::{DType, Scalar};
pub use error::{Error, Result};
pub use graph::{Graph, Node, NodeId, Update};
pub use op::{
    Attention, AttentionPart, Binary, CellKind, Compare, Conv, Indexing, MatMul, Native, NativeOp, Op,
    Recurrent, RecurrentPart, Reduction, Rhs, Role, Source, Span, Squash, Sweep, Sweeps, Unary,
};
pub use pieces::pieces;
pub use shape::{Dims, Shape, Spec};
pub use strided::{Stride, Strided};
