//! The operations that go element by element.

use std::f32::consts::{LN_2, LN_10};

use quadrel_core_tensor::DType::{Bool, F32, I32};
use quadrel_core_tensor::Tensor;

use super::Definition;
use crate::builtin::Activation::*;
use crate::builtin::activation::elu;

#[rustfmt::skip]
pub const NUMPY: &[Definition] = &[
    ("Add", "x1 x2", |a| a.zip(I32, |x, y| x + y)),
    ("Subtract", "x1 x2", |a| a.zip(I32, |x, y| x - y)),
    ("Multiply", "x1 x2", |a| a.zip(I32, |x, y| x * y)),
    ("Divide", "x1 x2", |a| a.zip(F32, |x, y| x / y)),
    ("TrueDivide", "x1 x2", |a| a.zip(F32, |x, y| x / y)),
    ("DivideNoNan", "x1 x2", |a| a.zip(F32, |x, y| y.equal(0.0).select(0.0, x / y.equal(0.0).select(1.0, y)))),
    ("FloorDivide", "x1 x2", |a| a.zip(I32, floor_divide)),
    ("Mod", "x1 x2", |a| a.zip(I32, |x, y| x - floor_divide(x, y) * y)),
    ("Power", "x1 x2", |a| a.zip(I32, power)),
    ("Maximum", "x1 x2", |a| a.zip(I32, |x, y| x.maximum(y))),
    ("Minimum", "x1 x2", |a| a.zip(I32, |x, y| x.minimum(y))),
    ("Hypot", "x1 x2", |a| a.zip(F32, |x, y| (x.square() + y.square()).sqrt())),
    ("Logaddexp", "x1 x2", |a| a.zip(F32, |x, y| (x - y).softplus() + y)),
    ("Equal", "x1 x2", |a| a.zip(I32, |x, y| x.equal(y))),
    ("NotEqual", "x1 x2", |a| a.zip(I32, |x, y| x.not_equal(y))),
    ("Greater", "x1 x2", |a| a.zip(I32, |x, y| x.greater(y))),
    ("GreaterEqual", "x1 x2", |a| a.zip(I32, |x, y| x.greater_equal(y))),
    ("Less", "x1 x2", |a| a.zip(I32, |x, y| x.less(y))),
    ("LessEqual", "x1 x2", |a| a.zip(I32, |x, y| x.less_equal(y))),
    ("LogicalAnd", "x1 x2", |a| a.zip(Bool, |x, y| x.cast(Bool) & y.cast(Bool))),
    ("LogicalOr", "x1 x2", |a| a.zip(Bool, |x, y| x.cast(Bool) | y.cast(Bool))),
    ("LogicalXor", "x1 x2", |a| a.zip(Bool, |x, y| x.cast(Bool) ^ y.cast(Bool))),
    ("LogicalNot", "x", |a| a.map(Bool, |x| !x.cast(Bool))),
    ("Where", "condition x1 x2", |a| {
        let [_, x, y] = a.alike(Bool)?;
        Ok(a.tensor(0)?.cast(Bool).select(x, y).into())
    }),
    ("Clip", "x | x_min x_max", |a| {
        let (low, high) = (a.or("x_min", f32::NEG_INFINITY)?, a.or("x_max", f32::INFINITY)?);
        a.map(I32, |x| x.cast(F32).clip(low, high).cast(x.dtype()))
    }),
    ("Round", "x | decimals", |a| {
        let scale = 10f32.powi(a.or("decimals", 0)?);
        a.map(I32, |x| ((x.cast(F32) * scale).round() / scale).cast(x.dtype()))
    }),
    ("NanToNum", "x | nan posinf neginf", |a| {
        let (nan, high, low) = (a.or("nan", 0.0f32)?, a.or("posinf", f32::MAX)?, a.or("neginf", f32::MIN)?);
        a.map(F32, |x| x.is_finite().select(x, x.is_nan().select(nan, x.greater(0.0).select(high, low))))
    }),
    ("Copy", "x", |a| a.map(Bool, Tensor::clone)),
    ("Negative", "x", |a| a.map(I32, |x| -x)),
    ("Absolute", "x", |a| a.map(I32, Tensor::abs)),
    ("Abs", "x", |a| a.map(I32, Tensor::abs)),
    ("Sign", "x", |a| a.map(I32, Tensor::sign)),
    ("Square", "x", |a| a.map(I32, Tensor::square)),
    ("Sqrt", "x", |a| a.map(F32, Tensor::sqrt)),
    ("Reciprocal", "x", |a| a.map(F32, |x| 1.0 / x)),
    ("Floor", "x", |a| a.map(F32, Tensor::floor)),
    ("Ceil", "x", |a| a.map(F32, Tensor::ceil)),
    ("Trunc", "x", |a| a.map(F32, |x| x.abs().floor() * x.sign())),
    ("Exp", "x", |a| a.map(F32, Tensor::exp)),
    ("Exp2", "x", |a| a.map(F32, |x| (x * LN_2).exp())),
    ("Expm1", "x", |a| a.map(F32, Tensor::expm1)),
    ("Log", "x", |a| a.map(F32, Tensor::log)),
    ("Log1p", "x", |a| a.map(F32, Tensor::log1p)),
    ("Log2", "x", |a| a.map(F32, |x| x.log() / LN_2)),
    ("Log10", "x", |a| a.map(F32, |x| x.log() / LN_10)),
    ("Sin", "x", |a| a.map(F32, Tensor::sin)),
    ("Cos", "x", |a| a.map(F32, Tensor::cos)),
    ("Tan", "x", |a| a.map(F32, |x| x.sin() / x.cos())),
    ("Sinh", "x", |a| a.map(F32, |x| (x.expm1() - (-x).expm1()) * 0.5)),
    ("Cosh", "x", |a| a.map(F32, |x| (x.exp() + (-x).exp()) * 0.5)),
    ("Tanh", "x", |a| a.map(F32, Tensor::tanh)),
    ("Isnan", "x", |a| a.map(F32, Tensor::is_nan)),
    ("Isinf", "x", |a| a.map(F32, |x| x.abs().equal(f32::INFINITY))),
    ("Isfinite", "x", |a| a.map(F32, Tensor::is_finite)),
];

