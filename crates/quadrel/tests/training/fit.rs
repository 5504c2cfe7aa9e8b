use quadrel::prelude::*;
use quadrel::{Fit, Logs};

use crate::samples::{assert_logs, labels, linear_classifier, set_waves};
use crate::support::oracle::Oracle;
use crate::support::{assert_mentions, assert_within, classification, classifier, device, wave, weight_bits};

/// The last of two epochs, in order and in batches of 4.
fn fitted(fit: Fit<'_>) -> Result<Logs> {
    Ok(fit.epochs(2).batch_size(4).shuffle(false).verbose(false).run()?.epochs.remove(1))
}

#[test]
fn sample_and_class_weights_follow_keras() -> Result<()> {
    let device = device();
    let (model, x, y) = linear_classifier(&device)?;
    let logs = |loss, weighted_accuracy, val_loss| {
        let trained = [("loss", loss), ("accuracy", 0.428571), ("weighted_accuracy", weighted_accuracy)];
        [trained, [("val_loss", val_loss), ("val_accuracy", 0.0), ("val_weighted_accuracy", 0.0)]].concat()
    };
    let weights = wave([10], 1.0, &device) + 1.0;
    let by_sample = fitted(model.clone().fit(&x, &y).sample_weight(&weights).validation_split(0.3))?;
    assert_logs(&by_sample, &logs(0.895825, 0.486877, 2.23708));
    let by_class =
        fitted(model.clone().fit(&x, &y).class_weight([(0, 3.0), (1, 0.5)]).validation_split(0.3))?;
    assert_logs(&by_class, &logs(1.21009, 0.666667, 1.57742));

    let mut one_hot = model.clone();
    one_hot
        .compile(SGD::new(0.2), CategoricalCrossentropy::new())?
        .metric(Accuracy)
        .weighted_metric(Accuracy);
    let by_class =
        fitted(one_hot.fit(&x, y.one_hot(3)).class_weight([(0, 3.0), (1, 0.5)]).validation_split(0.3))?;
    assert_logs(&by_class, &logs(1.21009, 0.666667, 1.57742));

    let mut apart = model.clone();
    let apart = apart.fit(x.slice(..7), y.slice(..7)).sample_weight(weights.slice(..7));
    let apart =
        apart.validation_data(x.slice(7..), y.slice(7..)).validation_sample_weight(weights.slice(7..));
    assert_eq!(fitted(apart)?, by_sample);
    let one_step = model.clone().train_on_weighted_batch(&x, &y, &weights)?;
    assert_eq!(model.test_on_weighted_batch(&x, &y, &weights)?, one_step);
    assert_ne!(model.test_on_batch(&x, &y)?, one_step);
    Ok(())
}

#[test]
fn masks_reach_the_loss_and_the_metrics_as_in_keras() -> Result<()> {
    let device = device();
    let model = Sequential::on(&device).input_of([3], DType::I32).add(Embedding::new(5, 2).mask_zero(true));
    let mut model = model.add(Dense::new(5).activation(Softmax));
    set_waves(&model)?;
    model
        .compile(SGD::new(0.5), SparseCategoricalCrossentropy::new())?
        .metric(Accuracy)
        .weighted_metric(Accuracy);
    let x = (Tensor::arange(360, &device) * 7 / 4 % 5).reshape([120, 3]);
    let (y, weights) = ((&x + 1) % 5, wave([120, 3], 1.0, &device) + 1.0);

    let logs = fitted(model.fit(x.slice(..10), y.slice(..10)).sample_weight(weights.slice(..10)))?;
    assert_logs(&logs, &[("loss", 1.30875), ("accuracy", 0.772727), ("weighted_accuracy", 0.711982)]);
    let logs = model.evaluate_with(&x, &y).sample_weight(&weights).run()?;
    assert_logs(&logs, &[("loss", 1.13813), ("accuracy", 0.75), ("weighted_accuracy", 0.744463)]);
    Ok(())
}

fn two_heads(device: &Device) -> Result<(Model, Tensor, [Tensor; 2])> {
    let model = Model::functional(device, |g| {
        let x = g.input([4]);
        let kind = x.apply(Dense::new(3).activation(Softmax).named("kind"));
        g.group([kind, x.apply(Dense::new(1).kernel_regularizer(L2::new(0.1)).named("size"))])
    })?;
    set_waves(&model)?;
    Ok((model, wave([10, 4], 0.5, device) * 2.0, [labels(10, 3, device), wave([10, 1], 3.0, device)]))
}

#[test]
fn each_output_has_its_own_loss_weight_and_metrics_as_in_keras() -> Result<()> {
    let device = device();
    let kind = Objective::new(SparseCategoricalCrossentropy::new()).metric(Accuracy);
    let size = Objective::new(MeanSquaredError::new()).loss_weight(0.3).metric(MeanAbsoluteError::new());
    let weights = wave([10], 1.0, &device) + 1.0;
    for objectives in [[kind.clone(), size.clone()], [size.output("size"), kind.output("kind")]] {
        let (mut model, x, y) = two_heads(&device)?;
        model.compile(SGD::new(0.1), objectives)?;
        let losses = [("loss", 1.3688), ("kind_loss", 1.22319), ("size_loss", 0.459925)];
        let want = [&losses[..], &[("kind_accuracy", 0.4), ("size_mean_absolute_error", 0.64299)]].concat();
        assert_logs(&fitted(model.fit(&x, &y).sample_weight([&weights, &(2.0 - &weights)]))?, &want);
    }
    Ok(())
}

