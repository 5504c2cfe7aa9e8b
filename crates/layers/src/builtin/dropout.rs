//! Layers that add noise in training. Each returns the shape that it takes.

use quadrel_core_tensor::{Outputs, Result, Rng, Shape, Tensor};

use super::DataFormat;
use super::activation::{SELU_ALPHA, SELU_SCALE};
use super::data_format::{ranked, ranks};
use super::rectifiers::elementwise_input;
use crate::{Call, Forward, Module, Options, PartialShape, Randomness, expect};

/// Zeroes each element with probability `rate`, which is less than 1, and scales the rest to keep the mean.
#[derive(Module, Options)]
pub struct Dropout {
    #[argument]
    rate: f32,
    /// The shape of the draws, with `None` for an axis as long as the input's. `[None, Some(1), None]` drops the
    /// same features at every step of a sequence.
    #[option(into)]
    noise_shape: Option<PartialShape>,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for Dropout {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let x = elementwise_input(call)?;
        let shape = noise_shape(self.noise_shape.as_ref(), x.shape())?;
        let rng = generator(call, &self.randomness, rate(self.rate)?)?;
        Ok(rng.map_or_else(|| x.clone(), |rng| dropout(x, self.rate, shape, rng)).into())
    }
}

/// [`Dropout`] of whole channels of `[batch, ...spatial, channels]`.
#[derive(Module, Options)]
#[module(class = ranked!("SpatialDropout"))]
pub struct SpatialDropout<const N: usize> {
    #[argument]
    rate: f32,
    #[option(rare)]
    data_format: DataFormat,
    #[option(seed)]
    randomness: Randomness,
}
ranks!(SpatialDropout: SpatialDropout1D, SpatialDropout2D, SpatialDropout3D);

impl<const N: usize> Forward for SpatialDropout<N> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let rng = generator(call, &self.randomness, rate(self.rate)?)?;
        let y = self.data_format.apply(elementwise_input(call)?, N, |x| {
            let channels = x.shape().splice(1..N + 1, &[1; N]);
            Ok(rng.map_or_else(|| x.clone(), |rng| dropout(x, self.rate, channels, rng)))
        })?;
        Ok(y.into())
    }
}

/// The [`Dropout`] for [`Selu`](super::Activation::Selu) networks, which keeps the mean at 0 and the variance at 1.
#[derive(Module, Options)]
pub struct AlphaDropout {
    #[argument]
    rate: f32,
    /// The shape of the draws, as for [`Dropout::noise_shape`].
    #[option(into)]
    noise_shape: Option<PartialShape>,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for AlphaDropout {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let x = elementwise_input(call)?;
        let shape = noise_shape(self.noise_shape.as_ref(), x.shape())?;
        let Some(rng) = generator(call, &self.randomness, rate(self.rate)?)? else {
            return Ok(x.clone().into());
        };

        let (keep, saturated) = (1.0 - self.rate, -SELU_ALPHA * SELU_SCALE);
        let (mean, variance) = (self.rate * saturated, keep * (1.0 + self.rate * saturated * saturated));
        Ok(((rng.bernoulli(shape, keep).select(x, saturated) - mean) / variance.sqrt()).into())
    }
}

/// Multiplies by normal noise with mean 1 and the variance of a [`Dropout`] of this `rate`.
#[derive(Module, Options)]
pub struct GaussianDropout {
    #[argument]
    rate: f32,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for GaussianDropout {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, rng) = (elementwise_input(call)?, generator(call, &self.randomness, rate(self.rate)?)?);
        let stddev = (self.rate / (1.0 - self.rate)).sqrt();
        Ok(rng.map_or_else(|| x.clone(), |rng| (rng.normal(x.shape()) * stddev + 1.0) * x).into())
    }
}

/// Adds normal noise with mean 0.
#[derive(Module, Options)]
pub struct GaussianNoise {
    #[argument]
    stddev: f32,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for GaussianNoise {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        expect::within("stddev", self.stddev, 0.0..)?;
        let (x, rng) = (elementwise_input(call)?, generator(call, &self.randomness, self.stddev)?);
        Ok(rng.map_or_else(|| x.clone(), |rng| rng.normal(x.shape()) * self.stddev + x).into())
    }
}

fn rate(rate: f32) -> Result<f32> {
    expect::within("rate", rate, 0.0..1.0).map(|()| rate)
}

/// The generator, if this call has noise to draw.
pub(super) fn generator<'r>(
    call: &Call<'_>,
    randomness: &'r Randomness,
    strength: f32,
) -> Result<Option<&'r Rng>> {
    Ok(call.training_rng(randomness)?.filter(|_| strength > 0.0))
}

pub(super) fn dropout(x: &Tensor, rate: f32, shape: Shape, rng: &Rng) -> Tensor {
    rng.bernoulli(shape, 1.0 - rate).select(x / (1.0 - rate), 0.0)
}

fn noise_shape(noise: Option<&PartialShape>, input: &Shape) -> Result<Shape> {
    let Some(noise) = noise else { return Ok(input.clone()) };
    let shape: Shape = noise.iter().zip(input).map(|(len, &own)| len.unwrap_or(own)).collect();
    let fits = noise.len() == input.rank() && shape.broadcast(input).as_ref() == Some(input);
    expect::that(fits, "noise_shape", format_args!("one that broadcasts to {input}"), &noise[..])
        .map(|()| shape)
}
