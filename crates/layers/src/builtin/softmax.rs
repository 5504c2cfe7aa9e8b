use quadrel_core_tensor::{DType, Outputs, Result, Tensor};

use crate::masks::covering;
use crate::{AxisList, Call, Forward, Module, Options, expect};

/// Far enough below any logit to weigh nothing, and finite, so that a line that is all masked is not NaN.
const MASKED_LOGIT: f32 = -1e9;

/// Probabilities along `axis`.
///
/// Masked elements get 0. The mask is an optional second input, of bools that broadcast to the first, or else the
/// first input's own, if that varies along `axis`.
#[derive(Module, Options)]
pub struct Softmax {
    /// The axis, or the axes, over which the result sums to 1.
    #[option(into, default = -1)]
    axis: AxisList,
}

impl Forward for Softmax {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, given) = match *call.all_inputs() {
            [x, mask] => (x, Some(mask)),
            _ => (call.inputs::<1>()?[0], None),
        };
        expect::floats(x, 1.., "...")?;
        let axes = expect::axes(x.shape(), "axis", &self.axis)?;
        expect::that(!axes.is_empty(), "axis", "at least one", &axes)?;
        if let Some(mask) = given {
            let fits =
                mask.dtype() == DType::Bool && mask.shape().broadcast(x.shape()).as_ref() == Some(x.shape());
            let wanted = format_args!("bools that broadcast to {}", x.shape());
            expect::that(fits, "mask", wanted, format_args!("{}", mask.spec()))?;
        }
        call.keep_mask();

        let softmax = |x: &Tensor| match axes[..] {
            [axis] => x.softmax(axis),
            _ => (x - x.logsumexp_keep_dims(&axes[..])).exp(),
        };
        let own = || call.mask(x).filter(|mask| axes[0] < mask.rank()).map(|mask| covering(&mask, x.rank()));
        Ok(match given.cloned().or_else(own) {
            Some(mask) => mask.select(softmax(&mask.select(x, MASKED_LOGIT)), 0.0),
            None => softmax(x),
        }
        .into())
    }
}
