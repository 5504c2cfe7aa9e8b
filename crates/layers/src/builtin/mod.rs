//! The built-in layers. Names, defaults and numerics are Keras 3's.

mod activation;
mod dense;
mod dropout;
mod flatten;

use quadrel_core_tensor::{Error, Result, Tensor};

pub use self::activation::Activation;
pub use self::dense::Dense;
pub use self::dropout::Dropout;
pub use self::flatten::Flatten;

/// Checks that `x` holds floats and has at least `rank` axes, which `axes` describes.
fn expect_floats(x: &Tensor, rank: usize, axes: &str) -> Result<()> {
    if x.dtype().is_float() && x.rank() >= rank {
        return Ok(());
    }
    Err(Error::argument("input", format_args!("f32[{axes}]"), x.spec()))
}
