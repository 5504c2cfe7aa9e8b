//! Dense layers, embeddings, merges, reshaping and noise.

use quadrel::prelude::*;

use crate::harness::check;

fn indices(x: &Tensor) -> Tensor {
    (x + 2.0).cast(DType::I32)
}

#[test]
#[rustfmt::skip]
fn dense_layers() {
    check([
        case!(Dense::new(3), [2, 4] => [2, 3]).gives_mask().keras(-2.09164),
        case!(Dense::new(5).activation(Tanh).use_bias(false), [2, 3, 4] => [2, 3, 5]).masked([0]).gives_mask().keras(1.94030),
        case!(EinsumDense::new("ab,bc->ac", 3), [2, 4] => [2, 3]).keras(-2.28490),
        case!(EinsumDense::new("abc,cde->abde", [None, Some(2), Some(3)]).bias_axes("de").activation(Tanh), [2, 3, 4] => [2, 3, 2, 3]).keras(-1.73073),
        case!(EinsumDense::new("abc,bcd->adb", [2, 3]).bias_axes("d"), [2, 3, 4] => [2, 2, 3]).keras(-0.40476),
        case!(EinsumDense::new("...x,xy->...y", 3).bias_axes("y"), [2, 3, 2, 4] => [2, 3, 2, 3]).keras(8.34449),
        case!(EinsumDense::new("ab...,bc->ac...", 5).bias_axes("c"), [2, 3, 4] => [2, 5, 4]).keras(-3.71158),
        case!(Embedding::new(4, 3), [2, 5] => [2, 5, 3]).input(0, indices).keras(-2.30590),
        case!(Embedding::new(4, 3).mask_zero(true), [2, 5] => [2, 5, 3]).input(0, indices).gives_mask().keras(-5.81969),
    ]);
}

#[test]
#[rustfmt::skip]
fn penalties() {
    check([
        case!(Dense::new(3).kernel_regularizer(L1L2::new(0.1, 0.2)).bias_regularizer(L1::new(0.3)), [2, 4] => [2, 3]).gives_mask().keras(-0.49059),
        case!(Dense::new(3).kernel_regularizer(OrthogonalRegularizer::new(0.5)), [2, 4] => [2, 3]).gives_mask().keras(-1.82021),
        case!(Dense::new(3).kernel_regularizer(OrthogonalRegularizer::new(0.5).mode(Orthogonality::Columns)), [2, 4] => [2, 3]).gives_mask().keras(-1.90882),
        case!(Dense::new(3).activity_regularizer(L2::new(0.2)), [2, 4] => [2, 3]).gives_mask().keras(-1.72383),
        case!(ActivityRegularization::new().l1(0.1).l2(0.3), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(6.59180),
    ]);
}

#[test]
#[rustfmt::skip]
fn merges() {
    check([
        case!(Add::new(), [2, 3, 4], [2, 4] => [2, 3, 4]).gives_mask().keras(-0.42098),
        case!(Add::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([0, 1]).gives_mask().reads_masked().keras(-3.19749),
        case!(Subtract::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([0]).reads_masked().keras(5.25944),
        case!(Divide::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).input(1, Tensor::exp).gives_mask().keras(5.84486),
        case!(Average::new(), [2, 3, 4], [2, 3, 1], [2, 3, 4] => [2, 3, 4]).gives_mask().keras(-0.34913),
        case!(Multiply::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([0, 1]).gives_mask().keras(-3.17392),
        case!(Multiply::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([1]).keras(1.75306),
        case!(Maximum::new(), [2, 3, 4], [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([0, 1, 2]).gives_mask().keras(0.88637),
        case!(Minimum::new(), [2, 3, 4], [2, 3, 4] => [2, 3, 4]).masked([0]).keras(-3.85726),
        case!(Concatenate::new(), [2, 3, 4], [2, 3, 1] => [2, 3, 5]).masked([0, 1]).gives_mask().reads_masked().keras(1.94817),
        case!(Concatenate::new().axis(1), [2, 3, 4], [2, 2, 4] => [2, 5, 4]).masked([0]).gives_mask().keras(7.48491),
        case!(Dot::new([1, 1]).normalize(true), [2, 4], [2, 4] => [2, 1]).keras(0.05534),
        case!(Dot::new([2, 1]), [2, 3, 4], [2, 4, 5] => [2, 3, 5]).keras(18.52824),
    ]);
}

#[test]
#[rustfmt::skip]
fn reshaping() {
    check([
        case!(Flatten::new(), [2, 3] => [2, 3]).keras(1.67707),
        case!(Flatten::new().data_format(DataFormat::ChannelsFirst), [2, 3, 2, 4] => [2, 24]).keras(-4.76627),
        case!(Reshape::new([3, -1, 2]), [2, 3, 4] => [2, 3, 2, 2]).keras(1.98608),
        case!(Permute::new([3, 1, 2]), [2, 3, 2, 4] => [2, 4, 3, 2]).keras(-1.21855),
        case!(RepeatVector::new(3), [2, 4] => [2, 3, 4]).keras(-4.12870),
        case!(Identity::new(), [2, 3, 4] => [2, 3, 4]).masked([0]).gives_mask().keras(0.91477),
        case!(Masking::new().mask_value(-1.0), [2, 5, 2] => [2, 5, 2]).input(0, |x| x.maximum(0.0) - 1.0).gives_mask().stops_gradients().keras(-2.62350),
        case!(Lambda::new(|x| x.sin() * 2.0), [2, 3, 4] => [2, 3, 4]),
        case!(Lambda::of(|[a, b]| Ok([a * b, a - b])).keep_mask(), [2, 3, 4], [2, 3, 4] => [2, 3, 4], [2, 3, 4]).masked([0]).gives_mask(),
        case!(Lambda::new(|x| x.slice((.., 1..))).mask(|_, mask| Some(mask?.slice((.., 1..)))), [2, 3, 4] => [2, 2, 4]).masked([0]).gives_mask(),
    ]);
}

#[test]
#[rustfmt::skip]
fn noise() {
    check([
        case!(Dropout::new(0.4), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
        case!(Dropout::new(0.4).noise_shape([None, Some(1), None]), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
        case!(SpatialDropout1D::new(0.4), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
        case!(SpatialDropout2D::new(0.4).data_format(DataFormat::ChannelsFirst), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask().keras(8.20309),
        case!(SpatialDropout3D::new(0.4), [2, 2, 1, 2, 4] => [2, 2, 1, 2, 4]).gives_mask().keras(7.81526),
        case!(AlphaDropout::new(0.4), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
        case!(GaussianDropout::new(0.4), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
        case!(GaussianNoise::new(0.4), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.98608),
    ]);
}
