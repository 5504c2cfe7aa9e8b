use std::cell::RefCell;

use quadrel::History;
use quadrel::prelude::*;

use crate::samples::{assert_like_keras, linear_classifier};
use crate::support::{assert_mentions, device, weight_bits};

const SCRIPT: [f32; 12] = [5.0, 4.0, 4.5, 3.95, 4.2, 3.0, 3.1, 3.2, 3.3, 3.4, 3.5, 3.6];

/// Trains with a figure `s` that follows the script.
fn scripted(model: &mut Model, x: &Tensor, y: &Tensor, callback: impl Callback) -> Result<History> {
    let script = LambdaCallback::new().on_epoch_end(|run| run.log("s", SCRIPT[run.epoch()]));
    model
        .fit(x, y)
        .epochs(SCRIPT.len())
        .shuffle(false)
        .callback(script)
        .callback(callback)
        .verbose(false)
        .run()
}

#[test]
fn hooks_come_in_keras_s_order_with_the_logs_so_far() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let (first, calls) = (model.test_on_batch(x.slice(..4), y.slice(..4))?, RefCell::new(Vec::new()));
    let note = |hook: &'static str| {
        let calls = &calls;
        move |run: &mut Run| {
            let figures = run.logs().map_or(0, |logs| logs.iter().count());
            calls.borrow_mut().push(format!("{hook} {}.{}:{figures}", run.epoch(), run.step()));
            Ok(())
        }
    };
    let train = LambdaCallback::new().on_train_begin(note("train")).on_train_end(note("/train"));
    let epoch = train.on_epoch_begin(note("epoch")).on_epoch_end(note("/epoch"));
    let test = epoch.on_test_begin(note("test")).on_test_end(note("/test"));
    let all =
        test.on_train_batch_begin(note("step")).on_train_batch_end(note("/step")).on_train_batch_end(|run| {
            if run.step() == 0 {
                assert_eq!(run.logs()?, first);
            } else {
                run.stop_training();
            }
            Ok(())
        });
    let fit = model.fit(&x, &y).epochs(5).batch_size(4).shuffle(false).validation_data(&x, &y);
    assert_eq!(fit.callback(all).verbose(false).run()?.epochs.len(), 1);
    let want = "train 0.0:0, epoch 0.0:0, step 0.0:0, /step 0.0:3, step 0.1:3, /step 0.1:3, \
                test 0.2:3, /test 0.2:6, /epoch 0.2:6, /train 0.2:6";
    assert_eq!(calls.into_inner().join(", "), want);
    Ok(())
}

#[test]
fn early_stopping_stops_where_keras_does_with_the_best_weights() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let (start, x, y) = linear_classifier(&device)?;
    let watch = || EarlyStopping::new().monitor("s").mode(Mode::Min).restore_best_weights(true);
    for (mut stopping, epochs, best) in [
        (watch(), 3, 1),
        (watch().patience(2), 8, 5),
        (watch().patience(2).min_delta(0.1), 4, 1),
        (watch().patience(3).baseline(3.5), 3, 1),
        (watch().mode(Mode::Max).patience(1).start_from_epoch(3), 6, 4),
    ] {
        let (mut model, mut short) = (start.clone(), start.clone());
        assert_eq!(scripted(&mut model, &x, &y, &mut stopping)?.epochs.len(), epochs);
        assert_eq!((stopping.stopped_epoch(), stopping.best_epoch()), (Some(epochs - 1), Some(best)));
        assert_eq!(stopping.best(), Some(SCRIPT[best]));
        short.fit(&x, &y).epochs(best + 1).shuffle(false).verbose(false).run()?;
        assert_eq!(weight_bits(&model), weight_bits(&short));
    }
    Ok(())
}

#[test]
fn the_snapshot_of_the_best_weights_is_copied_on_write() -> Result<()> {
    let device = device();
    let (mut model, x, y) = linear_classifier(&device)?;
    let bytes = RefCell::new(Vec::new());
    let meter = || {
        LambdaCallback::new().on_epoch_end(|_| {
            bytes.borrow_mut().push(device.memory().live_bytes);
            Ok(())
        })
    };
    let stopping = EarlyStopping::new().monitor("loss").restore_best_weights(true);
    model
        .fit(&x, &y)
        .epochs(3)
        .callback(meter())
        .callback(stopping)
        .callback(meter())
        .verbose(false)
        .run()?;
    let (bytes, weights) = (bytes.into_inner(), 4 * model.count_params());
    assert_eq!(bytes.iter().map(|it| it - bytes[0]).collect::<Vec<_>>(), [0, 0, weights, 0, weights, 0]);
    Ok(())
}

