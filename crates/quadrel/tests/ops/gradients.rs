//! Every gradient, and the gradient of every gradient, against finite differences taken in `f64`.

use proptest::prelude::*;
use quadrel::prelude::{Activation, DType, Slice, Tape, Tensor};
use quadrel::{Attend, CellKind, Padding, Recurrence, Squash, Window};

use crate::harness::{DEVICES, Host, ORACLE, thinned, upload};
use crate::support::{Function, assert_within, seeded, values};

const STEP: f32 = 1.0 / (1 << 22) as f32;

/// A scalar that depends on every element of `y` differently.
fn weighted(y: &Tensor) -> Tensor {
    (y * Host::floats(y.shape(), 99).on(y.device())).sum(..)
}

fn gradients(x: &[Tensor], function: &dyn Fn(&[Tensor]) -> Tensor) -> Vec<Tensor> {
    let tape = Tape::start();
    let loss = function(x);
    tape.gradients(&loss, x.iter().filter(|x| x.dtype() == DType::F32)).unwrap()
}

fn check_scalar(what: &str, inputs: &[Host], function: &dyn Fn(&[Tensor]) -> Tensor) {
    let exact = upload(inputs, &ORACLE);
    let mut want = Vec::new();
    for (which, x) in exact.iter().enumerate().filter(|(_, x)| x.dtype() == DType::F32) {
        for element in 0..x.count() {
            let nudge = Tensor::new(element as i32, &ORACLE).one_hot(x.count()).reshape(x.shape()) * STEP;
            let [above, below] = [x + &nudge, x - &nudge]
                .map(|moved| function(&[&exact[..which], &[moved], &exact[which + 1..]].concat()));
            want.extend(values(&((above - below) / (2.0 * STEP))));
        }
    }
    let scale = want.iter().fold(1.0, |max: f64, value| max.max(value.abs()));
    for [device, _] in DEVICES.iter() {
        let got: Vec<_> = gradients(&upload(inputs, device), function).iter().flat_map(values).collect();
        assert_within(&got, &want, 0.0, 1e-5 * scale, &format!("{what} on {device}"));
    }
}

fn check(what: &str, inputs: &[Host], op: impl Fn(&[Tensor]) -> Tensor) {
    // The sine gives even a linear operation a second derivative, which runs through its gradient's gradient.
    let first = |x: &[Tensor]| weighted(&(op(x) * 0.25).sin());
    check_scalar(what, inputs, &first);
    let second = |x: &[Tensor]| gradients(x, &first).iter().map(weighted).reduce(|a, b| a + b).unwrap();
    check_scalar(&format!("the gradient of {what}"), inputs, &second);
}

