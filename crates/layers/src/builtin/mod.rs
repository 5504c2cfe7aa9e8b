//! The built-in layers. Names, defaults and numerics are Keras 3's.

mod activation;
mod batch_normalization;
mod dense;
mod dropout;
mod flatten;
mod lambda;
mod merge;

use quadrel_core_tensor::{Error, Result, Tensor};

pub use self::activation::Activation;
pub use self::batch_normalization::BatchNormalization;
pub use self::dense::Dense;
pub use self::dropout::Dropout;
pub use self::flatten::Flatten;
pub use self::lambda::Lambda;
pub use self::merge::{Add, Average, Concatenate, Divide, Dot, Maximum, Minimum, Multiply, Subtract};

/// Checks that `x` holds floats and has at least `rank` axes, which `axes` describes.
fn expect_floats(x: &Tensor, rank: usize, axes: &str) -> Result<()> {
    if x.dtype().is_float() && x.rank() >= rank {
        return Ok(());
    }
    Err(Error::argument("input", format_args!("f32[{axes}]"), x.spec()))
}

/// An axis of `x` other than the batch axis. Negative ones count from the end.
fn feature_axis(x: &Tensor, option: &str, axis: isize) -> Result<usize> {
    let resolved = if axis < 0 { x.rank().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
    let wanted = format_args!("an axis of {} other than the batch axis", x.spec());
    resolved.filter(|axis| (1..x.rank()).contains(axis)).ok_or_else(|| Error::argument(option, wanted, axis))
}
