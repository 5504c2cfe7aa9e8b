//! Attention and recurrent steps. The oracle has no kernel for them, so it differentiates their formulas.

use proptest::prelude::*;
use quadrel::prelude::{DType, Rng, Tape, Tensor, traced};
use quadrel::{Attend, CellKind, Recurrence, Squash};

use crate::harness::{Host, ORACLE, check_with_gradients, gradients_of, thinned, upload};
use crate::support::{assert_mentions, assert_within, device, normal, seeded, values};

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 1..8usize, 2 => prop::sample::select(&[16, 19, 32, 70][..])]
}

fn heads_of([batch, queries, keys, groups, shared, width, value_width]: [usize; 7], seed: u16) -> Vec<Host> {
    let shapes = [
        [batch, queries, groups * shared, width],
        [batch, keys, groups, width],
        [batch, keys, groups, value_width],
    ];
    shapes.iter().zip(u32::from(seed)..).map(|(shape, seed)| Host::floats(shape, seed)).collect()
}

fn squash() -> impl Strategy<Value = Squash> {
    prop::sample::select(vec![Squash::Tanh, Squash::Tanh, Squash::Relu, Squash::Linear, Squash::Sigmoid])
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn attention(
        [batch, groups, shared] in [1..3usize, 1..3, 1..3],
        [queries, keys, width, value_width] in [length(), length(), length(), length()],
        masks in prop::collection::vec(0..16u8, 0..3),
        causal: bool,
        seed: u16,
    ) {
        prop_assume!(queries * keys * (width + value_width) * batch * groups * shared < 200_000);
        let mut inputs = heads_of([batch, queries, keys, groups, shared, width, value_width], seed);
        let mask = |&thin: &u8| Host::of(&thinned(&[batch, groups * shared, queries, keys], thin), DType::Bool, thin.into());
        inputs.extend(masks.iter().map(mask));
        check_with_gradients("attention", &inputs, 5e-5, |x| {
            x[0].attention(&x[1], &x[2], &x[3..].iter().fold(Attend::new().causal(causal), Attend::mask))
        });
    }

    #[test]
    fn recurrent_steps(
        cell in prop::sample::select(&[CellKind::Simple, CellKind::Lstm, CellKind::Gru][..]),
        (activation, hard, masked) in (squash(), any::<bool>(), any::<bool>()),
        (steps, batch, units) in (1..7usize, prop::sample::select(&[1, 2, 3, 7, 26][..]), length()),
        seed in 0..9999u32,
    ) {
        prop_assume!(steps * batch * units * units < 100_000);
        let (width, small) = (cell.gates() * units, (units as f64).sqrt().recip());
        let inputs = [
            Host::floats(&[steps, batch, width], seed),
            Host::floats(&[width], seed + 1),
            Host::floats(&[cell.states(), batch, units], seed + 2),
            Host::of(&[steps, batch], DType::Bool, seed),
            Host::new(&[units, width], DType::F32, -small..small, seed + 3),
        ];
        let gate = if hard { Squash::HardSigmoid(0.2.into()) } else { Squash::Sigmoid };
        check_with_gradients(&format!("{cell:?}"), &inputs, 2e-6 * (20 + steps * batch) as f64, |x| {
            Recurrence { cell, activation, gate }.run(&x[0], &x[4], Some(&x[1]), &x[2], masked.then_some(&x[3])).unwrap()
        });
    }
}

#[test]
fn keys_past_the_last_visible_one_change_nothing() {
    let inputs = heads_of([2, 3, 70, 2, 2, 16, 5], 1);
    // For each sample and head, a range of keys. A query that sees none of them averages all 70.
    let [starts, ends] = [[[0, 3, 0, 1], [0, 0, 5, 16]], [[1, 17, 0, 69], [70, 2, 6, 32]]];
    for causal in [false, true] {
        check_with_gradients("attention", &inputs, 5e-5, |x| {
            let keys = Tensor::arange(70, x[0].device());
            let [starts, ends] =
                [starts, ends].map(|it| Tensor::new(it, x[0].device()).reshape([2, 4, 1, 1]));
            let attend =
                Attend::new().causal(causal).mask(&keys.greater_equal(starts)).mask(&keys.less(ends));
            x[0].attention(&x[1], &x[2], &attend)
        });
    }
}

#[test]
fn a_lone_query_sees_each_head_s_own_keys() {
    // More heads than a block has rows, with widths that end inside a vector.
    let mut inputs = heads_of([9, 1, 21, 3, 2, 19, 70], 1);
    inputs.push(Host::indices(&[9, 6, 1, 1], 22, 5));
    check_with_gradients("attention", &inputs, 5e-5, |x| {
        x[0].attention(&x[1], &x[2], &Attend::new().mask(&Tensor::arange(21, x[0].device()).less(&x[3])))
    });
}

#[test]
fn threads_share_out_a_large_recurrent_kernel() {
    for (cell, batch, units) in
        [(CellKind::Gru, 2, 240), (CellKind::Lstm, 1, 150), (CellKind::Simple, 1, 300)]
    {
        let (width, recurrence) =
            (cell.gates() * units, Recurrence { cell, activation: Squash::Tanh, gate: Squash::Sigmoid });
        let inputs = [
            Host::floats(&[6, batch, width], 1),
            Host::floats(&[cell.states(), batch, units], 2),
            Host::of(&[6, batch], DType::Bool, 4),
            Host::new(&[units, width], DType::F32, -0.06..0.06, 3),
        ];
        check_with_gradients(&format!("a wide {cell:?}"), &inputs, 4e-5, |x| {
            recurrence.run(&x[0], &x[3], None, &x[1], Some(&x[2])).unwrap()
        });
    }
}

#[test]
fn attention_drops_the_same_probabilities_everywhere() {
    let inputs = heads_of([2, 9, 21, 1, 2, 5, 3], 1);
    let [got, want, undropped] =
        [(device(), 0.3), (ORACLE.clone(), 0.3), (device(), 0.0)].map(|(device, rate)| {
            let options = Attend::new().dropout(rate, &Rng::new(5, &device).unwrap());
            values(&gradients_of(&upload(&inputs, &device), |x| x[0].attention(&x[1], &x[2], &options)))
        });
    assert_within(&got, &want, 1e-6, 2e-5, "gradients");
    assert_ne!(got, undropped);
}

#[test]
fn the_memory_of_attention_is_linear_in_the_length() {
    let working_memory = |length: usize| {
        let device = device();
        let x = normal([1, length, 2, 8], 0, &device);
        let step = traced(|[x]| {
            Ok([gradients_of(std::slice::from_ref(x), |x| {
                x[0].attention(&x[0], &x[0], &Attend::new().causal(true))
            })])
        });
        step.call([&x]).unwrap();
        device.memory().peak_bytes + device.memory().cached_bytes
    };
    let [short, long] = [256, 1024].map(working_memory);
    assert!(long <= 4 * short && long < 2 * 1024 * 1024 * size_of::<f32>() / 2, "{short} bytes, then {long}");
}

#[test]
fn a_tape_that_comes_too_late_for_a_second_gradient_is_told_so() {
    let x = normal([1, 3, 1, 4], 0, &device());
    let inner = Tape::start();
    let loss = x.attention(&x, &x, &Attend::new()).square().sum(..);
    let outer = Tape::start();
    let slope = inner.gradients(&loss, [&x]).unwrap().remove(0);
    assert_mentions(outer.gradients(&slope.square().sum(..), [&x]), &["attention", "both tapes"]);
}
