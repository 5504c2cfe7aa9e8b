//! The built-in layers. Names, defaults and numerics are Keras 3's.

mod activation;
mod batch_normalization;
mod dense;
mod dropout;
mod flatten;
mod lambda;
mod merge;

pub use self::activation::Activation;
pub use self::batch_normalization::BatchNormalization;
pub use self::dense::Dense;
pub use self::dropout::Dropout;
pub use self::flatten::Flatten;
pub use self::lambda::Lambda;
pub use self::merge::{Add, Average, Concatenate, Divide, Dot, Maximum, Minimum, Multiply, Subtract};
