use quadrel::prelude::*;

use crate::harness::check;

#[test]
#[rustfmt::skip]
fn activation_functions() {
    check([
        case!(Linear, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Relu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Relu6, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(LeakyRelu(0.2), [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Elu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Selu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Celu(0.7), [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Gelu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(GeluTanh, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Silu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(HardSilu, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Mish, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Sigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(HardSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(LegacyHardSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(SparseSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(LogSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Tanh, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(HardTanh, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(TanhShrink, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(SoftShrink(0.5), [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(HardShrink(0.5), [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Threshold { threshold: 0.5, default_value: -3.0 }, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Softplus, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Squareplus(4.0), [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(SparsePlus, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Softsign, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Exponential, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Softmax, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(LogSoftmax, [4, 6] => [4, 6]).input(0, wide).gives_mask(),
        case!(Sparsemax, [4, 6] => [4, 6]).gives_mask(),
        case!(Glu, [4, 6] => [4, 3]).gives_mask(),
    ]);
}

/// Reaches past every kink.
fn wide(x: &Tensor) -> Tensor {
    x * x * x
}

#[test]
#[rustfmt::skip]
fn activation_layers() {
    check([
        case!(ReLU::new(), [4, 6] => [4, 6]).gives_mask(),
        case!(ReLU::new().threshold(0.4), [4, 6] => [4, 6]).gives_mask(),
        case!(ReLU::new().max_value(1.5).negative_slope(0.2).threshold(0.4), [4, 6] => [4, 6]).gives_mask(),
        case!(LeakyReLU::new(), [4, 6] => [4, 6]).gives_mask(),
        case!(ELU::new().alpha(0.7), [4, 6] => [4, 6]).gives_mask(),
        case!(PReLU::new(), [2, 3, 4] => [2, 3, 4]).gives_mask(),
        case!(PReLU::new().shared_axes([1, 2]), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask(),
        case!(Softmax::new().axis(1), [2, 3, 4] => [2, 3, 4]).gives_mask(),
        case!(Softmax::new().axis([1, 2]), [2, 3, 4] => [2, 3, 4]).gives_mask(),
        case!(Softmax::new().axis(1), [2, 3, 1] => [2, 3, 1]).masked([0]).gives_mask(),
        case!(Softmax::new(), [2, 3, 4], [2, 1, 4] => [2, 3, 4]).input(1, |x| x.greater(-1.0)).gives_mask(),
    ]);
}
