use std::sync::Arc;

use quadrel_core_tensor::{Outputs, Result, Tensor};

use crate::{Call, Forward, Module};

type Function = dyn Fn(&Call<'_>) -> Result<Outputs> + Send + Sync;

/// Any tensor code as a layer. It has no weights: whatever the closure captures is neither trained nor cloned.
#[derive(Module)]
pub struct Lambda {
    #[module(plain)]
    function: Arc<Function>,
}

impl Lambda {
    /// A function of one tensor.
    pub fn new(function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        Self::of(move |[x]| Ok([function(x)]))
    }

    /// A function from several tensors to several: `Lambda::of(|[a, b]| Ok([(a - b).abs()]))`.
    pub fn of<const INPUTS: usize, const OUTPUTS: usize>(
        function: impl Fn([&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]> + Send + Sync + 'static,
    ) -> Self {
        Self::of_call(move |call| Ok(function(call.inputs()?)?.into_iter().collect()))
    }

    /// A function of the whole call, which can read masks and the training flag, and add losses.
    pub fn of_call(function: impl Fn(&Call<'_>) -> Result<Outputs> + Send + Sync + 'static) -> Self {
        Self { function: Arc::new(function) }
    }

    /// Passes the first input's mask on. By default the outputs have none.
    pub fn keep_mask(self) -> Self {
        self.mask(|_, mask| mask)
    }

    /// Computes the outputs' mask from the first input and its mask.
    pub fn mask(
        self,
        mask: impl Fn(&Tensor, Option<Tensor>) -> Option<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self::of_call(move |call| {
            let x = call.all_inputs()[0];
            let (mask, outputs) = (mask(x, call.mask(x)), (self.function)(call)?);
            outputs.iter().try_for_each(|output| call.set_mask(output, mask.clone())).map(|()| outputs)
        })
    }
}

impl Forward for Lambda {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        (self.function)(call)
    }
}
