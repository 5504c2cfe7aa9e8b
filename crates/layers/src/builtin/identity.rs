//! Layers that return their inputs.

use quadrel_core_tensor::{Outputs, Result};

use crate::regularizers::L1L2;
use crate::{Call, Forward, Module, Options};

/// Returns its inputs, with their masks.
#[derive(Module, Options)]
#[non_exhaustive]
pub struct Identity {}

impl Forward for Identity {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        call.all_inputs().iter().map(|&x| call.set_mask(x, call.mask(x)).map(|()| x.clone())).collect()
    }
}

/// Adds `l1 * sum(|x|) + l2 * sum(x * x)`, divided by the batch size, to the loss.
#[derive(Module, Options)]
pub struct ActivityRegularization {
    #[option(default = 0.0)]
    l1: f32,
    #[option(default = 0.0)]
    l2: f32,
}

impl Forward for ActivityRegularization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        call.all_inputs().iter().try_for_each(|x| call.penalize(x, &L1L2::new(self.l1, self.l2)))?;
        Identity::new().forward(call)
    }
}
