//! The rectifiers that have options or weights. Each takes any shape and returns the same.

use quadrel_core_tensor::{Outputs, Result, Shape, Tensor};

use super::Activation;
use super::activation::{capped, elu};
use crate::{AxisList, Call, Forward, Init, Module, Options, Weight, expect};

/// `x` above `threshold`, up to `max_value`, and `negative_slope * (x - threshold)` below.
#[derive(Module, Options)]
pub struct ReLU {
    /// The largest output. By default there is none.
    #[option]
    max_value: Option<f32>,
    #[option(default = 0.0)]
    negative_slope: f32,
    #[option(default = 0.0)]
    threshold: f32,
}

impl Forward for ReLU {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let x = elementwise_input(call)?;
        let Self { max_value, negative_slope, threshold } = *self;
        expect::within("max_value", max_value.unwrap_or(0.0), 0.0..)?;
        expect::within("negative_slope", negative_slope, 0.0..)?;
        expect::within("threshold", threshold, 0.0..)?;

        let y = match (negative_slope, threshold) {
            (0.0, 0.0) => x.relu(),
            (0.0, _) => x.less_equal(threshold).select(0.0, x),
            (_, 0.0) => Activation::LeakyRelu(negative_slope).apply(x),
            _ => x.greater(threshold).select(x, (x - threshold) * negative_slope),
        };
        Ok(max_value.into_iter().fold(y, |y, max| capped(&y, max)).into())
    }
}

/// `x` if it is positive, else `negative_slope * x`.
#[derive(Module, Options)]
pub struct LeakyReLU {
    #[option(default = 0.3)]
    negative_slope: f32,
}

impl Forward for LeakyReLU {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        ReLU::new().negative_slope(self.negative_slope).forward(call)
    }
}

/// `x` if it is positive, else `alpha * x`, with a learned `alpha` for each element of a sample.
#[derive(Module, Options)]
pub struct PReLU {
    /// The axes along which `alpha` does not vary, such as `[1, 2]` for one value for each channel of an image.
    #[option(into, default = [])]
    shared_axes: AxisList,
    #[option(weight)]
    alpha: Weight,
}

impl Forward for PReLU {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let x = elementwise_input(call)?;
        let shared = expect::feature_axes(x, "shared_axes", &self.shared_axes)?;
        let shape: Shape =
            (1..x.rank()).map(|axis| if shared.contains(&axis) { 1 } else { x.dim(axis) }).collect();
        Ok(x.greater(0.0).select(x, x * call.weight(&self.alpha, shape, Init::Zeros)?).into())
    }
}

/// `x` if it is positive, else `alpha * (exp(x) - 1)`.
#[derive(Module, Options)]
pub struct ELU {
    #[option(default = 1.0)]
    alpha: f32,
}

impl Forward for ELU {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        expect::within("alpha", self.alpha, ..)?;
        Ok(elu(elementwise_input(call)?, self.alpha).into())
    }
}

/// The only input of a layer that goes element by element, and so keeps its mask.
pub(super) fn elementwise_input<'a>(call: &Call<'a>) -> Result<&'a Tensor> {
    let [x] = call.inputs()?;
    call.keep_mask();
    expect::floats(x, .., "...").map(|()| x)
}
