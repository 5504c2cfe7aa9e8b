use quadrel_graph::Dims;

use crate::autodiff::sum_to;
use crate::{Axes, Tensor};

/// What [`Tensor::standardize`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Standardized {
    /// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.
    pub values: Tensor,
    /// The mean, with the axes left at length 1.
    pub mean: Tensor,
    /// The mean squared distance from it, likewise.
    pub variance: Tensor,
}

/// Normalization.
impl Tensor {
    /// Gives the elements mean 0 and variance 1 over some axes, then scales by `gamma` and shifts by `beta`, which
    /// broadcast against the tensor. This is batch, layer or group normalization, depending on the axes.
    #[track_caller]
    pub fn standardize(
        &self,
        axes: impl Axes,
        epsilon: f32,
        gamma: Option<&Self>,
        beta: Option<&Self>,
    ) -> Standardized {
        let axes = match self.axes("standardize", axes) {
            Ok(axes) => axes,
            Err(error) => {
                let fault = self.misused(error);
                return Standardized { values: fault.clone(), mean: fault.clone(), variance: fault };
            }
        };
        let mean = self.mean_keep_dims(&axes[..]);
        let variance = (self - &mean).square().mean_keep_dims(&axes[..]);
        let gamma = gamma.cloned().unwrap_or_else(|| Self::ones([], &self.device));
        let spread =
            Spread { x: self.clone(), mean: mean.clone(), inverse: (&variance + epsilon).rsqrt(), axes };
        let scaled = (self - &mean) * &spread.inverse * &gamma;
        // The closed form takes two reductions and one pass, where the chain rule takes twice as many.
        let scaled = scaled.custom_gradient([self, &gamma.clone()], move |dy| spread.gradients(&gamma, dy));
        Standardized { values: beta.into_iter().fold(scaled, |y, beta| y + beta), mean, variance }
    }
}

struct Spread {
    x: Tensor,
    mean: Tensor,
    /// Of the standard deviation.
    inverse: Tensor,
    axes: Dims,
}

impl Spread {
    /// Those of `x` and `gamma`.
    fn gradients(&self, gamma: &Tensor, dy: &Tensor) -> [Tensor; 2] {
        let Self { x, mean, inverse, axes } = self;
        let unit = (x - mean) * inverse;
        let through =
            |dy: &Tensor| dy - dy.mean_keep_dims(&axes[..]) - &unit * (dy * &unit).mean_keep_dims(&axes[..]);
        let varies_along = |&axis: &usize| gamma.shape().iter().rev().nth(x.rank() - 1 - axis) > Some(&1);
        // A gamma that can stay outside the means lets them share their sums with its gradient and beta's.
        let dx = match axes.iter().any(varies_along) {
            true => through(&(dy * gamma)) * inverse,
            false => through(dy) * (inverse * gamma),
        };
        [sum_to(dx, x.shape()), sum_to(dy * &unit, gamma.shape())]
    }
}
