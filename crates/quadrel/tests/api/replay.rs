//! The hazards of tracing. Replay must never change a result.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use quadrel::prelude::*;

use crate::support::{
    assert_close, assert_mentions, bits, device, device_with_threads, normal, values, weight_bits,
};

#[test]
fn a_function_runs_twice_for_each_shape_and_is_then_replayed() -> Result<()> {
    let (device, calls) = (device(), AtomicUsize::new(0));
    let function = traced(|[x]| {
        calls.fetch_add(1, Relaxed);
        Ok([((x + Tensor::new([1.0], &device)) * 2.0).sum(..)])
    });
    for round in 0..5 {
        for len in [3, 4] {
            let [y] = function.call([&Tensor::full([len], round as f32, &device)])?;
            assert_close(&y, &[(2 * len * (round + 1)) as f64]);
        }
    }
    assert_eq!(calls.load(Relaxed), 4);
    assert!(
        function.explain().contains("f32[] = add, mul, sum"),
        "one fused kernel:\n{}",
        function.explain()
    );
    Ok(())
}

#[test]
fn branching_on_data_falls_back_and_assigns_once() -> Result<()> {
    let device = device();
    let count = Variable::new(&Tensor::new(0, &device))?;
    let function = traced(|[x]| {
        count.update(|count| count + 1)?;
        Ok([if x.sum(..).to_scalar::<f32>()? > 0.0 { x * count.value().cast(DType::F32) } else { -x }])
    });
    for (x, want) in [(5.0, 5.0), (-3.0, 3.0), (5.0, 15.0), (-1.0, 1.0)] {
        assert_close(&function.call([&Tensor::new(x, &device)])?[0], &[want]);
    }
    assert!(function.explain().contains("reads a tensor's values"));
    Ok(())
}

#[test]
fn a_failed_call_assigns_nothing() -> Result<()> {
    let device = device();
    let count = Variable::new(&Tensor::new(0.0, &device))?;
    let function = traced(|[index]| {
        count.update(|count| count + 1.0).map(|()| [Tensor::ones([2], &device).gather(index, 0)])
    });
    for eagerly in [false, true] {
        function.run_eagerly(eagerly);
        for _ in 0..4 {
            function.call([&Tensor::new(1, &device)])?;
            assert_mentions(function.call([&Tensor::new(2, &device)]), &["index 2"]);
        }
    }
    assert_close(&count.value(), &[8.0]);
    Ok(())
}

#[test]
fn reading_host_state_falls_back() -> Result<()> {
    let device = device();
    let as_number: fn(&Tensor, f32) -> Tensor = |x, factor| x * factor;
    for scale in [as_number, |x, factor| x * Tensor::new([factor], x.device())] {
        let calls = AtomicUsize::new(0);
        let function = traced(|[x]| Ok([scale(x, calls.fetch_add(1, Relaxed) as f32)]));
        for call in 0..5 {
            assert_close(&function.call([&Tensor::ones([1], &device)])?[0], &[call.into()]);
        }
        assert!(function.explain().contains("host state"));
    }
    Ok(())
}

#[test]
fn run_eagerly_sees_host_state_that_changes_late() -> Result<()> {
    let (device, factor) = (device(), Arc::new(AtomicUsize::new(1)));
    let seen = Arc::clone(&factor);
    let mut model = Sequential::on(&device).add(Lambda::new(move |x| x * seen.load(Relaxed) as f32));
    model.run_eagerly(true);
    for value in [1, 1, 1, 7] {
        factor.store(value, Relaxed);
        assert_close(&model.predict(Tensor::ones([1, 1], &device))?, &[value as f64]);
    }
    assert!(model.explain().contains("run_eagerly"));
    Ok(())
}

