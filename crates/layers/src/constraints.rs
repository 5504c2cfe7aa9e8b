//! What optimizers make a weight meet after each update.
//!
//! Norms are taken along `axis`. The default, 0, suits a dense kernel, and `[0, 1, 2]` that of a `Conv2D`.

use std::any::Any;
use std::fmt;

use quadrel_core_tensor::{Result, Shape, Tensor};

use crate::{AxisList, Configurable, Options, expect};

/// A limit on a weight. A closure such as `|w: &Tensor| w.clip(-0.01, 0.01)` is one.
pub trait Constraint: Any + Send + Sync {
    /// The allowed value that replaces `weight`. It has the same shape.
    fn project(&self, weight: &Tensor) -> Tensor;

    /// Fails if its options are impossible, or do not suit a weight of this shape.
    fn check(&self, _shape: &Shape) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync + 'static> Constraint for F {
    fn project(&self, weight: &Tensor) -> Tensor {
        self(weight)
    }
}

impl fmt::Debug for dyn Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Constraint")
    }
}

/// Replaces negative values by 0.
#[derive(Clone, Copy, Debug, Default, Configurable)]
pub struct NonNeg;

impl Constraint for NonNeg {
    fn project(&self, weight: &Tensor) -> Tensor {
        weight.relu()
    }
}

/// Shrinks the vectors whose norm is above `max_value`.
#[derive(Clone, Debug, Options)]
pub struct MaxNorm {
    #[argument]
    max_value: f32,
    #[option(into, default = 0)]
    axis: AxisList,
}

impl Constraint for MaxNorm {
    fn project(&self, weight: &Tensor) -> Tensor {
        with_norms(weight, &self.axis, |norms| norms.minimum(self.max_value))
    }

    fn check(&self, shape: &Shape) -> Result<()> {
        expect::axes(shape, "axis", &self.axis)?;
        expect::within("max_value", self.max_value, 0.0..)
    }
}

/// Scales each vector to a norm of 1.
#[derive(Clone, Debug, Options)]
pub struct UnitNorm {
    #[option(into, default = 0)]
    axis: AxisList,
}

impl Constraint for UnitNorm {
    fn project(&self, weight: &Tensor) -> Tensor {
        with_norms(weight, &self.axis, Tensor::ones_like)
    }

    fn check(&self, shape: &Shape) -> Result<()> {
        expect::axes(shape, "axis", &self.axis).map(drop)
    }
}

/// Moves the norm of each vector toward the range from `min_value` to `max_value`.
#[derive(Clone, Debug, Options)]
pub struct MinMaxNorm {
    #[argument]
    min_value: f32,
    #[argument]
    max_value: f32,
    /// The share of the way that each update goes.
    #[option(default = 1.0)]
    rate: f32,
    #[option(into, default = 0)]
    axis: AxisList,
}

impl Constraint for MinMaxNorm {
    fn project(&self, weight: &Tensor) -> Tensor {
        with_norms(weight, &self.axis, |norms| {
            norms.clip(self.min_value, self.max_value) * self.rate + norms * (1.0 - self.rate)
        })
    }

    fn check(&self, shape: &Shape) -> Result<()> {
        expect::axes(shape, "axis", &self.axis)?;
        expect::within("min_value", self.min_value, 0.0..)?;
        expect::within("max_value", self.max_value, self.min_value..)?;
        expect::within("rate", self.rate, 0.0..=1.0)
    }
}

fn with_norms(weight: &Tensor, axes: &[isize], wanted: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let norms = weight.square().sum_keep_dims(axes).sqrt();
    weight * (wanted(&norms) / (norms + 1e-7))
}
