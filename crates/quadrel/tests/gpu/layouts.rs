//! Packing is lazy, and the counters prove it.

use quadrel::gpu::{Counters, Packing};
use quadrel::prelude::*;

use crate::support::{Function, assert_close, bits, classification, classifier, normal, values};
use crate::{Gpu, assert_like_cpu, gpu};

fn conversions(counters: Counters) -> [usize; 2] {
    [counters.packs, counters.unpacks]
}

/// The packs and unpacks of `op` on `x`, which must be the same eager and replayed.
#[track_caller]
pub fn converted(gpu: &Gpu, x: &Tensor, op: impl Fn(&Tensor) -> Tensor) -> [usize; 2] {
    let function = traced(|[x]| Ok([op(x)]));
    (0..2).for_each(|_| drop(function.call([x]).unwrap()));
    let eager = gpu.count(conversions, || op(x));
    assert_eq!(gpu.count(conversions, || function.call([x]).unwrap()), eager, "replayed");
    eager
}

/// The same values, made by an unpacked program.
pub fn unpacked(x: &Tensor) -> Tensor {
    x.gather(&Tensor::arange(x.dim(-1), x.device()), -1)
}

#[test]
fn a_chain_of_packed_programs_packs_once_at_most_and_never_unpacks() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (x, weights, bias) = (gpu.normal([7, 9], 1), gpu.normal([9, 9], 2), gpu.normal([9], 3));
    let chain = |x: &Tensor| (x.matmul(&weights).matmul(&weights) + &bias).tanh().softmax(-1).sum(0);
    assert_eq!(converted(&gpu, &x, chain), [0, 0]);
    assert_eq!(converted(&gpu, &unpacked(&x), chain), [1, 0]);
    assert_eq!(bits(&chain(&unpacked(&x))), bits(&chain(&x)));
    Ok(())
}

#[test]
fn a_mixed_chain_converts_exactly_at_its_boundaries() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (x, weights) = (gpu.normal([6, 10], 1), gpu.normal([10, 10], 2));
    let order = unpacked(&Tensor::arange(10, &gpu.device).flip(0));
    let shuffle = |x: Tensor| x.gather(&order, 1);
    assert_eq!(converted(&gpu, &x, |x| shuffle(shuffle(x.matmul(&weights)))), [0, 1]);
    assert_eq!(converted(&gpu, &x, |x| shuffle(shuffle(x.matmul(&weights)).matmul(&weights)).exp()), [2, 2]);
    // Rows of 10 become rows of 15, and every texel changes.
    assert_eq!(converted(&gpu, &x, |x| x.exp().reshape([4, 15]).sum(1)), [1, 1]);
    assert_eq!(converted(&gpu, &x, |x| x.exp().reshape([2, 3, 10]).sum(1)), [0, 0]);
    Ok(())
}

#[test]
fn converting_around_every_program_gives_the_same_for_more_work() -> Result<()> {
    let run = |gpu: Gpu| {
        let (x, mut result) = (gpu.normal([5, 6], 1), None);
        (gpu.count(conversions, || result = Some(x.exp().tanh().sqrt())), bits(&result.unwrap()))
    };
    let [lazy, around, never] = [
        gpu!(packing: Packing::Lazy),
        gpu!(packing: Packing::AroundEveryProgram),
        gpu!(packing: Packing::Never),
    ]
    .map(run);
    assert_eq!([lazy.0, around.0, never.0], [[0, 0], [3, 3], [0, 0]]);
    assert!(lazy.1 == around.1 && lazy.1 == never.1);
    Ok(())
}

#[test]
fn conversions_are_temporary_and_leave_the_tapes_values_alone() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (x, weights) = (unpacked(&gpu.normal([5, 7], 1)), gpu.normal([7, 7], 2));
    let (live, before) = (gpu.backend.counters().live_bytes, bits(&x));
    assert_like_cpu(&[&x, &weights], |inputs| {
        grad(&inputs[0], |x| {
            Ok((unpacked(&x.matmul(&inputs[1])).matmul(&inputs[1]) * x.flip(1)).square().sum(..))
        })
        .unwrap()
    });
    assert_eq!((gpu.backend.counters().live_bytes, bits(&x)), (live, before));
    assert_eq!(gpu.count(conversions, || x.exp()), [1, 0], "it is still unpacked");
    Ok(())
}

