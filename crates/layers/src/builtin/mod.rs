//! The built-in layers. Names, defaults and numerics are Keras 3's.

mod activation;
mod activation_names;
mod applications;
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
mod operation;
mod pooling;
mod preprocessing;
mod rectifiers;
mod recurrent;
mod reshaping;
mod softmax;
mod spatial;

pub use quadrel_core_tensor::{Interpolation, Padding};

pub use self::activation::Activation;
pub use self::applications::*;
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
pub use self::operation::Operation;
pub use self::pooling::*;
pub use self::preprocessing::*;
pub use self::rectifiers::*;
pub use self::recurrent::*;
pub use self::reshaping::*;
pub use self::softmax::Softmax;
pub use self::spatial::*;
use crate::config::Class;
use crate::constraints::{MaxNorm, MinMaxNorm, NonNeg, UnitNorm};
use crate::regularizers::{L1, L1L2, L2, OrthogonalRegularizer};

macro_rules! classes {
    ($($kind:ident $(in $module:literal)?: $($class:ident)*;)*) => {
        /// Every built-in type that files may name.
        pub(crate) fn classes() -> Vec<Class> {
            let mut classes = Vec::new();
            $(
                let moved = |class| Class { $(module: $module,)? ..class };
                classes.extend([$(Class::$kind::<$class>(stringify!($class))),*].map(moved));
            )*
            classes
        }
    };
}

classes! {
    layer:
        Activation ELU LeakyReLU PReLU ReLU Softmax
        Dense EinsumDense Embedding Identity Masking ActivityRegularization
        Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose Conv3DTranspose
        DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D
        MaxPooling1D MaxPooling2D MaxPooling3D AveragePooling1D AveragePooling2D AveragePooling3D
        GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D
        GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D
        AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D
        AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D
        BatchNormalization GroupNormalization LayerNormalization RMSNormalization UnitNormalization
        Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout GaussianNoise
        Flatten Permute RepeatVector Reshape Cropping1D Cropping2D Cropping3D
        UpSampling1D UpSampling2D UpSampling3D ZeroPadding1D ZeroPadding2D ZeroPadding3D
        Add Average Concatenate Dot Maximum Minimum Multiply Subtract
        SimpleRNN LSTM GRU RNN ConvLSTM1D ConvLSTM2D ConvLSTM3D Bidirectional TimeDistributed
        AdditiveAttention Attention MultiHeadAttention
        CenterCrop Normalization Rescaling Resizing RandomCrop RandomFlip RandomRotation RandomTranslation RandomZoom;
    layer in "keras.src.layers.attention.grouped_query_attention": GroupedQueryAttention;
    layer in "keras.src.applications.convnext": LayerScale StochasticDepth;
    layer in "keras.src.applications.inception_resnet_v2": CustomScaleLayer;
    layer in "quadrel": Divide;
    cell: SimpleRNNCell LSTMCell GRUCell StackedRNNCells;
    regularizer: L1 L2 L1L2 OrthogonalRegularizer;
    constraint: MaxNorm MinMaxNorm NonNeg UnitNorm;
}
