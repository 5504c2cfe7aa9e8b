//! Attention and recurrent steps, in what the shared tests' small shapes do not reach.

use quadrel::gpu::Packing;
use quadrel::prelude::*;
use quadrel::{Attend, CellKind, Recurrence, Squash};

use crate::support::assert_close;
use crate::support::gpu::low_limits;
use crate::{Gpu, assert_like_cpu, gpu, with_gradients};

fn recur(cell: CellKind, x: &[Tensor]) -> Tensor {
    let recurrence = Recurrence { cell, activation: Squash::Tanh, gate: Squash::Sigmoid };
    recurrence.run(&x[0], &x[1], Some(&x[2]), &x[3], Some(&x[4])).unwrap()
}

fn recurrent_inputs(gpu: &Gpu, cell: CellKind, [steps, batch, units]: [usize; 3]) -> [Tensor; 5] {
    let width = cell.gates() * units;
    [
        gpu.normal([steps, batch, width], 1),
        gpu.normal([units, width], 2) / (units as f32).sqrt(),
        gpu.normal([width], 3),
        gpu.normal([cell.states(), batch, units], 4),
        gpu.normal([steps, batch], 5).greater(-1.0),
    ]
}

#[test]
fn large_attention_has_wider_tiles_and_the_same_results() -> Result<()> {
    let gpu = gpu!(limits: None);
    for ([queries, keys, width], causal) in [([132, 140, 24], true), ([131, 150, 22], false)] {
        let inputs =
            [[2, queries, 4, width], [2, keys, 2, width], [2, keys, 2, 12]].map(|it| gpu.normal(it, 1));
        let attend = with_gradients(|x| x[0].attention(&x[1], &x[2], &Attend::new().causal(causal)));
        assert_like_cpu(&inputs.each_ref(), attend);
    }
    Ok(())
}

/// Software drivers silently stop an invocation's loops after 65,535 rounds.
#[test]
fn attention_over_very_many_keys_or_queries_is_complete() -> Result<()> {
    let gpu = gpu!();
    for [queries, keys] in [[2, 30_000], [30_000, 2]] {
        let inputs =
            [(queries, 1), (keys, 2), (keys, 3)].map(|(len, seed)| gpu.normal([1, len, 1, 32], seed));
        let attend = with_gradients(|x| x[0].attention(&x[1], &x[2], &Attend::new()));
        assert_like_cpu(&inputs.each_ref(), attend);
    }
    Ok(())
}

#[test]
fn attention_takes_more_masks_than_bindings() -> Result<()> {
    let gpu = gpu!(limits: Some(low_limits()));
    let masks = (0..6).map(|seed| gpu.normal([5, 7], seed).greater(-1.5));
    let inputs: Vec<_> =
        [gpu.normal([1, 5, 2, 3], 1), gpu.normal([1, 7, 1, 3], 2)].into_iter().chain(masks).collect();
    let attend =
        |x: &[Tensor]| x[0].attention(&x[1], &x[1], &x[2..].iter().fold(Attend::new(), Attend::mask));
    assert_like_cpu(&inputs.iter().collect::<Vec<_>>(), with_gradients(attend));
    Ok(())
}

#[test]
fn without_queries_the_keys_gradient_is_zeros() -> Result<()> {
    let gpu = gpu!();
    let (query, key) = (gpu.normal([1, 0, 1, 3], 1), gpu.normal([1, 2, 1, 3], 2));
    assert_close(&grad(&key, |key| Ok(query.attention(key, key, &Attend::new()).sum(..)))?, &[0.0; 6]);
    Ok(())
}

#[test]
fn a_recurrent_step_is_one_dispatch_each_way() -> Result<()> {
    let gpu = gpu!(limits: None, packing: Packing::Lazy);
    for cell in [CellKind::Lstm, CellKind::Gru] {
        let [short, long] = [3, 13].map(|steps| {
            let inputs = recurrent_inputs(&gpu, cell, [steps, 2, 5]);
            let step = traced(|x: [&Tensor; 5]| {
                let last = |x0: &Tensor| {
                    recur(cell, &[x0, x[1], x[2], x[3], x[4]].map(Tensor::clone)).slice((0, -1))
                };
                Ok([grad(x[0], |x0| Ok(last(x0).sum(..)))?])
            });
            gpu.count(|it| [it.dispatches], || step.call(inputs.each_ref()).unwrap())[0]
        });
        assert_eq!(long - short, 2 * 10, "{cell:?}");
    }
    Ok(())
}

#[test]
fn steps_write_in_place_at_any_size_and_under_any_packing() -> Result<()> {
    for (gpu, sizes) in [
        (gpu!(limits: None), [6, 13, 128]),
        (gpu!(packing: Packing::AroundEveryProgram), [3, 2, 5]),
        (gpu!(limits: Some(low_limits())), [3, 2, 5]),
    ] {
        let inputs = recurrent_inputs(&gpu, CellKind::Lstm, sizes);
        assert_like_cpu(&inputs.each_ref(), with_gradients(|x| recur(CellKind::Lstm, x)));
    }
    Ok(())
}