#[test]
fn a_weight_in_the_other_layout_is_converted_once_for_each_value() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (x, values) = (gpu.normal([5, 7], 1), [2, 3].map(|seed| gpu.normal([7, 7], seed)));
    let (live, weight) = (gpu.backend.counters().live_bytes, Variable::new(&values[0])?);
    let function = traced(|[x]| Ok([x.matmul(&weight.value())]));
    for value in &values {
        weight.assign(&unpacked(value))?;
        let calls = || {
            (0..3).for_each(|_| assert_eq!(bits(&function.call([&x]).unwrap()[0]), bits(&x.matmul(value))))
        };
        assert_eq!(gpu.count(conversions, calls), [1, 0]);
    }
    drop(function);
    drop(weight);
    assert_eq!(gpu.backend.counters().live_bytes, live);
    Ok(())
}

#[test]
fn both_layouts_upload_and_download_directly_at_every_rank() -> Result<()> {
    for gpu in [gpu!(packing: Packing::Lazy), gpu!(packing: Packing::Never)] {
        for shape in [
            &[][..],
            &[1],
            &[5],
            &[3, 1],
            &[70, 67],
            &[2, 3, 8],
            &[2, 1, 3, 7],
            &[2, 2, 2, 2, 3],
            &[1, 3, 1, 2, 2, 9],
        ] {
            let floats = normal(shape, 1, &Device::new(Cpu::default()));
            for host in [(&floats * 1e9).cast(DType::I32), floats.greater(0.0), floats] {
                let round_trip = || assert_eq!(bits(&host.to_device(&gpu.device).deep_copy()), bits(&host));
                assert_eq!(
                    gpu.count(|it| [it.dispatches, it.readbacks], round_trip),
                    [1, 1],
                    "{}",
                    host.spec()
                );
            }
        }
    }
    Ok(())
}

#[test]
fn scalars_and_tiny_inputs_are_uniforms_with_no_texture() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (column, index) = (Tensor::new([[1.0], [2.0], [3.0]], &gpu.device), Tensor::new([4, 0], &gpu.device));
    assert_eq!(gpu.backend.counters().live_bytes, 0);

    let x = unpacked(&Tensor::ones([3, 5], &gpu.device).cumsum(1));
    assert_eq!(
        gpu.count(conversions, || assert_close(&x.gather(&index, 1), &[5.0, 1.0, 5.0, 1.0, 5.0, 1.0])),
        [0, 0]
    );
    assert_eq!(
        gpu.count(conversions, || assert_close(
            &(&column * 2.0).matmul(&Tensor::new([[1.0]], &gpu.device)),
            &[2.0, 4.0, 6.0]
        )),
        [0, 0]
    );
    Ok(())
}

#[test]
fn padding_lanes_never_reach_a_result() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy, poison_padding: true);
    assert_close(&(Tensor::ones([2, 2], &gpu.device) / Tensor::full([2], 2.0, &gpu.device)), &[0.5; 4]);
    let x = gpu.normal([3, 3], 1).abs();
    for function in [|x| x / x.t(), Tensor::log, Tensor::rsqrt, |x| x.softmax(-1)] as [Function; 4] {
        assert_like_cpu(&[&x], |x| {
            function(&x[0]).matmul(&x[0]).matmul_transposed(&x[0], false, true).sum(..)
        });
    }
    let wide = gpu.normal([3, 5], 2);
    for shape in [&[][..], &[1], &[1, 1]] {
        assert_like_cpu(&[&wide, &gpu.normal(shape, 3)], |x| {
            (&x[0] / x[1].exp() + x[1].exp() / &x[0]).max(-1)
        });
    }
    let channels = Tensor::full([128, 224, 4], 225, &gpu.device).unstack(-1);
    assert!(channels.iter().flat_map(values).all(|value| value == 225.0));
    Ok(())
}