#[test]
fn structural_edits_make_plans_stale() -> Result<()> {
    let device = device();
    let (x, y) = (normal([8, 3], 1, &device), normal([8, 3], 2, &device));
    let mut model = Sequential::on(&device).input([3]).add(Dense::new(3));
    model.compile(SGD::new(0.1), MeanSquaredError::new())?;
    let warm = |model: &mut Sequential| {
        (0..3).try_for_each(|_| model.train_on_batch(&x, &y).and(model.predict(&x)).map(drop))
    };
    warm(&mut model)?;

    model.push(Tanh)?;
    assert_eq!(bits(&model.predict(&x)?), bits(&model.apply(&x)?));
    warm(&mut model)?;

    let before = weight_bits(&model);
    model.set_trainable(false)?;
    warm(&mut model)?;
    assert_eq!(weight_bits(&model), before);

    model.set_trainable(true)?;
    model.compile(SGD::new(0.0), |_: &Tensor, y_pred: &Tensor| Ok(y_pred * 0.0 + 5.0))?;
    assert_eq!(model.train_on_batch(&x, &y)?.loss, 5.0);
    Ok(())
}

#[test]
fn what_is_derived_from_weights_follows_updates_in_place_and_by_assignment() -> Result<()> {
    let device = device();
    let (x, y) = (normal([4, 70], 1, &device), normal([4, 90], 2, &device));
    let mut model = Sequential::on(&device).input([70]).add(Dense::new(90)).add(BatchNormalization::new());
    model.compile(SGD::new(0.1), MeanSquaredError::new())?;
    for step in 0..6 {
        assert_eq!(bits(&model.predict(&x)?), bits(&model.apply(&x)?));
        if step == 4 {
            model
                .get_layer("dense")?
                .set_weights(&[normal([70, 90], 3, &device), normal([90], 4, &device)])?;
        } else {
            model.train_on_batch(&x, &y)?;
        }
    }
    assert!(model.explain().contains("when a weight has changed"));
    Ok(())
}

#[test]
fn dropout_draws_anew_on_each_replay_and_alike_everywhere() -> Result<()> {
    let masks = |threads: usize, eagerly: bool| -> Result<Vec<_>> {
        let device = device_with_threads(threads);
        let (dropout, x) = (Dropout::new(0.25).seeded(7), Tensor::ones([300, 400], &device));
        let twice = traced(|[x]| Ok([dropout.call(x, true)?.remove(0), dropout.call(x, true)?.remove(0)]));
        twice.run_eagerly(eagerly);
        (0..4).map(|_| Ok(twice.call([&x])?.map(|mask| values(&mask)))).collect()
    };
    let replayed = masks(1, false)?;
    assert!(replayed == masks(3, false)? && replayed == masks(1, true)?);
    let all = replayed.concat();
    assert!((0..all.len()).all(|index| !all[..index].contains(&all[index])));
    let dropped = all[7].iter().filter(|&&value| value == 0.0).count() as f64 / 120_000.0;
    assert!((dropped - 0.25).abs() < 0.01 && all[7].iter().all(|&it| it == 0.0 || it as f32 == 1.0 / 0.75));
    Ok(())
}

#[test]
fn the_learning_rate_and_the_step_count_are_not_constants() -> Result<()> {
    let (device, calls) = (device(), AtomicUsize::new(0));
    let (weights, optimizer) = ([Variable::new(&Tensor::new(0.0, &device))?], Optimizer::new(Adam::new(1.0)));
    let step = traced(|[]| {
        calls.fetch_add(1, Relaxed);
        Ok([optimizer.minimize(&weights, || Ok(weights[0].value()))?])
    });
    // With a constant gradient and the right bias correction, each step is the learning rate.
    (0..5).try_for_each(|_| step.call([]).map(drop))?;
    optimizer.set_learning_rate(10.0)?;
    (0..2).try_for_each(|_| step.call([]).map(drop))?;
    assert_close(&weights[0].value(), &[-25.0]);
    assert_eq!((optimizer.iterations()?, calls.load(Relaxed)), (7, 2));
    Ok(())
}

