use std::sync::{Arc, Mutex};

use quadrel::prelude::*;
use quadrel::{Distribution, Fan};

use crate::support::{
    assert_close, assert_within, bits, classification, classifier, device, device_with_threads, normal,
    values, weight_bits,
};

#[test]
fn fit_learns_and_logs_each_epoch() -> Result<()> {
    let device = device();
    let ((x, y), mut model) = (classification(500, &device), classifier(1, &device)?);
    let history = model.fit(&x, &y).epochs(12).validation_split(0.2).verbose(false).run()?;

    let names: Vec<_> = history.epochs[0].iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["loss", "accuracy", "val_loss", "val_accuracy"]);
    let accuracy = history.get("val_accuracy").unwrap();
    assert!(accuracy.len() == 12 && accuracy[11] > 0.9, "{accuracy:?}");
    let held_out = model.evaluate_with(x.slice(400..), y.slice(400..)).batch_size(32).run()?;
    assert_eq!(history.epochs[11].get("val_loss"), Some(held_out.loss));
    assert_eq!(model.optimizer().unwrap().iterations()?, 12 * 13, "400 rows, and a short last batch");
    Ok(())
}

#[test]
fn seeded_runs_are_bit_identical_at_any_thread_count_and_when_eager() -> Result<()> {
    let run = |seed: u64, threads: usize, eagerly: bool| -> Result<_> {
        let device = device_with_threads(threads);
        let (x, y) = (normal([700, 150], 1, &device), normal([700, 5], 2, &device).argmax(1));
        let mut model =
            Sequential::on(&device).seeded(seed).add(Dense::new(200).activation(Gelu)).add(Dropout::new(0.3));
        model.push(Dense::new(5).activation(Softmax))?;
        model.run_eagerly(eagerly);
        model.compile(Adam::default(), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
        Ok((model.fit(&x, &y).epochs(3).batch_size(300).verbose(false).run()?, weight_bits(&model)))
    };
    let first = run(1, 1, false)?;
    assert!(run(1, 2, false)? == first && run(1, 7, false)? == first && run(1, 2, true)? == first);
    assert!(run(2, 1, false)?.1 != first.1);
    Ok(())
}

#[test]
fn an_unshuffled_epoch_is_its_steps_with_no_padding() -> Result<()> {
    let device = device();
    let ((x, y), mut fitted) = (classification(70, &device), classifier(1, &device)?);
    let mut stepped = fitted.clone();
    let history = fitted.fit(&x, &y).shuffle(false).verbose(false).run()?;

    let mut total = 0.0;
    for rows in [0..32, 32..64, 64..70] {
        total += f64::from(stepped.train_on_batch(x.slice(rows.clone()), y.slice(rows.clone()))?.loss)
            * rows.len() as f64;
    }
    assert_eq!(weight_bits(&fitted), weight_bits(&stepped));
    assert_within(&[history.epochs[0].loss.into()], &[total / 70.0], 1e-6, 0.0, "the mean over rows");
    Ok(())
}

#[test]
fn each_epoch_takes_every_row_once_in_a_new_order() -> Result<()> {
    let (device, seen) = (device(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let spy = Lambda::of(move |[x]| {
        log.lock().unwrap().extend(x.to_vec::<f32>()?.into_iter().filter(|&row| row > 0.0));
        Ok([x.clone()])
    });
    let x = Tensor::linspace(1.0, 50.0, 50, &device).round().expand_dims(1);
    let mut model = Sequential::on(&device).seeded(3).add(spy).add(Dense::new(1));
    model.compile(SGD::new(0.0), MeanSquaredError::new())?;
    model.fit(&x, &x).epochs(2).batch_size(8).verbose(false).run()?;

    let mut seen = seen.lock().unwrap();
    let (first, second) = seen.split_at_mut(50);
    assert_ne!(first, second);
    for epoch in [first, second] {
        epoch.sort_by(f32::total_cmp);
        assert_eq!(epoch, x.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn predict_and_evaluate_do_not_depend_on_how_the_rows_are_batched() -> Result<()> {
    let device = device();
    let ((x, y), model) = (classification(2500, &device), classifier(1, &device)?);
    let all = model.predict(&x)?;
    assert_eq!(bits(&all), bits(&model.apply(&x)?));
    assert_eq!(bits(&model.predict(x.slice(-1..))?), bits(&all.slice(-1..)));

    let logs = model.evaluate(&x, &y)?;
    assert_close(&SparseCategoricalCrossentropy::new().compute(&y, &all)?, &[logs.loss.into()]);
    assert_close(&all.argmax(1).equal(&y).mean(..), &[logs.get("accuracy").unwrap().into()]);
    Ok(())
}

#[test]
fn labels_may_come_as_users_have_them() -> Result<()> {
    let device = device();
    let ((x, y), model) = (classification(20, &device), classifier(1, &device)?);
    let want = model.evaluate(&x, &y)?;
    assert_eq!(model.evaluate(&x, y.expand_dims(1))?, want);
    assert_eq!(model.evaluate(&x, y.cast(DType::F32))?, want);

    let mut model = Sequential::on(&device).add(Dense::new(1).activation(Sigmoid));
    model.compile(SGD::default(), BinaryCrossentropy::new())?.metric(Accuracy);
    let yes = y.equal(0);
    assert_eq!(model.evaluate(&x, &yes)?, model.evaluate(&x, yes.cast(DType::F32).expand_dims(1))?);
    Ok(())
}

#[test]
fn saturated_outputs_still_have_the_right_loss_and_gradient() -> Result<()> {
    let device = device();
    let (x, zero) = (Tensor::new([[200.0, -200.0]], &device), Tensor::new([[0.0, 0.0]], &device));
    let sparse =
        |x: &Tensor| SparseCategoricalCrossentropy::new().compute(&Tensor::new([1], &device), &x.softmax(-1));
    let binary = |x: &Tensor| BinaryCrossentropy::new().compute(&zero, &x.sigmoid());
    for ((loss, gradient), want) in
        [(value_and_grad(&x, sparse)?, [400.0, 1.0, -1.0]), (value_and_grad(&x, binary)?, [100.0, 0.5, 0.0])]
    {
        assert_close(&Tensor::concat([loss.flatten(), gradient.flatten()], 0)?, &want);
    }
    assert_close(&grad(&zero, binary)?, &[0.25, 0.25]);
    Ok(())
}

#[test]
fn initializers_have_the_variance_that_they_promise() -> Result<()> {
    let device = device();
    let cases = [
        (Init::GlorotUniform, 2.0 / 500.0),
        (Init::GlorotNormal, 2.0 / 500.0),
        (Init::HeUniform, 2.0 / 100.0),
        (Init::HeNormal, 2.0 / 100.0),
        (Init::LecunUniform, 1.0 / 100.0),
        (Init::LecunNormal, 1.0 / 100.0),
        (
            Init::VarianceScaling { scale: 3.0, fan: Fan::Out, distribution: Distribution::Normal },
            3.0 / 400.0,
        ),
        (Init::RandomUniform { min: -3.0, max: 3.0 }, 3.0),
        (Init::RandomNormal { mean: 0.0, stddev: 2.0 }, 4.0),
    ];
    for (init, variance) in cases {
        let sample = init.sample(&[2, 2, 25, 100].into(), 0, &device)?;
        assert_within(&values(&sample.square().mean(..)), &[variance], 0.05, 0.0, &format!("{init:?}"));
    }
    assert_close(
        &Init::Identity { gain: 1.0 }.sample(&[2, 3].into(), 0, &device)?,
        &[1.0, 0.0, 0.0, 0.0, 1.0, 0.0],
    );
    Ok(())
}

#[test]
fn the_summary_lists_shapes_and_sizes() {
    let model =
        Sequential::on(&device()).input([4, 5]).add(Flatten::new()).add(Dense::new(100).named("wide"));
    let model = model.add(BatchNormalization::new()).add(Dense::new(3)).add(Dense::new(1));
    let summary = model.summary().to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "wide (Dense) ┆ [None, 100] ┆ 2,100",
        "dense_1 (Dense) ┆ [None, 1] ┆ 4",
        "Total params: 2,807",
        "Non-trainable params: 200",
    ] {
        assert!(summary.contains(line), "{summary}");
    }
}