#[test]
fn a_training_step_is_one_submit_and_memory_stays_flat() -> Result<()> {
    let gpu = gpu!();
    let ((x, y), mut model) = (classification(64, &gpu.device), classifier(1, &gpu.device)?);
    let (weights, optimizer) = (model.trainable_variables(), Optimizer::new(Adam::default()));
    let loss = SparseCategoricalCrossentropy::new();
    let step = traced(|[x, y]| Ok([optimizer.minimize(&weights, || loss.compute(y, &model.apply(x)?))?]));
    let steps = |count: usize| (0..count).for_each(|_| drop(step.call([&x, &y]).unwrap()));
    steps(10);
    let held = |counters: Counters| [counters.live_bytes, counters.pooled_bytes];
    let after_ten = held(gpu.backend.counters());
    assert_eq!(
        gpu.count(|it| [it.submits, it.readbacks, it.allocations, it.compilations], || steps(990)),
        [990, 0, 0, 0]
    );
    assert_eq!(held(gpu.backend.counters()), after_ten);

    // Once its step is traced, an epoch of any length reads back its labels once and its two totals once.
    let mut epoch = || model.fit(&x, &y).batch_size(2).verbose(false).run().unwrap();
    epoch();
    assert_eq!(gpu.count(|it| [it.readbacks], epoch), [3]);
    Ok(())
}

#[test]
fn a_second_prediction_compiles_and_creates_nothing() -> Result<()> {
    let gpu = gpu!();
    let on = || Sequential::on(&gpu.device);
    for (model, shape) in [
        (classifier(1, &gpu.device)?, &[5, 4][..]),
        (on().add(Conv2D::new(6, 3)).add(BatchNormalization::new()).add(Flatten::new()), &[2, 9, 9, 3]),
        (on().add(LSTM::new(7).return_sequences(true)).add(LayerNormalization::new()), &[3, 6, 5]),
    ] {
        let predict = || values(&model.predict(gpu.normal(shape, 1)).unwrap());
        predict();
        assert_eq!(gpu.count(|it| [it.compilations, it.allocations, it.submits], predict), [0, 0, 1]);
    }
    Ok(())
}

#[test]
fn an_upload_does_not_overtake_the_ops_that_wait() -> Result<()> {
    let gpu = gpu!();
    let doubled: Vec<_> = (0..4).map(|value| Tensor::new([value as f32; 8], &gpu.device) * 2.0).collect();
    (0..4).for_each(|value| assert_close(&doubled[value], &[2.0 * value as f64; 8]));
    Ok(())
}

#[test]
fn a_fused_chain_and_a_product_with_its_epilogue_are_one_dispatch_each() -> Result<()> {
    let gpu = gpu!(limits: None);
    let (x, weights, bias) = (gpu.normal([9, 9], 1), gpu.normal([9, 9], 2), gpu.normal([9], 3));
    let function =
        traced(|[x, weights, bias]| Ok([Gelu.apply(&(Silu.apply(&(x * 2.0)).matmul(weights) + bias))]));
    assert_eq!(gpu.count(|it| [it.dispatches], || function.call([&x, &weights, &bias]).unwrap()), [2]);
    Ok(())
}

#[test]
fn many_tiny_ops_keep_the_pool_bounded() -> Result<()> {
    let gpu = gpu!();
    let mut total = Tensor::zeros([8], &gpu.device);
    let [submits] = gpu.count(|it| [it.submits], || (0..50_000).for_each(|_| total += 1.0));
    assert!(submits < 500, "small ops share their submissions, of which there were {submits}");
    assert_eq!(gpu.backend.counters().allocations, 2);
    assert_close(&total, &[50_000.0; 8]);

    drop(total);
    gpu.device.trim();
    let counters = gpu.backend.counters();
    assert_eq!((counters.live_bytes, counters.pooled_bytes, gpu.device.memory().cached_bytes), (0, 0, 0));
    Ok(())
}

#[test]
fn a_plan_tells_of_each_dispatch_its_time_and_of_each_conversion_its_cause() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy, timed: true);
    let (x, weights) = (unpacked(&gpu.normal([7, 9], 1)), gpu.normal([9, 9], 2));
    let function = traced(|[x]| Ok([unpacked(&x.matmul(&weights))]));
    (0..3).for_each(|_| drop(function.call([&x]).unwrap()));
    let [dispatches] = gpu.count(|counters| [counters.dispatches], || function.call([&x]).unwrap());

    let plan = function.explain();
    let times: Vec<f64> =
        plan.lines().filter_map(|line| line.split_once("µs")?.0.trim().parse().ok()).collect();
    assert!(times.len() == dispatches && times.iter().sum::<f64>() > 0.0, "{plan}");
    assert!(
        plan.contains(
            "pack 63 elements: the packed matmul needs `lhs` packed in rows of 9, and it came unpacked"
        ),
        "{plan}"
    );
    assert!(plan.contains("unpacked, and the packed matmul left it packed in rows of 9"), "{plan}");
    Ok(())
}
