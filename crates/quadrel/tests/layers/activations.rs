use quadrel::prelude::*;

use crate::harness::check;

#[test]
#[rustfmt::skip]
fn activation_functions() {
    check([
        case!(Linear, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(2.78712),
        case!(Relu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.64343),
        case!(Relu6, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.64343),
        case!(LeakyRelu(0.2), [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.47217),
        case!(Elu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.68761),
        case!(Selu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.90583),
        case!(Celu(0.7), [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.60620),
        case!(Gelu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.41415),
        case!(GeluTanh, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.41397),
        case!(Silu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.37519),
        case!(HardSilu, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.24387),
        case!(Mish, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.40187),
        case!(Sigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(1.34784),
        case!(HardSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(1.42421),
        case!(LegacyHardSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(1.38795),
        case!(SparseSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(1.28470),
        case!(LogSigmoid, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(-1.47598),
        case!(Tanh, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(0.94786),
        case!(HardTanh, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(0.89153),
        case!(TanhShrink, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(1.83926),
        case!(SoftShrink(0.5), [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(2.34897),
        case!(HardShrink(0.5), [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(2.44073),
        case!(Threshold { threshold: 0.5, default_value: -3.0 }, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(-0.94766),
        case!(Softplus, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(4.26310),
        case!(Squareplus(4.0), [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(4.69174),
        case!(SparsePlus, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(3.71425),
        case!(Softsign, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(0.80207),
        case!(Exponential, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(68.78123),
        case!(Softmax, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(0.42736),
        case!(LogSoftmax, [4, 6] => [4, 6]).input(0, wide).gives_mask().keras(-6.91310),
        case!(Sparsemax, [4, 6] => [4, 6]).gives_mask().keras(0.35845),
        case!(Glu, [4, 6] => [4, 3]).gives_mask().keras(-0.24385),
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
        case!(ReLU::new(), [4, 6] => [4, 6]).gives_mask().keras(2.00148),
        case!(ReLU::new().threshold(0.4), [4, 6] => [4, 6]).gives_mask().keras(2.01782),
        case!(ReLU::new().max_value(1.5).negative_slope(0.2).threshold(0.4), [4, 6] => [4, 6]).gives_mask().keras(1.92979),
        case!(LeakyReLU::new(), [4, 6] => [4, 6]).gives_mask().keras(1.99686),
        case!(ELU::new().alpha(0.7), [4, 6] => [4, 6]).gives_mask().keras(2.02022),
        case!(PReLU::new(), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(3.90879),
        case!(PReLU::new().shared_axes([1, 2]), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask().keras(5.84447),
        case!(Softmax::new().axis(1), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(1.11118),
        case!(Softmax::new().axis([1, 2]), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(0.35757),
        case!(Softmax::new().axis(1), [2, 3, 1] => [2, 3, 1]).masked([0]).gives_mask().keras(0.06143),
        case!(Softmax::new(), [2, 3, 4], [2, 1, 4] => [2, 3, 4]).input(1, |x| x.greater(-1.0)).gives_mask().keras(-0.02907),
    ]);
}