#[rustfmt::skip]
pub const NN: &[Definition] = &[
    ("Relu", "x", |a| a.activate(Relu)),
    ("Relu6", "x", |a| a.activate(Relu6)),
    ("LeakyRelu", "x | negative_slope", |a| a.activate(LeakyRelu(a.or("negative_slope", 0.2)?))),
    ("Elu", "x | alpha", |a| a.or("alpha", 1.0).and_then(|alpha| a.map(F32, |x| elu(x, alpha)))),
    ("Selu", "x", |a| a.activate(Selu)),
    ("Celu", "x | alpha", |a| a.activate(Celu(a.or("alpha", 1.0)?))),
    ("Gelu", "x | approximate", |a| a.activate(if a.or("approximate", true)? { GeluTanh } else { Gelu })),
    ("Silu", "x", |a| a.activate(Silu)),
    ("HardSilu", "x", |a| a.activate(HardSilu)),
    ("Sigmoid", "x", |a| a.activate(Sigmoid)),
    ("HardSigmoid", "x", |a| a.activate(HardSigmoid)),
    ("SparseSigmoid", "x", |a| a.activate(SparseSigmoid)),
    ("LogSigmoid", "x", |a| a.activate(LogSigmoid)),
    ("HardTanh", "x", |a| a.activate(HardTanh)),
    ("TanhShrink", "x", |a| a.activate(TanhShrink)),
    ("SoftShrink", "x | threshold", |a| a.activate(SoftShrink(a.or("threshold", 0.5)?))),
    ("HardShrink", "x | threshold", |a| a.activate(HardShrink(a.or("threshold", 0.5)?))),
    ("Threshold", "x | threshold default_value", |a| {
        a.activate(Threshold { threshold: a.require("threshold")?, default_value: a.require("default_value")? })
    }),
    ("Softplus", "x", |a| a.activate(Softplus)),
    ("Squareplus", "x | b", |a| a.activate(Squareplus(a.or("b", 4.0)?))),
    ("SparsePlus", "x", |a| a.activate(SparsePlus)),
    ("Softsign", "x", |a| a.activate(Softsign)),
    ("Softmax", "x | axis", |a| a.activate(Softmax)),
    ("LogSoftmax", "x | axis", |a| a.activate(LogSoftmax)),
    ("Sparsemax", "x | axis", |a| a.activate(Sparsemax)),
    ("Glu", "x | axis", |a| a.activate(Glu)),
];

fn floor_divide(x: &Tensor, y: &Tensor) -> Tensor {
    if x.dtype().is_float() {
        return (x / y).floor();
    }
    x / y - ((x % y).sign() * y.sign()).less(0).cast(I32)
}

fn power(x: &Tensor, y: &Tensor) -> Tensor {
    if x.dtype().is_float() { x.pow(y) } else { x.cast(F32).pow(y.cast(F32)).round().cast(I32) }
}