#[test]
fn a_metric_says_which_way_is_better_and_a_missing_figure_is_an_error() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let mut stopping = EarlyStopping::new().monitor("val_accuracy").patience(9);
    let fit = model.fit(&x, &y).epochs(10).validation_data(&x, &y).validation_freq(2);
    let accuracies = fit.callback(&mut stopping).verbose(false).run()?.get("val_accuracy").unwrap();
    assert!(accuracies[0] < stopping.best().unwrap(), "{accuracies:?}");
    assert_eq!((stopping.best(), stopping.stopped_epoch()), (accuracies.into_iter().reduce(f32::max), None));

    let known = r#"one of ["loss", "accuracy", "weighted_accuracy", "s"]"#;
    assert_mentions(scripted(&mut model, &x, &y, EarlyStopping::new()), &["`monitor`", known, "val_loss"]);
    assert_mentions(scripted(&mut model, &x, &y, EarlyStopping::new().monitor("s")), &["`mode`"]);
    assert_mentions(scripted(&mut model, &x, &y, ReduceLROnPlateau::new().factor(1.0)), &["`factor`"]);
    assert_mentions(scripted(&mut model, &x, &y, SwapEMAWeights::new()), &["use_ema"]);
    Ok(())
}

#[test]
fn the_learning_rate_is_set_as_in_keras() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let rates = |history: History| {
        history.get("learning_rate").unwrap().into_iter().map(f64::from).collect::<Vec<_>>()
    };
    let plateau = ReduceLROnPlateau::new()
        .monitor("s")
        .mode(Mode::Min)
        .patience(1)
        .factor(0.5)
        .cooldown(2)
        .min_lr(0.02);
    let want = [0.2, 0.2, 0.2, 0.1, 0.1, 0.05, 0.05, 0.025, 0.025, 0.02, 0.02, 0.02];
    assert_like_keras(&rates(scripted(&mut model, &x, &y, plateau)?), &want);

    let scheduler = || LearningRateScheduler::new(|epoch, rate| if epoch == 1 { rate / 2.0 } else { rate });
    assert_like_keras(&rates(scripted(&mut model, &x, &y, scheduler())?)[..3], &[0.02, 0.01, 0.01]);
    model.compile(SGD::new(CosineDecay::new(0.1, 5)), SparseCategoricalCrossentropy::new())?;
    assert_mentions(scripted(&mut model, &x, &y, scheduler()), &["follows a schedule"]);
    assert_mentions(scripted(&mut model, &x, &y, ReduceLROnPlateau::new()), &["follows a schedule"]);
    Ok(())
}

#[test]
fn a_nan_ends_training_at_its_step() -> Result<()> {
    let (model, x, y) = linear_classifier(&device())?;
    let x = x.slice_update(5, f32::NAN);
    let fit = |guard: &mut TerminateOnNaN| {
        model.clone().fit(&x, &y).epochs(3).batch_size(2).shuffle(false).callback(guard).verbose(false).run()
    };
    let mut guard = TerminateOnNaN::new();
    assert_eq!((fit(&mut guard)?.epochs.len(), guard.stopped_at()), (1, Some((0, 2))));
    assert_mentions(fit(&mut guard.raise_error(true)), &["NaN", "step 2 of epoch 0"]);
    Ok(())
}

#[test]
fn the_averages_are_validated_and_kept_without_disturbing_training() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let (mut start, x, y) = linear_classifier(&device)?;
    start.compile(SGD::new(0.2).use_ema(true).ema_momentum(0.8), SparseCategoricalCrossentropy::new())?;
    let fit = |model: &mut Model, mut callback: &mut dyn Callback| {
        let fit = model.fit(&x, &y).epochs(3).batch_size(4).shuffle(false).validation_data(&x, &y);
        fit.callback(&mut callback).verbose(false).run()
    };
    let (mut plain, mut last_step) = (start.clone(), Vec::new());
    let mut note = LambdaCallback::new().on_epoch_end(|run| {
        last_step.push(weight_bits(run.model()));
        Ok(())
    });
    let raw = fit(&mut plain, &mut note)?;
    drop(note);
    let averaged = plain.evaluate_with(&x, &y).batch_size(4).run()?.loss;
    assert_ne!(raw.epochs[2].get("val_loss"), Some(averaged));

    for swap_on_epoch in [false, true] {
        let mut model = start.clone();
        let history = fit(&mut model, &mut SwapEMAWeights::new().swap_on_epoch(swap_on_epoch))?;
        assert_eq!(
            (history.get("loss"), history.epochs[2].get("val_loss")),
            (raw.get("loss"), Some(averaged))
        );
        assert_eq!(weight_bits(&model), weight_bits(&plain));
    }

    let failing = LambdaCallback::new().on_test_begin(|_| Err(Error::other("gave up")));
    let fit = start.fit(&x, &y).batch_size(4).shuffle(false).validation_data(&x, &y).verbose(false);
    assert_mentions(fit.callback(SwapEMAWeights::new()).callback(failing).run(), &["gave up"]);
    assert_eq!(weight_bits(&start), last_step[0]);
    Ok(())
}
