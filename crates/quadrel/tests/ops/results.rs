//! Every operation, over awkward shapes.

use proptest::prelude::*;
use quadrel::prelude::{DType, Rng, Slice, Tensor};

use crate::harness::{DEVICES, Host, ORACLE, check, dtype, length, shape, shape_and_axis, thinned};
use crate::support::{assert_within, seeded, values};

type Pairwise = fn(&Tensor, &Tensor) -> Tensor;

const ARITHMETIC: [(&str, Pairwise); 7] = [
    ("add", |a, b| a + b),
    ("sub", |a, b| a - b),
    ("mul", |a, b| a * b),
    ("div", |a, b| a / b),
    ("rem", |a, b| a % b),
    ("maximum", |a, b| a.maximum(b)),
    ("minimum", |a, b| a.minimum(b)),
];
const COMPARISONS: [(&str, Pairwise); 6] = [
    ("equal", |a, b| a.equal(b)),
    ("not_equal", |a, b| a.not_equal(b)),
    ("greater", |a, b| a.greater(b)),
    ("greater_equal", |a, b| a.greater_equal(b)),
    ("less", |a, b| a.less(b)),
    ("less_equal", |a, b| a.less_equal(b)),
];
const BITWISE: [(&str, Pairwise); 4] =
    [("and", |a, b| a & b), ("or", |a, b| a | b), ("xor", |a, b| a ^ b), ("not", |a, b| !a & b)];

