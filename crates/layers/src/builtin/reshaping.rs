//! Layers that rearrange each sample.

use quadrel_core_tensor::{Error, Outputs, Result, Shape};

use super::DataFormat;
use crate::{Call, Forward, Module, Options, TargetShape, expect};

/// Joins all axes but the first.
///
/// Takes `[batch, ...]` and returns `[batch, features]`.
#[derive(Module, Options)]
pub struct Flatten {
    /// Channels that come first are moved last before that, so that later weights suit either format.
    #[option]
    data_format: DataFormat,
}

impl Forward for Flatten {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::rank(x, 1.., "batch, ...")?;
        let [_, batch, features] = x.shape().around(0..1);
        Ok(self.data_format.channels_last(x).reshape([batch, features]).into())
    }
}

/// Gives each sample another shape, in which one length may be -1, for the rest.
///
/// Takes `[batch, ...]` and returns `[batch, ...target_shape]`.
#[derive(Module, Options)]
pub struct Reshape {
    #[argument(into)]
    target_shape: TargetShape,
}

impl Reshape {
    /// The target for a sample of this many elements.
    fn resolve(&self, count: usize) -> Option<Shape> {
        let mut shape: Shape = self.target_shape.0.iter().map(|len| len.unsigned_abs()).collect();
        let mut open = self.target_shape.0.iter().enumerate().filter(|(_, len)| **len < 0);
        match (open.next(), open.next()) {
            (None, _) => {}
            (Some((axis, -1)), None) => shape[axis] = count.checked_div(shape.count())?,
            _ => return None,
        }
        (shape.count() == count).then_some(shape)
    }
}

impl Forward for Reshape {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::rank(x, 1.., "batch, ...")?;
        let sample = Shape::from(&x.shape()[1..]);
        let target = self.resolve(sample.count()).ok_or_else(|| {
            let wanted =
                format_args!("one with the {} elements of {sample}, and at most one -1", sample.count());
            Error::argument("target_shape", wanted, format_args!("{:?}", self.target_shape.0))
        })?;
        Ok(x.reshape(&x.shape().splice(1..x.rank(), &target)).into())
    }
}

/// Reorders the axes after the batch axis, which count from 1: `Permute::new([2, 1])` transposes each sample.
#[derive(Module, Options)]
pub struct Permute {
    #[argument(into)]
    dims: Vec<usize>,
}

impl Forward for Permute {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let order = [&[0][..], &self.dims].concat();
        let is_permutation = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
        let wanted = format_args!("each axis of {} but the batch axis, once", x.spec());
        expect::that(is_permutation, "dims", wanted, &self.dims)?;
        Ok(x.transpose(&order[..]).into())
    }
}

/// Repeats each sample `n` times.
///
/// Takes `[batch, features]` and returns `[batch, n, features]`.
#[derive(Module, Options)]
pub struct RepeatVector {
    #[argument]
    n: usize,
}

impl Forward for RepeatVector {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::rank(x, 2..=2, "batch, features")?;
        expect::lengths("n", &[self.n])?;
        Ok(x.expand_dims(1).broadcast_to([x.dim(0), self.n, x.dim(1)]).into())
    }
}
