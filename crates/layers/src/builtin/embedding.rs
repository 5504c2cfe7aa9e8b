use quadrel_core_tensor::{DType, Outputs, Result};

use crate::quantization::Scaling;
use crate::{Call, Forward, Init, Module, Options, Weight, expect};

/// A learned vector for each index from 0 up to `input_dim`. Any other index is an error.
///
/// Takes `[batch, ...]` and returns `[batch, ..., output_dim]`. Floats are converted to integers.
#[derive(Module, Options)]
pub struct Embedding {
    #[argument]
    input_dim: usize,
    #[argument]
    output_dim: usize,
    /// Whether index 0 is padding, which later layers should ignore.
    #[option]
    mask_zero: bool,
    /// It is `[input_dim, output_dim]`.
    #[option(weight)]
    embeddings: Weight,
}

impl Forward for Embedding {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::rank(x, 1.., "batch, ...")?;
        expect::lengths("input_dim", &[self.input_dim])?;
        expect::positive("output_dim", self.output_dim)?;

        let init = Init::RandomUniform { min: -0.05, max: 0.05 };
        let indices = x.cast(DType::I32);
        let scaling = Scaling { shared: vec![1], own: vec![0], shape: [self.input_dim].into() };
        let y = call
            .kernel(&self.embeddings, [self.input_dim, self.output_dim].into(), (init, None), scaling)?
            .rows(&indices);
        call.set_mask(&y, self.mask_zero.then(|| indices.not_equal(0)))?;
        Ok(y.into())
    }
}