#[test]
fn many_shapes_share_packed_weights_in_a_bounded_cache() -> Result<()> {
    let device = device();
    let model = Sequential::on(&device).input([64]).add(Dense::new(64));
    let mut cached = Vec::new();
    for rows in 1..=300 {
        let x = Tensor::ones([rows, 64], &device);
        assert_eq!(model.predict(&x)?.dim(0), rows);
        cached.push(model.memory_report().caches.unique);
    }
    assert_eq!(cached[0], cached[299]);
    assert_eq!(model.explain().matches("replays for").count(), 256);
    Ok(())
}

#[test]
fn outputs_alias_nothing() -> Result<()> {
    let device = device();
    let total = Variable::new(&Tensor::zeros([100], &device))?;
    let function = traced(|[x]| {
        let before = total.value();
        total.update(|total| total + x)?;
        Ok([before, total.value(), x.clone()])
    });
    let results: Vec<_> =
        (0..5).map(|_| function.call([&Tensor::ones([100], &device)])).collect::<Result<_>>()?;
    for (call, outputs) in (0..).zip(&results) {
        assert_eq!(outputs.each_ref().map(|output| values(output)[99]), [call, call + 1, 1].map(f64::from));
    }
    Ok(())
}

#[test]
fn a_traced_tensor_that_escapes_is_an_error() -> Result<()> {
    let (device, smuggled) = (device(), Mutex::new(Vec::new()));
    let function = traced(|[x]| {
        smuggled.lock().unwrap().push(x * 2.0);
        Ok([x.clone()])
    });
    function.call([&Tensor::ones([2], &device)])?;
    let escaped = smuggled.lock().unwrap().remove(0);
    assert_eq!(escaped.to_vec::<f32>(), Err(Error::EscapedTrace));
    assert_eq!((&escaped + 1.0).to_vec::<f32>(), Err(Error::EscapedTrace));
    assert_eq!(function.call([&escaped]).unwrap_err(), Error::EscapedTrace);
    assert_eq!(traced(|[]| Ok([&escaped + 1.0])).call([]).unwrap_err(), Error::EscapedTrace);
    Ok(())
}

#[test]
fn traced_functions_nest_and_have_gradients() -> Result<()> {
    let x = Tensor::new(3.0, &device());
    let square = traced(|[x]| Ok([x.square()]));
    let slope = traced(|[x]| Ok([grad(x, |x| Ok(square.call([x])?[0].clone()))?]));
    for _ in 0..4 {
        assert_close(&square.call([&x])?[0], &[9.0]);
        assert_close(&slope.call([&x])?[0], &[6.0]);
        assert_close(&grad(&x, |x| Ok(slope.call([x])?[0].clone()))?, &[2.0]);
    }
    Ok(())
}

#[test]
fn a_plan_does_not_keep_a_variable_alive_or_use_a_dead_one() -> Result<()> {
    let device = device();
    let variable = Mutex::new(Variable::new(&Tensor::new(1.0, &device))?);
    let function = traced(|[]| Ok([variable.lock().unwrap().value() + 1.0]));
    (0..3).try_for_each(|_| function.call([]).map(drop))?;
    let old = std::mem::replace(&mut *variable.lock().unwrap(), Variable::new(&Tensor::new(5.0, &device))?);
    assert_eq!(old.dispose().bytes_freed, 4);
    assert_close(&function.call([])?[0], &[6.0]);
    Ok(())
}

#[test]
fn a_function_over_two_devices_falls_back() -> Result<()> {
    let elsewhere = Variable::new(&Tensor::new(0.0, &device()))?;
    let function = traced(|[x]| elsewhere.update(|count| count + 1.0).map(|()| [x + 1.0]));
    let x = Tensor::new(1.0, &device());
    (0..4).try_for_each(|_| function.call([&x]).map(|[y]| assert_close(&y, &[2.0])))?;
    assert_close(&elsewhere.value(), &[4.0]);
    assert!(function.explain().contains("more than one device"));
    Ok(())
}
