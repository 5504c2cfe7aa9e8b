//! Layers that make one tensor of several.

use quadrel_core_tensor::{Error, Outputs, Result, Shape, Tensor};

use crate::expect::feature_axis;
use crate::{Call, Forward, Module};

macro_rules! elementwise {
    ($($(#[$doc:meta])* $name:ident: |$call:ident| $merged:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// Inputs broadcast. One of lower rank first gains axes after its batch axis, so `[batch, features]`
        /// applies to every step of `[batch, steps, features]`.
        #[derive(Module, Default)]
        #[non_exhaustive]
        pub struct $name {}

        impl $name {
            /// It has no options.
            pub fn new() -> Self {
                Self {}
            }
        }

        impl Forward for $name {
            fn forward(&self, $call: &mut Call<'_>) -> Result<Outputs> {
                Ok($merged.into())
            }
        }
    )*};
}

elementwise! {
    /// The sum of its inputs.
    Add: |call| fold(call.all_inputs(), |a, b| a + b)?;
    /// The first of two inputs minus the second.
    Subtract: |call| fold(&call.inputs::<2>()?, |a, b| a - b)?;
    /// The product of its inputs.
    Multiply: |call| fold(call.all_inputs(), |a, b| a * b)?;
    /// The first of two inputs divided by the second.
    Divide: |call| fold(&call.inputs::<2>()?, |a, b| a / b)?;
    /// The mean of its inputs.
    Average: |call| fold(call.all_inputs(), |a, b| a + b)? / call.all_inputs().len() as f32;
    /// The largest of its inputs.
    Maximum: |call| fold(call.all_inputs(), |a, b| a.maximum(b))?;
    /// The smallest of its inputs.
    Minimum: |call| fold(call.all_inputs(), |a, b| a.minimum(b))?;
}

fn fold(inputs: &[&Tensor], combine: fn(Tensor, Tensor) -> Tensor) -> Result<Tensor> {
    expect_one_batch(inputs)?;
    let rank = inputs.iter().map(|x| x.rank()).max().unwrap_or(0);
    let aligned = |x: &Tensor| x.reshape(&x.shape().splice(1..1, &vec![1; rank - x.rank()]));
    Ok(inputs[1..].iter().fold(aligned(inputs[0]), |merged, x| combine(merged, aligned(x))))
}

fn expect_one_batch(inputs: &[&Tensor]) -> Result<()> {
    if inputs.iter().all(|x| x.rank() > 0 && x.shape().first() == inputs[0].shape().first()) {
        return Ok(());
    }
    let shapes: Vec<_> = inputs.iter().map(|x| x.shape()).collect();
    Err(Error::argument("inputs", "batch axes of one length", format_args!("{shapes:?}")))
}

/// Joins its inputs along an axis. They must match on the others.
#[derive(Module)]
pub struct Concatenate {
    axis: isize,
}

impl Default for Concatenate {
    fn default() -> Self {
        Self::new()
    }
}

impl Concatenate {
    /// Along the last axis.
    pub fn new() -> Self {
        Self { axis: -1 }
    }

    /// Along this axis instead, which cannot be the batch axis.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis }
    }
}

impl Forward for Concatenate {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let inputs = call.all_inputs();
        Ok(Tensor::concat(inputs.iter().copied(), feature_axis(inputs[0], "axis", self.axis)?)?.into())
    }
}

/// The dot product of two inputs, sample by sample.
///
/// Returns the batch axis, then the other axes of each input; for two `[batch, features]`, that is `[batch, 1]`.
#[derive(Module)]
pub struct Dot {
    axes: [isize; 2],
    normalize: bool,
}

impl Dot {
    /// Along one axis of each input.
    pub fn new(axes: [isize; 2]) -> Self {
        Self { axes, normalize: false }
    }

    /// Whether to scale both to unit length first, which gives the cosine of their angle.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// An input as `[batch, rest, axis]`, and the axes that make up the rest.
    fn as_rows(&self, x: &Tensor, axis: isize) -> Result<(Tensor, Shape)> {
        let axis = feature_axis(x, "axes", axis)?;
        let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let rest: Shape = order[1..order.len() - 1].iter().map(|&other| x.dim(other)).collect();
        let rows = x.transpose(&order[..]).reshape([x.dim(0), rest.count(), x.dim(axis)]);
        let unit = |rows: Tensor| rows.square().sum_keep_dims(-1).maximum(1e-14).rsqrt() * rows;
        Ok((if self.normalize { unit(rows) } else { rows }, rest))
    }
}

impl Forward for Dot {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [a, b] = call.inputs()?;
        expect_one_batch(&[a, b])?;
        let ((rows_a, rest_a), (rows_b, rest_b)) =
            (self.as_rows(a, self.axes[0])?, self.as_rows(b, self.axes[1])?);
        if rows_a.dim(-1) != rows_b.dim(-1) {
            let got = format_args!("{:?} of {} and {}", self.axes, a.shape(), b.shape());
            return Err(Error::argument("axes", "two of equal length", got));
        }
        let rest = [&rest_a[..], &rest_b].concat();
        let shape = [&[a.dim(0)][..], if rest.is_empty() { &[1] } else { &rest[..] }].concat();
        Ok(rows_a.matmul_transposed(&rows_b, false, true).reshape(shape).into())
    }
}
