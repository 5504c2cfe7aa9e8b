//! The layers that `keras.applications` defines for its own models.

use quadrel_core_tensor::{Outputs, Result};

use super::dropout::{dropout, generator};
use super::rectifiers::elementwise_input;
use crate::{Call, Forward, Init, Module, Options, Randomness, Weight, expect};

/// Multiplies each of `projection_dim` channels by a learned number, which starts as `init_values`.
#[derive(Module, Options)]
pub struct LayerScale {
    #[argument]
    init_values: f32,
    #[argument]
    projection_dim: usize,
    gamma: Weight,
}

impl Forward for LayerScale {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        Ok((x * call.weight(&self.gamma, [self.projection_dim], Init::Constant(self.init_values))?).into())
    }
}

/// [`Dropout`](super::Dropout) of whole samples, for the branch of a residual block.
#[derive(Module, Options)]
pub struct StochasticDepth {
    #[argument]
    drop_path_rate: f32,
    randomness: Randomness,
}

impl Forward for StochasticDepth {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, rate) = (elementwise_input(call)?, self.drop_path_rate);
        expect::within("drop_path_rate", rate, 0.0..1.0)?;
        let samples = (0..x.rank()).map(|axis| if axis == 0 { x.dim(0) } else { 1 }).collect();
        Ok(generator(call, &self.randomness, rate)?
            .map_or_else(|| x.clone(), |rng| dropout(x, rate, samples, rng))
            .into())
    }
}

/// The first of two inputs plus `scale` times the second.
#[derive(Module, Options)]
pub struct CustomScaleLayer {
    #[argument]
    scale: f32,
}

impl Forward for CustomScaleLayer {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x, branch] = call.inputs()?;
        Ok((x + branch * self.scale).into())
    }
}
