//! Penalties on weights and on outputs, which training adds to the loss.

use std::any::Any;
use std::fmt;

use quadrel_core_tensor::{Result, Shape, Tensor};

use crate::config::named;
use crate::{Options, expect};

/// A penalty. A closure such as `|w: &Tensor| w.abs().max(..)` is one.
pub trait Regularizer: Any + Send + Sync {
    /// What `x` adds to the loss. It is summed if it has several elements.
    fn penalty(&self, x: &Tensor) -> Tensor;

    /// Fails if its options are impossible, or do not suit a tensor of this shape.
    fn check(&self, _shape: &Shape) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync + 'static> Regularizer for F {
    fn penalty(&self, x: &Tensor) -> Tensor {
        self(x)
    }
}

impl fmt::Debug for dyn Regularizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Regularizer")
    }
}

/// `l1 * sum(|x|)`.
#[derive(Clone, Copy, Debug, Options)]
pub struct L1 {
    #[argument]
    l1: f32,
}

impl Regularizer for L1 {
    fn penalty(&self, x: &Tensor) -> Tensor {
        x.abs().sum(..) * self.l1
    }

    fn check(&self, _: &Shape) -> Result<()> {
        expect::within("l1", self.l1, 0.0..)
    }
}

/// `l2 * sum(x * x)`.
#[derive(Clone, Copy, Debug, Options)]
pub struct L2 {
    #[argument]
    l2: f32,
}

impl Regularizer for L2 {
    fn penalty(&self, x: &Tensor) -> Tensor {
        x.square().sum(..) * self.l2
    }

    fn check(&self, _: &Shape) -> Result<()> {
        expect::within("l2", self.l2, 0.0..)
    }
}

/// The sum of [`L1`] and [`L2`].
#[derive(Clone, Copy, Debug, Options)]
pub struct L1L2 {
    #[argument]
    l1: f32,
    #[argument]
    l2: f32,
}

impl Regularizer for L1L2 {
    fn penalty(&self, x: &Tensor) -> Tensor {
        let (l1, l2) = (L1::new(self.l1), L2::new(self.l2));
        match (self.l1, self.l2) {
            (0.0, _) => l2.penalty(x),
            (_, 0.0) => l1.penalty(x),
            _ => l1.penalty(x) + l2.penalty(x),
        }
    }

    fn check(&self, shape: &Shape) -> Result<()> {
        L1::new(self.l1).check(shape).and(L2::new(self.l2).check(shape))
    }
}

/// `factor` times the mean magnitude of the cosines between the rows of a matrix, or between its columns.
#[derive(Clone, Copy, Debug, Options)]
pub struct OrthogonalRegularizer {
    #[argument]
    factor: f32,
    /// Which vectors should be orthogonal.
    #[option(default = Orthogonality::Rows)]
    mode: Orthogonality,
}

/// The `mode` of an [`OrthogonalRegularizer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orthogonality {
    /// Between the rows.
    Rows,
    /// Between the columns.
    Columns,
}

named!(Orthogonality { Rows: "rows", Columns: "columns" });

impl Regularizer for OrthogonalRegularizer {
    fn penalty(&self, x: &Tensor) -> Tensor {
        let vectors =
            unit_length(&if self.mode == Orthogonality::Rows { x.clone() } else { x.t() }, &[1], 1e-7);
        let count = vectors.dim(0);
        let cosines =
            vectors.matmul_transposed(&vectors, false, true) * (1.0 - Tensor::eye(count, x.device()));
        cosines.abs().sum(..) * (self.factor / (count as f32 * (count as f32 - 1.0)).max(1.0))
    }

    fn check(&self, shape: &Shape) -> Result<()> {
        expect::within("factor", self.factor, 0.0..)?;
        expect::that(shape.rank() == 2, "OrthogonalRegularizer", "a matrix", shape)
    }
}

/// `x` divided by its length along `axes`, or by `epsilon` if that is more.
pub(crate) fn unit_length(x: &Tensor, axes: &[usize], epsilon: f32) -> Tensor {
    x.square().sum_keep_dims(axes).maximum(epsilon * epsilon).rsqrt() * x
}
