//! The vector functions over the whole range of `f32`, and what NaN and the infinities do to each kernel.

use quadrel::prelude::*;

use crate::harness::{Host, check};
use crate::support::{Function, on_gpu};

const SPECIAL: [f32; 15] = [
    0.0,
    -0.0,
    0.5,
    1.0,
    -1.0,
    2.5,
    44.0,
    -100.0,
    1e30,
    f32::MAX,
    f32::MIN,
    1e-42,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

fn floats(values: impl IntoIterator<Item = f32>) -> Host {
    // WGSL lets a GPU take a subnormal number for zero.
    let values: Vec<f64> =
        values.into_iter().filter(|value| !(on_gpu() && value.is_subnormal())).map(f64::from).collect();
    Host { shape: vec![values.len()], dtype: DType::F32, values }
}

#[test]
fn functions_are_accurate_everywhere() {
    let every_exponent = (0..u32::MAX).step_by(700_001).map(f32::from_bits);
    let near_zero = (-3000..3000).map(|step| step as f32 / 701.0);
    let near_one = (1..400).map(|step| 1.0 - (step * step) as f32 * f32::EPSILON / 2.0);
    let input = [floats(every_exponent.chain(near_zero).chain(near_one).chain(SPECIAL))];
    let functions: [(&str, Function); 19] = [
        ("neg", |x| -x),
        ("abs", Tensor::abs),
        ("sign", Tensor::sign),
        ("relu", Tensor::relu),
        ("floor", Tensor::floor),
        ("ceil", Tensor::ceil),
        ("round", Tensor::round),
        ("sqrt", Tensor::sqrt),
        ("exp", Tensor::exp),
        ("expm1", Tensor::expm1),
        ("log", Tensor::log),
        ("log1p", Tensor::log1p),
        ("sin", Tensor::sin),
        ("cos", Tensor::cos),
        ("tanh", Tensor::tanh),
        ("sigmoid", Tensor::sigmoid),
        ("erf", Tensor::erf),
        ("erf_inv", Tensor::erf_inv),
        ("cast", |x| x.cast(DType::I32)),
    ];
    for (name, function) in functions {
        check(name, &input, f32::MIN_POSITIVE.into(), |x| function(&x[0]));
    }
    for exponent in [-7.0, 0.3, 2.0, 41.5] {
        check("pow", &input, f32::MIN_POSITIVE.into(), |x| x[0].pow(exponent));
    }
    check("flush_subnormals", &input, 0.0, |x| x[0].flush_subnormals());
}

#[test]
fn special_values_pair_up_as_ieee_says() {
    let (input, tiny) = ([floats(SPECIAL)], f32::MIN_POSITIVE.into());
    let pairs = |op: fn(&Tensor, &Tensor) -> Tensor| move |x: &[Tensor]| op(&x[0].expand_dims(1), &x[0]);
    check("div", &input, tiny, pairs(|a, b| a / b));
    check("pow", &input, tiny, pairs(|a, b| a.pow(b)));
    check("maximum", &input, 0.0, pairs(|a, b| a.maximum(b)));
    check("minimum", &input, 0.0, pairs(|a, b| a.minimum(b)));
    check("not_equal", &input, 0.0, pairs(|a, b| a.not_equal(b)));
    check("less_equal", &input, 0.0, pairs(|a, b| a.less_equal(b)));
    check("to bool", &input, 0.0, |x| x[0].cast(DType::Bool));
    check("argsort", &input, 0.0, |x| x[0].argsort(0));
}

#[test]
fn no_kernel_hides_a_nan() {
    for len in [1, 3, 16, 21, 100] {
        for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            let mut input = Host::floats(&[len + 1, len], 3);
            (0..len).for_each(|row| input.values[row * len + row] = special);
            let input = [input];
            check("max", &input, 0.0, |x| Tensor::concat([x[0].max(1), x[0].max(0)], 0).unwrap());
            check("min", &input, 0.0, |x| Tensor::concat([x[0].min(1), x[0].min(0)], 0).unwrap());
            check("argmax", &input, 0.0, |x| x[0].argmax(1) * 1000 + x[0].argmin(1));
            check("softmax", &input, 0.0, |x| x[0].softmax(1));
            check("logsumexp", &input, 1e-6, |x| x[0].logsumexp(1));
            check("relu epilogue", &input, 1e-4, |x| {
                x[0].matmul(&Tensor::ones([len, 2], x[0].device())).relu()
            });
        }
    }
}

#[test]
fn integers_wrap_and_never_trap() {
    let edges = [i32::MIN, -1, 0, 1, i32::MAX];
    let input = [Host { shape: vec![5], dtype: DType::I32, values: edges.map(f64::from).into() }];
    for op in [|a, b| a + b, |a, b| a * b, |a, b| a / b, |a, b| a % b] as [fn(Tensor, &Tensor) -> Tensor; 4] {
        check("integer edges", &input, 0.0, |x| op(x[0].expand_dims(1), &x[0]));
    }
    check("abs", &input, 0.0, |x| x[0].abs());
    check("argsort", &input, 0.0, |x| x[0].flip(0).argsort(0));
}
