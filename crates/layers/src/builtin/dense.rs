use quadrel_core_tensor::{Error, Outputs, Result};

use super::{Activation, expect_floats};
use crate::{Call, Forward, Init, Module, Weight};

/// A fully connected layer: `activation(x @ kernel + bias)`.
///
/// Takes `[batch, ..., features]` and returns `[batch, ..., units]`.
#[derive(Module)]
pub struct Dense {
    units: usize,
    activation: Activation,
    kernel: Weight,
    bias: Option<Weight>,
    kernel_initializer: Init,
    bias_initializer: Init,
}

impl Dense {
    /// A linear layer with a bias and this many outputs.
    pub fn new(units: usize) -> Self {
        Self {
            units,
            activation: Activation::Linear,
            kernel: Weight::default(),
            bias: Some(Weight::default()),
            kernel_initializer: Init::GlorotUniform,
            bias_initializer: Init::Zeros,
        }
    }

    /// The function applied to the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Whether there is a bias.
    pub fn use_bias(self, use_bias: bool) -> Self {
        Self { bias: use_bias.then(|| self.bias.unwrap_or_default()), ..self }
    }

    /// The kernel's first value, by default [`Init::GlorotUniform`].
    pub fn kernel_initializer(self, kernel_initializer: Init) -> Self {
        Self { kernel_initializer, ..self }
    }

    /// The bias's first value, by default zeros.
    pub fn bias_initializer(self, bias_initializer: Init) -> Self {
        Self { bias_initializer, ..self }
    }

    /// Uses this `[features, units]` kernel. A share of another layer's ties the two.
    pub fn kernel(self, kernel: Weight) -> Self {
        Self { kernel, ..self }
    }

    /// Uses this `[units]` bias. A share of another layer's ties the two.
    pub fn bias(self, bias: Weight) -> Self {
        Self { bias: Some(bias), ..self }
    }
}

impl Forward for Dense {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect_floats(x, 2, "batch, ..., features")?;
        if self.units == 0 {
            return Err(Error::argument("units", "at least 1", 0));
        }

        let mut y = x.matmul(&call.weight(&self.kernel, [x.dim(-1), self.units], self.kernel_initializer)?);
        if let Some(bias) = &self.bias {
            y += call.weight(bias, [self.units], self.bias_initializer)?;
        }
        Ok(self.activation.apply(&y).into())
    }
}
