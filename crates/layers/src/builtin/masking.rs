use quadrel_core_tensor::{Outputs, Result};

use crate::{Call, Forward, Module, Options, expect};

/// Masks and zeroes the steps whose features all equal `mask_value`.
///
/// Takes `[batch, ..., features]` and returns the same shape.
#[derive(Module, Options)]
pub struct Masking {
    /// The value that marks padding. It may be NaN.
    #[option(default = 0.0)]
    mask_value: f32,
}

impl Forward for Masking {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, 2.., "batch, ..., features")?;

        let differs = if self.mask_value.is_nan() { !x.is_nan() } else { x.not_equal(self.mask_value) };
        let mask = differs.stop_gradient().any(-1);
        let y = mask.expand_dims(-1).select(x, 0.0);
        call.set_mask(&y, mask)?;
        Ok(y.into())
    }
}