/// The rounding allowed to a sum of this many terms of about unit size.
fn sum_error(terms: usize) -> f64 {
    5e-7 * terms as f64
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn pairwise_ops_broadcast(shape in shape(0..=4, 3000), thin: [u8; 2], dtype in dtype(), seed: u32) {
        let inputs = [0, 1].map(|side| Host::of(&thinned(&shape, thin[side]), dtype, seed / 2 + side as u32));
        let arithmetic = ARITHMETIC.iter().filter(|_| dtype != DType::Bool);
        for (name, op) in arithmetic.chain(&COMPARISONS).chain(BITWISE.iter().filter(|_| dtype != DType::F32)) {
            check(name, &inputs, 0.0, |x| op(&x[0], &x[1]));
        }
    }

    #[test]
    fn select_and_cast(shape in shape(0..=4, 3000), thin: [u8; 3], from in dtype(), to in dtype(), seed: u16) {
        let input = |index: usize, dtype| Host::of(&thinned(&shape, thin[index]), dtype, u32::from(seed) + index as u32);
        check("select", &[input(0, DType::Bool), input(1, from), input(2, from)], 0.0, |x| x[0].select(&x[1], &x[2]));
        check("cast", &[input(0, from)], 0.0, |x| x[0].cast(to).deep_copy());
    }

    #[test]
    fn elementwise_composites(shape in shape(0..=3, 3000), seed: u32) {
        let (floats, integers) = ([Host::floats(&shape, seed)], [Host::of(&shape, DType::I32, seed)]);
        check("numbers", &floats, 1e-6, |x| 2.0 / (1 + x[0].square()) - &x[0] * 3 + 0.5);
        check("pow", &floats, 0.0, |x| x[0].abs().pow(&x[0]));
        check("rsqrt", &floats, 0.0, |x| x[0].rsqrt());
        check("softplus", &floats, 0.0, |x| (&x[0] * 32.0).softplus());
        check("clip", &floats, 0.0, |x| x[0].clip(-0.5, 1.0));
        check("is_nan", &floats, 0.0, |x| x[0].log().is_nan() ^ (&x[0] / x[0].round()).is_finite());
        check("integer functions", &integers, 0.0, |x| x[0].abs() * 100 + x[0].sign() * 10 + -&x[0]);
        check("one_hot", &integers, 0.0, |x| x[0].one_hot(5));
    }

    #[test]
    fn reductions(shape in shape(0..=4, 6000), chosen: u8, seed: u32) {
        let axes: Vec<usize> = (0..shape.len()).filter(|axis| chosen >> axis & 1 == 1).collect();
        let (axes, terms) = (&axes[..], axes.iter().map(|&axis| shape[axis]).product());
        for dtype in [DType::F32, DType::I32] {
            let input = [Host::of(&shape, dtype, seed)];
            check("sum", &input, sum_error(terms), |x| x[0].sum(axes));
            check("fused sum", &input, 4.0 * sum_error(terms), |x| (x[0].square() - &x[0]).sum_keep_dims(axes));
            check("mean", &input, 1e-6, |x| x[0].mean(axes));
            check("std", &input, 1e-5, |x| x[0].std(axes));
            if terms > 0 {
                check("max", &input, 0.0, |x| x[0].max(axes));
                check("min", &input, 0.0, |x| x[0].min_keep_dims(axes));
                check("logsumexp", &input, 1e-5, |x| x[0].cast(DType::F32).logsumexp(axes));
            }
        }
        check("prod", &[Host::new(&shape, DType::F32, 0.99..1.01, seed)], sum_error(terms), |x| x[0].prod(axes));
        check("integer prod", &[Host::of(&shape, DType::I32, seed)], 0.0, |x| (&x[0] | 1).prod(axes) % 1000);
        check("any and all", &[Host::floats(&shape, seed)], 0.0, |x| x[0].greater(1.8).any(axes) ^ x[0].less(1.7).all(axes));
    }

    #[test]
    fn ops_along_an_axis((shape, axis) in shape_and_axis(1200), dtype in dtype(), k in 0..5usize, seed: u32) {
        let (input, len) = ([Host::of(&shape, dtype, seed)], shape[axis]);
        check("cumsum", &input, sum_error(len), |x| x[0].cumsum(axis));
        check("argsort", &input, 0.0, |x| x[0].argsort(axis));
        let k = k.min(shape[shape.len() - 1]);
        check("top_k values", &input, 0.0, |x| x[0].top_k(k).0);
        check("top_k indices", &input, 0.0, |x| x[0].top_k(k).1);
        if len > 0 {
            check("argmax", &input, 0.0, |x| x[0].argmax(axis));
            check("argmin", &input, 0.0, |x| x[0].argmin(axis));
        }
        let logits = [Host::floats(&shape, seed)];
        check("softmax", &logits, 0.0, |x| x[0].softmax(axis));
        check("log_softmax", &logits, 1e-6, |x| (&x[0] * 64.0).log_softmax(axis));
    }

    #[test]
    fn views(
        (shape, order) in shape(1..=4, 6000).prop_flat_map(|shape| (Just(shape.clone()), Just((0..shape.len()).collect::<Vec<_>>()).prop_shuffle())),
        ranges in prop::array::uniform4((-9..9isize, -9..70isize, prop::sample::select(&[1, 1, 2, 3, -1, -2][..]))),
        thin: u8,
        dtype in dtype(),
        seed: u32,
    ) {
        let input = [Host::of(&shape, dtype, seed)];
        let slice = |&(start, end, step): &(isize, isize, isize)| Slice::from(if step > 0 { start..end } else { end..start }).step(step);
        let slices: Vec<_> = ranges[..shape.len()].iter().map(slice).collect();
        check("transpose", &input, 0.0, |x| x[0].transpose(&order[..]));
        check("slice", &input, 0.0, |x| x[0].slice(slices.clone()));
        check("flip", &input, 0.0, |x| x[0].flip([0]).transpose(&order[..]).flip(-1));
        check("view of views", &input, 0.0, |x| x[0].transpose(&order[..]).slice(slices.clone()).flatten().slice(1..));
        check("slice_update", &input, 0.0, |x| x[0].slice_update(slices.clone(), x[0].flip(..).slice(slices.clone())));
        check("broadcast_to", &[Host::of(&thinned(&shape, thin), dtype, seed)], 0.0, |x| x[0].broadcast_to(&shape[..]));
    }

    #[test]
    fn joining_and_cutting((shape, axis) in shape_and_axis(2000), extra in length(), widths: [(u8, u8); 4], dtype in dtype(), seed: u16) {
        let mut other = shape.clone();
        other[axis] = extra.min(17);
        let inputs = [Host::of(&shape, dtype, seed.into()), Host::of(&other, dtype, u32::from(seed) + 1), Host::of(&[], dtype, 5)];
        let widths: Vec<_> = widths[..shape.len()].iter().map(|&(a, b)| (usize::from(a % 3), usize::from(b % 3))).collect();
        check("concat", &inputs, 0.0, |x| Tensor::concat([&x[0], &x[1], &x[0].flip(..)], axis).unwrap());
        check("stack", &inputs, 0.0, |x| Tensor::stack([&x[0], &x[0].flip(0)], axis).unwrap());
        check("split", &inputs, 0.0, |x| x[0].split([shape[axis] / 3, shape[axis] - shape[axis] / 3], axis).remove(1));
        check("pad", &inputs, 0.0, |x| x[0].pad(&widths, &x[2]));
    }

    #[test]
    fn indexing((shape, axis) in shape_and_axis(600), picks in shape(0..=2, 20), dtype in dtype(), seed: u16) {
        prop_assume!(shape[axis] > 0);
        let seed = u32::from(seed);
        let gathered = [&shape[..axis], &picks, &shape[axis + 1..]].concat();
        let inputs = [Host::of(&shape, dtype, seed), Host::indices(&picks, shape[axis], seed + 1), Host::of(&gathered, dtype, seed + 2)];
        check("gather", &inputs, 0.0, |x| x[0].gather(&x[1], axis));
        check("scatter", &inputs, 0.0, |x| x[0].scatter(&x[1], &x[2], axis));
        if dtype != DType::Bool {
            check("scatter_add", &inputs, sum_error(20), |x| x[0].scatter_add(&x[1], &x[2], axis));
        }
        let along = Host::indices(&[&shape[..axis], &[3], &shape[axis + 1..]].concat(), shape[axis], seed);
        check("take_along_axis", &[inputs[0].clone(), along], 0.0, |x| x[0].take_along_axis(&x[1], axis));
    }

    #[test]
    fn matrix_products(dims in [length(), length(), length()], batch in shape(0..=2, 6), thin: [u8; 2], transposed: [bool; 2], seed: u16) {
        prop_assume!(dims.iter().chain(&batch).product::<usize>() < 150_000);
        check_product(dims, [0, 1].map(|side| thinned(&batch, thin[side])), transposed, seed.into());
    }

    #[test]
    fn generated_tensors(shape in shape(0..=3, 3000), len in length(), seed: u64) {
        let anchor = [Host::floats(&[], 0)];
        check("arange", &anchor, 0.0, |x| Tensor::arange(len, x[0].device()));
        check("eye", &anchor, 0.0, |x| Tensor::eye(len, x[0].device()));
        check("linspace", &anchor, 1e-6, |x| Tensor::linspace(-1.0, 2.0, len, x[0].device()));
        check("full", &anchor, 0.0, |x| Tensor::full(&shape[..], true, x[0].device()));

        let draw = |device| Rng::new(seed, device).unwrap().normal(&shape[..]);
        let want = values(&draw(&ORACLE));
        for device in DEVICES.iter().flatten() {
            assert_within(&values(&draw(device)), &want, 1e-6, 0.0, "normal");
        }
    }
}

