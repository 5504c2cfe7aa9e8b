use quadrel_core_tensor::{Error, Outputs, Result};

use crate::{Call, Forward, Module};

/// Joins all axes but the first.
///
/// Takes `[batch, ...]` and returns `[batch, features]`.
#[derive(Module, Default)]
#[non_exhaustive]
pub struct Flatten {}

impl Flatten {
    /// It has no options.
    pub fn new() -> Self {
        Self {}
    }
}

impl Forward for Flatten {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        if x.rank() == 0 {
            return Err(Error::argument("input", "[batch, ...]", x.spec()));
        }
        let [_, batch, features] = x.shape().around(0..1);
        Ok(x.reshape([batch, features]).into())
    }
}
