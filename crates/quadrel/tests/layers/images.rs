//! Cropping, padding, resizing and augmentation.

use quadrel::prelude::DataFormat::ChannelsFirst;
use quadrel::prelude::Interpolation::{Bicubic, Bilinear, Lanczos3, Lanczos5, Nearest};
use quadrel::prelude::*;

use crate::harness::check;

#[test]
#[rustfmt::skip]
fn cropping_padding_and_upsampling() {
    check([
        case!(Cropping1D::new((2, 0)), [2, 5, 3] => [2, 3, 3]).keras(1.05524),
        case!(Cropping2D::new([(0, 1), (2, 1)]).data_format(ChannelsFirst), [2, 3, 3, 5] => [2, 3, 2, 2]).keras(-4.09913),
        case!(Cropping3D::new([1, 0, 1]), [2, 3, 2, 4, 2] => [2, 1, 2, 2, 2]).keras(6.97374),
        case!(ZeroPadding1D::new((1, 3)), [2, 2, 3] => [2, 6, 3]).keras(3.10639),
        case!(ZeroPadding2D::new(1).data_format(ChannelsFirst), [2, 3, 2, 1] => [2, 3, 4, 3]).keras(-1.80025),
        case!(ZeroPadding3D::new([(1, 0), (0, 1), (2, 0)]), [2, 1, 2, 1, 2] => [2, 2, 3, 3, 2]).keras(0.29261),
        case!(UpSampling1D::new(3), [2, 2, 3] => [2, 6, 3]).keras(3.12413),
        case!(UpSampling2D::new([2, 3]).data_format(ChannelsFirst), [2, 3, 2, 2] => [2, 3, 4, 6]).keras(9.69105),
        case!(UpSampling2D::new([2, 3]).interpolation(Bilinear), [2, 3, 2, 2] => [2, 6, 6, 2]).keras(-0.01280),
        case!(UpSampling3D::new([1, 2, 2]), [2, 2, 1, 2, 2] => [2, 2, 2, 4, 2]).keras(11.37772),
    ]);
}

#[test]
#[rustfmt::skip]
fn resizing() {
    check([
        case!(Resizing::new(3, 7), [2, 5, 4, 2] => [2, 3, 7, 2]).keras(-2.13827),
        case!(Resizing::new(3, 7).interpolation(Nearest).data_format(ChannelsFirst), [2, 2, 5, 4] => [2, 2, 3, 7]).keras(15.37116),
        case!(Resizing::new(3, 2).antialias(true), [2, 7, 5, 2] => [2, 3, 2, 2]).keras(-0.41536),
        case!(Resizing::new(3, 7).interpolation(Bicubic).antialias(true), [2, 5, 4, 2] => [2, 3, 7, 2]).keras(-2.58351),
        case!(Resizing::new(3, 7).interpolation(Lanczos3), [2, 9, 4, 2] => [2, 3, 7, 2]).keras(-11.86503),
        case!(Resizing::new(3, 7).interpolation(Lanczos5).antialias(true), [2, 5, 4, 2] => [2, 3, 7, 2]).keras(-1.20530),
        case!(Resizing::new(2, 3).crop_to_aspect_ratio(true), [2, 7, 5, 2] => [2, 2, 3, 2]).keras(0.05568),
        case!(Resizing::new(3, 5).pad_to_aspect_ratio(true).fill_value(0.5), [2, 5, 3, 2] => [2, 3, 5, 2]).keras(-1.47630),
        case!(Resizing::new(4, 2), [2, 2, 4, 2] => [2, 4, 2, 2]).input(0, |x| (x * 99.0).cast(DType::I32)).keras(-22.71428),
        case!(CenterCrop::new(2, 3), [2, 5, 6, 2] => [2, 2, 3, 2]).keras(4.53899),
        case!(CenterCrop::new(6, 3), [2, 4, 5, 2] => [2, 6, 3, 2]).keras(-8.48618),
    ]);
}

/// A factor with equal ends leaves nothing to chance, so that Keras's figure applies.
#[test]
#[rustfmt::skip]
fn augmentation() {
    check([
        case!(RandomFlip::new(), [4, 3, 2, 2] => [4, 3, 2, 2]).keras(8.20309),
        case!(RandomCrop::new(2, 3), [2, 5, 6, 2] => [2, 2, 3, 2]),
        case!(RandomTranslation::new(0.3, 0.2), [2, 5, 4, 2] => [2, 5, 4, 2]).keras(0.33615),
        case!(RandomTranslation::new((0.3, 0.3), (-0.6, -0.6)), [2, 5, 4, 2] => [2, 5, 4, 2]).keras_in_training(-10.22807),
        case!(RandomTranslation::new((0.4, 0.4), (0.3, 0.3)).fill_mode(FillMode::Wrap).interpolation(Nearest), [2, 5, 4, 2] => [2, 5, 4, 2]).keras_in_training(1.35828),
        case!(RandomRotation::new((0.1, 0.1)).fill_mode(FillMode::Constant).fill_value(0.5), [2, 5, 4, 2] => [2, 5, 4, 2]).keras_in_training(0.13768),
        case!(RandomZoom::new((0.4, 0.4)).fill_mode(FillMode::Nearest).data_format(ChannelsFirst), [2, 2, 5, 4] => [2, 2, 5, 4]).keras_in_training(2.45914),
        case!(RandomZoom::new((-0.3, -0.3)).width_factor((0.7, 0.7)), [2, 5, 4, 2] => [2, 5, 4, 2]).keras_in_training(-5.85979),
    ]);
}