fn check_product([m, k, n]: [usize; 3], batches: [Vec<usize>; 2], transposed: [bool; 2], seed: u32) {
    let factor = |side: usize, [rows, columns]: [usize; 2]| {
        let matrix = if transposed[side] { [columns, rows] } else { [rows, columns] };
        Host::floats(&[&batches[side][..], &matrix].concat(), seed + side as u32)
    };
    let inputs = [factor(0, [m, k]), Host::floats(&[n], seed + 2), factor(1, [k, n])];
    let product = |x: &[Tensor]| x[0].matmul_transposed(&x[2], transposed[0], transposed[1]);
    check("matmul", &inputs, sum_error(k), product);
    check("matmul with epilogues", &inputs, 4.0 * sum_error(k + 1), |x| {
        ((product(x) + &x[1]).relu() * &x[1] - 1.0).tanh()
    });
}

/// Sizes that reach the blocked, streamed and threaded paths.
#[test]
fn large_products() {
    let cases =
        [[50, 1100, 70], [3, 200, 300], [140, 270, 70], [200, 40, 10], [1, 1100, 70], [1130, 270, 66]];
    for (seed, dims) in cases.into_iter().enumerate() {
        check_product(dims, [vec![], vec![]], [seed % 2 == 1, false], seed as u32);
        check_product(dims, [vec![], vec![]], [seed % 2 == 0, true], seed as u32);
    }
}

/// The CPU computes these transposed.
#[test]
fn narrow_products() {
    let cases =
        [([83, 150, 1], vec![]), ([64, 17, 3], vec![2]), ([1500, 140, 2], vec![]), ([37, 40, 8], vec![])];
    for (seed, (dims, batch)) in cases.into_iter().enumerate() {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            check_product(dims, [batch.clone(), batch.clone()], transposed, seed as u32);
        }
    }
}

#[test]
fn vectors_multiply_as_in_numpy() {
    let inputs = [Host::floats(&[5], 1), Host::floats(&[2, 5, 5], 2)];
    check("vector products", &inputs, 1e-5, |x| {
        (x[0].matmul(&x[1]) + x[1].matmul(&x[0])) * x[0].matmul(&x[0])
    });
}

/// Sizes that are cut into segments and shared among threads.
#[test]
fn large_tensors() {
    for shape in [[1, 200_003], [70_001, 3], [300, 1100]] {
        let inputs =
            [Host::floats(&shape, 1), Host::floats(&shape[1..], 2), Host::indices(&[40], shape[0], 3)];
        check("chain", &inputs, 1e-6, |x| (&x[0] * &x[1]).tanh().maximum(x[0].flip(0)));
        check("transpose", &inputs, 0.0, |x| x[0].t() * 2.0);
        check("sum of all", &inputs, 0.0, |x| x[0].square().sum(..));
        check("sum of rows", &inputs, 0.0, |x| x[0].abs().sum(0));
        check("max of columns", &inputs, 0.0, |x| x[0].max(1));
    }
    let inputs = [Host::floats(&[3000, 24], 1), Host::indices(&[5000], 3000, 2)];
    check("softmax", &inputs, 0.0, |x| x[0].softmax(-1));
    check("gather and concat", &inputs, 0.0, |x| Tensor::concat([&x[0].gather(&x[1], 0); 2], 1).unwrap());
    check("argmax", &inputs, 0.0, |x| x[0].argmax(1));
}
