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
        Self { function: Arc::new(move |call| Ok(function(call.inputs()?)?.into_iter().collect())) }
    }
}

impl Forward for Lambda {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        (self.function)(call)
    }
}