fn small_shape() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..4usize, 1..=3)
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn functions_of_one_element(seed: u32) {
        let anywhere: [(&str, Function); 12] = [
            ("neg", |x| -x),
            ("abs", Tensor::abs),
            ("exp", Tensor::exp),
            ("expm1", Tensor::expm1),
            ("sin", Tensor::sin),
            ("cos", Tensor::cos),
            ("erf", Tensor::erf),
            ("square", Tensor::square),
            ("clip", |x| x.clip(-1.0, 0.5)),
            ("flush_subnormals", Tensor::flush_subnormals),
            ("deep_copy", Tensor::deep_copy),
            ("a rounded term", |x| x.floor() + x.sign() * x),
        ];
        for (name, function) in anywhere {
            check(name, &[Host::floats(&[4], seed)], |x| function(&x[0]));
        }
        let positive = [Tensor::sqrt, Tensor::rsqrt, Tensor::log, Tensor::log1p, Tensor::erf_inv];
        for (index, function) in positive.into_iter().enumerate() {
            check(&format!("positive function {index}"), &[Host::new(&[4], DType::F32, 0.1..0.9, seed)], |x| function(&x[0]));
        }
    }

    #[test]
    fn activations(seed: u32) {
        use Activation::*;
        let all = [
            Linear, Relu, Relu6, LeakyRelu(0.2), Elu, Selu, Gelu, GeluTanh, Silu, HardSilu, Mish, Sigmoid, HardSigmoid, Tanh,
            Softplus, Softsign, Softmax, LogSoftmax,
        ];
        for activation in all {
            check(&format!("{activation:?}"), &[Host::new(&[2, 3], DType::F32, -7.0..7.0, seed)], |x| activation.apply(&x[0]));
        }
    }

    #[test]
    fn functions_of_two_elements(shape in small_shape(), thin: [u8; 2], seed: u16) {
        let inputs = [0, 1].map(|side| Host::new(&thinned(&shape, thin[side]), DType::F32, 0.5..2.0, u32::from(seed) + side as u32));
        check("add", &inputs, |x| &x[0] + &x[1]);
        check("sub", &inputs, |x| &x[0] - &x[1]);
        check("mul", &inputs, |x| &x[0] * &x[1]);
        check("div", &inputs, |x| &x[0] / &x[1]);
        check("rem", &inputs, |x| (&x[0] * 2.0) % &x[1]);
        check("pow", &inputs, |x| x[0].pow(&x[1]));
        check("maximum", &inputs, |x| x[0].maximum(&x[1]));
        check("minimum", &inputs, |x| x[0].minimum(&x[1]));
        check("select", &inputs, |x| x[0].greater(1.2).select(&x[0], x[1].square()));
    }

    #[test]
    fn windows(stride in 1..3usize, same: bool, seed in 0..999u32) {
        let window = Window::new().strides([stride]).padding(if same { Padding::Same } else { Padding::Valid });
        let inputs = [Host::floats(&[1, 4, 3, 2], seed), Host::floats(&[2, 2, 2, 2], seed + 1)];
        check("conv", &inputs, |x| x[0].conv(&x[1], &window));
        check("conv_transpose", &inputs, |x| x[0].conv_transpose(&x[1], &window, None));
        check("max_pool", &inputs[..1], |x| x[0].max_pool([2], &window));
    }

    #[test]
    fn standardizing(along_features: bool, seed in 0..999u32) {
        let inputs = [Host::floats(&[3, 4], seed), Host::floats(&[4], seed + 1), Host::floats(&[4], seed + 2)];
        check("standardize", &inputs, |x| {
            let result = x[0].standardize(usize::from(along_features), 0.1, Some(&x[1]), Some(&x[2]));
            result.values + result.mean * result.variance
        });
    }

    #[test]
    fn attention_and_recurrent_steps(seed in 0..999u32) {
        let heads = [0, 1, 2].map(|index| Host::floats(&[1, 3, 1, 2], seed + index));
        check("attention", &heads, |x| x[0].attention(&x[1], &x[2], &Attend::new().causal(true)));
        let lstm = Recurrence { cell: CellKind::Lstm, activation: Squash::Tanh, gate: Squash::Sigmoid };
        let inputs = [Host::floats(&[2, 1, 4], seed), Host::floats(&[1, 4], seed + 1), Host::floats(&[2, 1, 1], seed + 2)];
        check("lstm", &inputs, |x| lstm.run(&x[0], &x[1], None, &x[2], None).unwrap());
    }

    #[test]
    fn reductions(shape in small_shape(), chosen in 1..8u8, seed: u32) {
        let axes: Vec<usize> = (0..shape.len()).filter(|axis| chosen >> axis & 1 == 1).collect();
        let (axes, input) = (&axes[..], [Host::floats(&shape, seed)]);
        check("sum", &input, |x| x[0].sum(axes));
        check("mean", &input, |x| x[0].mean_keep_dims(axes));
        check("variance", &input, |x| x[0].variance(axes));
        check("max", &input, |x| x[0].max(axes));
        check("min", &input, |x| x[0].min(axes));
        check("prod", &input, |x| (&x[0] * 0.75).prod(axes));
        check("logsumexp", &input, |x| x[0].logsumexp(axes));
        check("cumsum", &input, |x| x[0].cumsum(0));
        check("softmax", &input, |x| x[0].softmax(0));
        check("top_k", &input, |x| x[0].top_k(shape[shape.len() - 1].min(2)).0);
    }

    #[test]
    fn rearrangements(shape in small_shape(), seed: u16) {
        let inputs = [Host::floats(&shape, seed.into()), Host::floats(&[], u32::from(seed) + 1)];
        let backward = Slice::from(..).step(-2);
        check("transpose", &inputs, |x| x[0].expand_dims(0).expand_dims(0).swap_axes(0, -1).swap_axes(1, -1).flatten());
        check("broadcast_to", &inputs, |x| x[0].broadcast_to([&[2], &shape[..]].concat()));
        check("slice", &inputs, |x| x[0].slice(backward));
        check("slice_update", &inputs, |x| x[0].slice_update(backward, &x[1]));
        check("pad", &inputs, |x| x[0].pad(vec![(1, 0); shape.len()], &x[1]));
        check("concat", &inputs, |x| Tensor::concat([x[0].clone(), &x[0] * &x[1]], -1).unwrap());
    }

    #[test]
    fn indexing(shape in small_shape(), seed: u16) {
        let (seed, axis) = (u32::from(seed), usize::from(seed) % shape.len());
        let gathered = [&shape[..axis], &[4], &shape[axis + 1..]].concat();
        let inputs = [Host::floats(&shape, seed), Host::indices(&[4], shape[axis], seed), Host::floats(&gathered, seed + 1)];
        check("gather", &inputs, |x| x[0].gather(&x[1], axis));
        check("scatter", &inputs, |x| x[0].scatter(&x[1], &x[2], axis));
        check("scatter_add", &inputs, |x| x[0].scatter_add(&x[1], &x[2], axis));
    }

    #[test]
    fn matrix_products(dims in [1..4usize, 1..4usize, 1..4usize], batched: [bool; 2], seed: u16) {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let inputs = [0, 1].map(|side| {
                let matrix = if transposed[side] { [dims[side + 1], dims[side]] } else { [dims[side], dims[side + 1]] };
                Host::floats(&[if batched[side] { &[2][..] } else { &[] }, &matrix].concat(), u32::from(seed) + side as u32)
            });
            check("matmul", &inputs, |x| x[0].matmul_transposed(&x[1], transposed[0], transposed[1]));
        }
    }
}

#[test]
fn products_that_contain_zeros() {
    let values = vec![0.0, 2.0, 3.0, 0.0, 0.0, 1.5, 0.0, 0.0, 0.0];
    check("prod", &[Host { shape: vec![3, 3], dtype: DType::F32, values }], |x| x[0].prod(1));
}
