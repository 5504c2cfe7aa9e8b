//! The built-in layers. Names, defaults and numerics are Keras 3's.

mod activation;
mod attention;
mod batch_normalization;
mod convolution;
mod data_format;
mod dense;
mod dropout;
mod einsum_dense;
mod embedding;
mod identity;
mod lambda;
mod masking;
mod merge;
mod normalization;
mod pooling;
mod preprocessing;
mod rectifiers;
mod recurrent;
mod reshaping;
mod softmax;
mod spatial;

pub use quadrel_core_tensor::{Interpolation, Padding};

pub use self::activation::Activation;
pub use self::attention::*;
pub use self::batch_normalization::*;
pub use self::convolution::*;
pub use self::data_format::DataFormat;
pub use self::dense::Dense;
pub use self::dropout::*;
pub use self::einsum_dense::EinsumDense;
pub use self::embedding::Embedding;
pub use self::identity::*;
pub use self::lambda::Lambda;
pub use self::masking::Masking;
pub use self::merge::*;
pub use self::normalization::*;
pub use self::pooling::*;
pub use self::preprocessing::*;
pub use self::rectifiers::*;
pub use self::recurrent::*;
pub use self::reshaping::*;
pub use self::softmax::Softmax;
pub use self::spatial::*;
