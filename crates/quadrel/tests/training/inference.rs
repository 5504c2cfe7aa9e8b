use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quadrel::prelude::*;

use crate::samples::linear_classifier;
use crate::support::{assert_close, assert_mentions, bits, device, values, wave};

#[test]
fn large_activations_of_small_inputs_make_the_default_batch_small() -> Result<()> {
    let (device, largest) = (device(), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&largest);
    // Each row takes 4 bytes, and 4 MiB on its way. No output needs that, so the test does not compute it.
    let wide = Lambda::of(move |[x]| {
        if !quadrel::is_inferring() {
            seen.fetch_max(x.dim(0), Ordering::Relaxed);
        }
        drop(x.broadcast_to([x.dim(0), 1 << 20]).exp());
        Ok([x * 2.0])
    });
    let (mut model, x) = (Sequential::on(&device).add(Identity::new()), wave([100, 1], 0.0, &device));
    model.predict(&x)?;
    model.push(wide)?;
    model.compile(SGD::default(), MeanSquaredError::new())?;
    assert_eq!(bits(&model.predict(&x)?), bits(&(&x * 2.0)));
    assert_eq!(model.evaluate(&x, &x * 2.0)?.loss, 0.0);
    assert_eq!(largest.load(Ordering::Relaxed), 16);
    Ok(())
}

#[test]
fn a_stateful_layer_gets_its_batches_in_order() -> Result<()> {
    let device = device();
    let mut model = Sequential::on(&device).seeded(1).input([2, 3]).add(SimpleRNN::new(2).stateful(true));
    model.compile(SGD::default(), MeanSquaredError::new())?;
    let x = wave([6, 2, 3], 0.0, &device);
    let stepped = [0..2, 2..4, 4..6].map(|rows| model.predict_on_batch(x.slice(rows)).unwrap());
    let want = Tensor::concat(&stepped, 0)?;

    model.reset_states()?;
    assert_close(&model.predict_with(&x).batch_size(2).run()?, &values(&want));
    model.reset_states()?;
    assert!(model.evaluate_with(&x, &want).batch_size(2).run()?.loss < 1e-10);
    model.reset_states()?;
    assert_close(&model.predict_with(&x).batch_size(2).steps(1).run()?, &values(&stepped[0]));
    model.fit(&x, &want).batch_size(2).shuffle(false).validation_data(&x, &want).verbose(false).run()?;
    Ok(())
}

#[test]
fn a_loss_that_depends_on_the_batches_is_evaluated_in_keras_s() -> Result<()> {
    let device = device();
    let mut model = Sequential::on(&device).add(Identity::new());
    model.compile(SGD::default(), MeanAbsoluteError::new().reduction(Reduction::Sum))?;
    let x = Tensor::ones([128, 1], &device);
    assert_eq!(model.evaluate(&x, x.zeros_like())?.loss, 32.0);
    Ok(())
}

#[test]
fn a_compiled_step_does_not_take_an_input_for_a_target() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    (0..3).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    assert_mentions(model.train_on_batch([&x, &y], NO_TARGETS), &["`x`", "1 inputs"]);
    assert_mentions(model.predict_with(&x).batch_size(0).run(), &["batch_size"]);
    Ok(())
}
