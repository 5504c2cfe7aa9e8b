use quadrel_core_tensor::{Error, Outputs, Result, Shape};

use crate::{Call, Forward, Module, Randomness, expect};

/// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
///
/// Takes any shape and returns the same.
#[derive(Module)]
pub struct Dropout {
    rate: f32,
    noise_shape: Option<Vec<Option<usize>>>,
    randomness: Randomness,
}

impl Dropout {
    /// `rate` is at least 0 and less than 1.
    pub fn new(rate: f32) -> Self {
        Self { rate, noise_shape: None, randomness: Randomness::default() }
    }

    /// The shape of the mask, with `None` for an axis as long as the input's. `[None, Some(1), None]` drops the
    /// same features at every step of a sequence.
    pub fn noise_shape(self, shape: impl Into<Vec<Option<usize>>>) -> Self {
        Self { noise_shape: Some(shape.into()), ..self }
    }

    fn mask_shape(&self, input: &Shape) -> Result<Shape> {
        let Some(noise) = &self.noise_shape else { return Ok(input.clone()) };
        let mask: Shape = noise.iter().zip(input.iter()).map(|(len, &own)| len.unwrap_or(own)).collect();
        if noise.len() != input.rank() || mask.broadcast(input).as_ref() != Some(input) {
            return Err(Error::argument(
                "noise_shape",
                format_args!("one that broadcasts to {input}"),
                format_args!("{noise:?}"),
            ));
        }
        Ok(mask)
    }
}

impl Forward for Dropout {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, .., "...")?;
        call.keep_mask();
        if !(0.0..1.0).contains(&self.rate) {
            return Err(Error::argument("rate", "at least 0 and less than 1", self.rate));
        }
        // Seeded even outside training, so that a clone of a built model draws what its source draws.
        let (rng, shape) = (call.rng(&self.randomness)?, self.mask_shape(x.shape())?);
        if !call.training() || self.rate == 0.0 {
            return Ok(x.clone().into());
        }

        let keep = 1.0 - self.rate;
        Ok(rng.bernoulli(shape, keep).select(x / keep, 0.0).into())
    }
}
