//! Mixed precision, loss scaling and quantization, in models and in their files.

mod policies;
mod quantization;
#[path = "../support/mod.rs"]
mod support;

use quadrel::prelude::*;

fn reloaded(model: &Model) -> Result<Model> {
    let mut bytes = Vec::new();
    model.save_to(&mut bytes, &Registry::default())?;
    Loader::new(model.device()).load_bytes(bytes)
}

/// The largest difference, as a share of the largest value.
fn error(got: &Tensor, want: &Tensor) -> f64 {
    support::values(&((got - want).abs().max(..) / want.abs().max(..)))[0]
}
