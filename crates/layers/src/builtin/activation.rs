use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use quadrel_core_tensor::{DType, Outputs, Result, Tensor};

use super::rectifiers::elementwise_input;
use crate::{Call, Cloner, Forward, Module, Visitor, expect};

pub(super) const SELU_ALPHA: f32 = 1.673_263_2;
pub(super) const SELU_SCALE: f32 = 1.050_701;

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
    /// `x` if it is positive, else `alpha * (exp(x / alpha) - 1)` for this `alpha`. Keras's default is 1.
    Celu(f32),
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
    /// `0.2 * x + 0.5`, limited to between 0 and 1: the hard sigmoid of Keras 2 and TF.js.
    LegacyHardSigmoid,
    /// `(x + 1) / 2`, limited to between 0 and 1.
    SparseSigmoid,
    /// `log(sigmoid(x))`.
    LogSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, limited to between -1 and 1.
    HardTanh,
    /// `x - tanh(x)`.
    TanhShrink,
    /// `x` moved toward 0 by this threshold, but not past it. Keras's default is 0.5.
    SoftShrink(f32),
    /// `x` if `|x|` is above this threshold, else 0. Keras's default is 0.5.
    HardShrink(f32),
    /// `x` if it is above a threshold.
    Threshold {
        /// The greatest `x` that is replaced.
        threshold: f32,
        /// What replaces it.
        default_value: f32,
    },
    /// `log(1 + exp(x))`.
    Softplus,
    /// `(x + sqrt(x * x + b)) / 2` for this `b`. Keras's default is 4.
    Squareplus(f32),
    /// 0 up to -1, `x` from 1, and `(x + 1)^2 / 4` between.
    SparsePlus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `exp(x)`.
    Exponential,
    /// Probabilities along the last axis.
    Softmax,
    /// Their logarithms.
    LogSoftmax,
    /// The probabilities along the last axis that are nearest to `x`. Many are exactly 0.
    Sparsemax,
    /// The first half of the last axis, times the sigmoid of the second.
    Glu,
}

impl Activation {
    /// Applies the function.
    #[track_caller]
    pub fn apply(self, x: &Tensor) -> Tensor {
        match self {
            Self::Linear => x.clone(),
            Self::Relu => x.relu(),
            Self::Relu6 => capped(&x.relu(), 6.0),
            Self::LeakyRelu(slope) => x.greater_equal(0.0).select(x, x * slope),
            Self::Elu => elu(x, 1.0),
            Self::Selu => elu(x, SELU_ALPHA) * SELU_SCALE,
            Self::Celu(alpha) => {
                x.greater(0.0).select(x, (x.greater(0.0).select(0.0, x) / alpha).expm1() * alpha)
            }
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
            Self::LegacyHardSigmoid => capped(&(x * 0.2 + 0.5).relu(), 1.0),
            Self::SparseSigmoid => capped(&(x * 0.5 + 0.5).relu(), 1.0),
            Self::LogSigmoid => -(-x).softplus(),
            Self::Tanh => x.tanh(),
            Self::HardTanh => x.clip(-1.0, 1.0),
            Self::TanhShrink => x - x.tanh(),
            Self::SoftShrink(threshold) => x - x.clip(-threshold, threshold),
            Self::HardShrink(threshold) => x.abs().less_equal(threshold).select(0.0, x),
            Self::Threshold { threshold, default_value } => x.less_equal(threshold).select(default_value, x),
            Self::Squareplus(b) => ((x.square() + b).sqrt() + x) * 0.5,
            Self::SparsePlus => x.greater_equal(1.0).select(x, (x + 1.0).relu().square() * 0.25),
            Self::Softplus => x.softplus(),
            Self::Softsign => x / (x.abs() + 1.0),
            Self::Exponential => x.exp(),
            Self::Softmax => x.softmax(-1),
            Self::LogSoftmax => x.log_softmax(-1),
            Self::Sparsemax => {
                // The threshold is the largest of those that would make the k greatest elements sum to 1.
                let ks = Tensor::arange(x.dim(-1), x.device()).cast(DType::F32) + 1.0;
                (x - ((x.top_k(x.dim(-1)).0.cumsum(-1) - 1.0) / ks).max_keep_dims(-1)).relu()
            }
            Self::Glu => {
                let halves = x.split([x.dim(-1) / 2; 2], -1);
                halves[1].sigmoid() * &halves[0]
            }
        }
    }

    /// [`apply`](Self::apply) for a layer, which must check its options.
    pub(crate) fn try_apply(self, x: &Tensor) -> Result<Tensor> {
        let (holds, wanted) = match self {
            Self::LeakyRelu(slope) => (slope.is_finite(), "a finite slope"),
            Self::Celu(alpha) => (alpha.is_normal(), "a finite alpha that is not 0"),
            Self::SoftShrink(value) | Self::HardShrink(value) | Self::Squareplus(value) => {
                (value.is_finite() && value >= 0.0, "a finite parameter of at least 0")
            }
            Self::Threshold { threshold, default_value } => {
                ((threshold + default_value).is_finite(), "finite parameters")
            }
            Self::Glu => {
                (x.shape().last().is_some_and(|len| len.is_multiple_of(2)), "a last axis of even length")
            }
            _ => return Ok(self.apply(x)),
        };
        expect::that(holds, "activation", wanted, format_args!("{self:?} on {}", x.shape()))
            .map(|()| self.apply(x))
    }

    /// False for those that work along the last axis.
    pub(crate) fn is_elementwise(self) -> bool {
        !matches!(self, Self::Softmax | Self::LogSoftmax | Self::Sparsemax | Self::Glu)
    }
}

pub(super) fn elu(x: &Tensor, alpha: f32) -> Tensor {
    // The unused branch must not overflow, or its infinite slope would turn the gradient into NaN.
    x.greater(0.0).select(x, x.greater(0.0).select(0.0, x).expm1() * alpha)
}

/// `min(x, max)`, with no slope at `max`.
pub(super) fn capped(x: &Tensor, max: f32) -> Tensor {
    x.greater_equal(max).select(max, x)
}

impl Forward for Activation {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        Ok(self.try_apply(elementwise_input(call)?)?.into())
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