#[test]
fn an_output_without_a_loss_needs_no_targets() -> Result<()> {
    let (mut model, x, y) = two_heads(&device())?;
    let (size, before) = (|| Objective::new(MeanSquaredError::new()), weight_bits(&model));
    model.compile(SGD::new(0.1), [size().output("size")])?;
    assert_eq!(model.evaluate(&x, &y[1])?, model.evaluate(&x, &y)?);
    model.train_on_batch(&x, &y[1])?;
    let changed: Vec<_> =
        before.iter().zip(weight_bits(&model)).map(|(before, after)| *before != after).collect();
    assert_eq!(changed, [false, false, true, true]);

    for (objectives, explanation) in [
        (vec![size().output("price")], r#"one of ["kind", "size"], got "price""#),
        (vec![size()], "one objective for each of the outputs"),
        (vec![size().output("size"), size()], "one objective for each, got \"size\""),
    ] {
        model.compile(SGD::default(), objectives)?;
        assert_mentions(model.evaluate(&x, &y), &[explanation]);
    }
    let unreduced = MeanSquaredError::new().reduction(Reduction::None);
    assert_mentions(model.compile(SGD::default(), unreduced).map(drop), &["reduction"]);
    Ok(())
}

#[test]
fn a_model_can_minimize_only_what_its_layers_add() -> Result<()> {
    let device = device();
    let x = wave([10, 4], 0.5, &device);
    let mut model = Sequential::on(&device).add(Dense::new(2).activity_regularizer(L2::new(1.0)));
    model.compile(SGD::new(0.2), ())?;
    let history =
        model.fit(&x, NO_TARGETS).epochs(20).validation_data(&x, NO_TARGETS).verbose(false).run()?;
    assert!(history.epochs[19].get("val_loss") < Some(1e-3 * history.epochs[0].loss));
    assert_mentions(model.evaluate(&x, &x), &["`y`", "0 outputs with a loss"]);

    let mut model = Sequential::on(&device).add(Dense::new(2));
    model.compile(SGD::default(), ())?;
    assert_mentions(model.train_on_batch(&x, NO_TARGETS), &["`loss`", "neither"]);
    Ok(())
}

#[test]
fn an_ignored_class_is_a_valid_label() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    model.compile(SGD::default(), SparseCategoricalCrossentropy::new().ignore_class(-1))?;
    let want = model.evaluate(x.slice(4..), y.slice(4..))?.loss;
    assert_logs(&model.train_on_batch(&x, y.slice_update(..4, -1))?, &[("loss", want.into())]);
    assert_mentions(model.train_on_batch(&x, y.slice_update(3, -2)), &["0 to 2", "-2 in row 3"]);
    Ok(())
}

#[test]
fn epochs_of_so_many_steps_go_on_through_the_data() -> Result<()> {
    let (mut stepped, x, y) = linear_classifier(&device())?;
    let mut whole = stepped.clone();
    fitted(whole.fit(&x, &y))?;
    let fit = stepped.fit(&x, &y).initial_epoch(1).epochs(4).steps_per_epoch(2).batch_size(4).shuffle(false);
    let fit = fit.validation_data(&x, &y).validation_freq(2).validation_batch_size(3).validation_steps(2);
    let history = fit.verbose(false).run()?;

    assert_eq!(weight_bits(&stepped), weight_bits(&whole));
    let validated: Vec<_> = history.epochs.iter().map(|logs| logs.get("val_loss").is_some()).collect();
    assert_eq!((history.initial_epoch, validated), (1, vec![true, false, true]));
    let first_rows = stepped.evaluate_with(x.slice(..6), y.slice(..6)).batch_size(3).run()?;
    assert_eq!(history.get("val_loss").unwrap()[1], first_rows.loss);
    Ok(())
}

#[test]
fn bad_options_are_named_before_a_weight_moves() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let before = weight_bits(&model);
    let mut refuses = |options: &dyn for<'a> Fn(Fit<'a>) -> Fit<'a>, explanation: &[&str]| {
        assert_mentions(options(model.fit(&x, &y).verbose(false)).run(), explanation);
    };
    refuses(&|fit| fit.steps_per_epoch(0), &["steps_per_epoch"]);
    refuses(&|fit| fit.initial_epoch(2), &["initial_epoch", "at most 1"]);
    refuses(&|fit| fit.validation_freq(2), &["validation_data"]);
    refuses(&|fit| fit.validation_split(0.2).validation_freq(0), &["validation_freq"]);
    refuses(&|fit| fit.validation_split(0.2).validation_batch_size(0), &["validation batch_size"]);
    refuses(&|fit| fit.sample_weight(y.slice(1..)), &["sample_weight", "10 rows"]);
    refuses(&|fit| fit.sample_weight(&x), &["sample_weight", "[10, 4]"]);
    refuses(&|fit| fit.sample_weight([&y, &y]), &["sample_weight", "one for each"]);
    refuses(&|fit| fit.sample_weight(&y).class_weight([(0, 2.0)]), &["class_weight", "sample weights"]);
    refuses(&|fit| fit.class_weight([(3, 2.0)]), &["class_weight", "less than 3"]);
    refuses(&|fit| fit.class_weight([(0, f32::NAN)]), &["class_weight", "NaN"]);
    assert_eq!(weight_bits(&model), before);
    Ok(())
}

#[test]
fn a_device_that_is_not_the_host_draws_and_totals_the_same_batches() -> Result<()> {
    let [here, there] = [device(), Device::new(Oracle)].map(|device| -> Result<Vec<f64>> {
        let (x, y) = classification(11, &device);
        let history = classifier(1, &device)?.fit(&x, &y).batch_size(4).verbose(false).run()?;
        Ok(history.epochs[0].iter().map(|(_, value)| value.into()).collect())
    });
    assert_within(&there?, &here?, 1e-4, 1e-5, "logs");
    Ok(())
}
