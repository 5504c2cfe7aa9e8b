use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use quadrel_core_tensor::{Outputs, Result, Tensor};

use crate::{Call, Cloner, Forward, Module, Visitor, expect};

const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_SCALE: f32 = 1.050_701;

/// An activation function, for a layer's `activation` option or as a layer of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Linear,
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, 0), 6)`.
    Relu6,
    /// `x` if it is positive, else `x` times this slope. Keras's default is 0.2.
    LeakyRelu(f32),
    /// `x` if it is positive, else `exp(x) - 1`.
    Elu,
    /// `Elu`, scaled so that it keeps the mean at 0 and the variance at 1.
    Selu,
    /// `x` times the normal distribution function.
    Gelu,
    /// The approximation of `Gelu` by `tanh`.
    GeluTanh,
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// `x * hard_sigmoid(x)`.
    HardSilu,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x / 6 + 0.5`, limited to between 0 and 1.
    HardSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `exp(x)`.
    Exponential,
    /// Probabilities along the last axis.
    Softmax,
    /// Their logarithms.
    LogSoftmax,
}

impl Activation {
    /// Applies the function.
    #[track_caller]
    pub fn apply(self, x: &Tensor) -> Tensor {
        // The unused branch must not overflow, or its infinite slope would turn the gradient into NaN.
        let elu = |alpha: f32| x.greater(0.0).select(x, x.greater(0.0).select(0.0, x).expm1() * alpha);
        match self {
            Self::Linear => x.clone(),
            Self::Relu => x.relu(),
            Self::Relu6 => x.greater_equal(6.0).select(6.0, x.relu()),
            Self::LeakyRelu(slope) => x.greater_equal(0.0).select(x, x * slope),
            Self::Elu => elu(1.0),
            Self::Selu => elu(SELU_ALPHA) * SELU_SCALE,
            Self::Gelu => ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5 * x,
            Self::GeluTanh => {
                (((x.square() * 0.044715 + 1.0) * x * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).tanh() + 1.0)
                    * 0.5
                    * x
            }
            Self::Silu => x.sigmoid() * x,
            Self::HardSilu => Self::HardSigmoid.apply(x) * x,
            Self::Mish => x.softplus().tanh() * x,
            Self::Sigmoid => x.sigmoid(),
            Self::HardSigmoid => Self::Relu6.apply(&(x + 3.0)) / 6.0,
            Self::Tanh => x.tanh(),
            Self::Softplus => x.softplus(),
            Self::Softsign => x / (x.abs() + 1.0),
            Self::Exponential => x.exp(),
            Self::Softmax => x.softmax(-1),
            Self::LogSoftmax => x.log_softmax(-1),
        }
    }
}

impl Forward for Activation {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, .., "...")?;
        call.keep_mask();
        Ok(self.apply(x).into())
    }
}

impl Module for Activation {
    fn class_name(&self) -> &'static str {
        "Activation"
    }

    fn visit(&self, _: &mut Visitor<'_>) {}

    fn clone_with(&self, _: &mut Cloner) -> Box<dyn Module> {
        Box::new(*self)
    }
}
