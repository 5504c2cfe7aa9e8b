//! Convolution and pooling.

use quadrel::prelude::DataFormat::ChannelsFirst;
use quadrel::prelude::Padding::{Causal, Same};
use quadrel::prelude::*;

use crate::harness::check;

#[test]
#[rustfmt::skip]
fn convolutions() {
    check([
        case!(Conv1D::new(3, 3).padding(Causal).dilation_rate(2).activation(Tanh), [2, 6, 2] => [2, 6, 3]).keras(-0.95219),
        case!(Conv1D::new(3, 2).padding(Causal).strides(2), [2, 7, 2] => [2, 4, 3]).keras(-3.50867),
        case!(Conv1D::new(6, 4).padding(Same).strides(3).groups(3), [2, 7, 3] => [2, 3, 6]).keras(4.01507),
        case!(Conv2D::new(5, 3).activation(Relu), [2, 5, 4, 3] => [2, 3, 2, 5]).keras(8.14297),
        case!(Conv2D::new(4, [2, 3]).padding(Same).strides([2, 1]).groups(2).use_bias(false), [2, 5, 4, 4] => [2, 3, 4, 4]).keras(5.76330),
        case!(Conv2D::new(2, 2).dilation_rate([2, 1]).data_format(ChannelsFirst).activation(Softmax), [2, 3, 5, 4] => [2, 2, 3, 3]).keras(-0.65541),
        case!(Conv3D::new(3, [2, 3, 1]).padding(Same).strides([2, 2, 1]), [2, 3, 4, 2, 2] => [2, 2, 2, 2, 3]).keras(11.10257),
        case!(DepthwiseConv1D::new(3).depth_multiplier(2).strides(2).padding(Same), [2, 6, 3] => [2, 3, 6]).keras(0.97030),
        case!(DepthwiseConv2D::new([2, 3]).data_format(ChannelsFirst).activation(Relu), [2, 3, 4, 5] => [2, 3, 3, 3]).keras(-9.40325),
        case!(SeparableConv1D::new(3, 2).dilation_rate(3), [2, 6, 2] => [2, 3, 3]).keras(-1.10286),
        case!(SeparableConv2D::new(5, [3, 2]).depth_multiplier(2).strides(2).padding(Same), [2, 5, 4, 3] => [2, 3, 2, 5]).keras(-6.03626),
    ]);
}

#[test]
#[rustfmt::skip]
fn transposed_convolutions() {
    check([
        case!(Conv1DTranspose::new(2, 2).strides(3), [2, 4, 3] => [2, 12, 2]).keras(-6.07993),
        case!(Conv1DTranspose::new(2, 3).dilation_rate(2).padding(Same), [2, 4, 3] => [2, 4, 2]).keras(6.51733),
        case!(Conv1DTranspose::new(2, 4).strides(3).output_padding(2), [2, 4, 3] => [2, 15, 2]).keras(-9.78514),
        case!(Conv2DTranspose::new(2, [3, 4]).strides(2).padding(Same).activation(Relu), [2, 3, 2, 3] => [2, 6, 4, 2]).keras(-7.19508),
        case!(Conv2DTranspose::new(2, [3, 2]).strides(2).padding(Same).output_padding(1).data_format(ChannelsFirst), [2, 3, 3, 2] => [2, 2, 6, 3]).keras(3.28641),
        case!(Conv3DTranspose::new(2, [3, 2, 3]).strides([2, 1, 2]).padding(Same), [2, 2, 2, 2, 3] => [2, 4, 2, 4, 2]).keras(-4.78402),
    ]);
}

#[test]
#[rustfmt::skip]
fn pooling() {
    check([
        case!(MaxPooling1D::new(3).strides(2).padding(Same), [2, 6, 3] => [2, 3, 3]).keras(-2.47105),
        case!(MaxPooling2D::new(2).data_format(ChannelsFirst), [2, 3, 5, 4] => [2, 3, 2, 2]).keras(-0.85643),
        case!(MaxPooling3D::new(2).padding(Same), [2, 3, 2, 3, 2] => [2, 2, 1, 2, 2]).keras(-1.10048),
        case!(AveragePooling1D::new(4).strides(3).padding(Same), [2, 7, 3] => [2, 3, 3]).keras(-2.38613),
        case!(AveragePooling2D::new([2, 3]).strides([2, 1]), [2, 5, 4, 3] => [2, 2, 2, 3]).keras(-0.67696),
        case!(AveragePooling3D::new([2, 3, 1]).strides([1, 2, 2]), [2, 3, 5, 3, 2] => [2, 2, 2, 2, 2]).keras(3.04873),
        case!(GlobalMaxPooling1D::new(), [2, 3, 4] => [2, 4]).masked([0]).reads_masked().keras(2.00733),
        case!(GlobalMaxPooling2D::new().keepdims(true), [2, 3, 2, 4] => [2, 1, 1, 4]).keras(3.90617),
        case!(GlobalMaxPooling3D::new().data_format(ChannelsFirst), [2, 3, 2, 2, 2] => [2, 3]).keras(3.32932),
        case!(GlobalAveragePooling1D::new(), [2, 4, 3] => [2, 3]).masked([0]).keras(-1.49102),
        case!(GlobalAveragePooling2D::new().keepdims(true).data_format(ChannelsFirst), [2, 3, 2, 4] => [2, 3, 1, 1]).keras(-0.78606),
        case!(GlobalAveragePooling3D::new(), [2, 3, 2, 2, 2] => [2, 2]).keras(0.29309),
        case!(AdaptiveMaxPooling1D::new(5), [2, 3, 2] => [2, 5, 2]).keras(-0.62248),
        case!(AdaptiveMaxPooling2D::new([2, 3]), [2, 5, 8, 2] => [2, 2, 3, 2]).keras(2.76192),
        case!(AdaptiveMaxPooling3D::new([1, 2, 1]), [2, 2, 4, 3, 2] => [2, 1, 2, 1, 2]).keras(4.52582),
        case!(AdaptiveAveragePooling1D::new(3), [2, 6, 2] => [2, 3, 2]).keras(1.00039),
        case!(AdaptiveAveragePooling2D::new([3, 4]).data_format(ChannelsFirst), [2, 2, 8, 6] => [2, 2, 3, 4]).keras(-2.87179),
        case!(AdaptiveAveragePooling3D::new(2), [2, 3, 2, 5, 2] => [2, 2, 2, 2, 2]).keras(-1.03083),
    ]);
}
