use quadrel_core_tensor::{Outputs, Result};

use super::Activation;
use crate::quantization::Scaling;
use crate::{Call, Forward, Init, Module, Options, Weight, expect};

/// A fully connected layer: `activation(x @ kernel + bias)`.
///
/// Takes `[batch, ..., features]` and returns `[batch, ..., units]`.
#[derive(Module, Options)]
pub struct Dense {
    #[argument]
    units: usize,
    /// The function applied to the result.
    #[option]
    activation: Activation,
    #[option(default = true)]
    use_bias: bool,
    /// It is `[features, units]`.
    #[option(weight)]
    kernel: Weight,
    #[option(weight)]
    bias: Weight,
}

impl Forward for Dense {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, 2.., "batch, ..., features")?;
        expect::positive("units", self.units)?;
        call.keep_mask();

        let (shape, scaling) = ([x.dim(-1), self.units], Scaling::of_outputs(1, 2, [self.units].into()));
        let mut y =
            call.kernel(&self.kernel, shape.into(), (Init::GlorotUniform, None), scaling)?.right_of(x, shape);
        if self.use_bias {
            y += call.weight(&self.bias, [self.units], Init::Zeros)?;
        }
        Ok(self.activation.try_apply(&y)?.into())
    }
}
