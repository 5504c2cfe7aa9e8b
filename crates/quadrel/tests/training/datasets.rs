use quadrel::data::Cardinality::{Infinite, Known, Unknown};
use quadrel::prelude::*;

use crate::samples::linear_classifier;
use crate::support::{assert_mentions, bits, device, wave, weight_bits};

pub fn pass<T: Send + 'static>(dataset: &Dataset<T>) -> Vec<T> {
    dataset.iter().collect::<Result<_>>().unwrap()
}

#[test]
fn stages_give_what_iterators_would_and_know_their_length() {
    let numbers = Dataset::range(6);
    for (dataset, want, cardinality) in [
        (numbers.map(|it| it * 2).skip(4), &[8, 10][..], Known(2)),
        (numbers.filter(|it| it % 2 == 1), &[1, 3, 5], Unknown),
        (numbers.take(2).repeat(2), &[0, 1, 0, 1], Known(4)),
        (numbers.skip(4).repeat(None).take(3), &[4, 5, 4], Known(3)),
        (numbers.skip(9).repeat(None), &[], Known(0)),
        (numbers.filter(|_| false).repeat(None), &[], Infinite),
        (Dataset::from_generator(|| 7..).take(2), &[7, 8], Unknown),
        ([3, 1].into_iter().collect(), &[3, 1], Known(2)),
    ] {
        assert_eq!((&pass(&dataset)[..], dataset.cardinality()), (want, cardinality));
    }
}

#[test]
fn f46_each_pass_has_every_item_once_in_a_new_order_for_any_number_of_workers() {
    let orders = |seed: u64, workers: usize| {
        let shuffled =
            Dataset::range(50).shuffle(20, seed).parallel_map(workers, Ok).repeat(2).prefetch(workers - 1);
        // How far the threads have read ahead must not matter.
        shuffled.iter().next();
        [pass(&shuffled), pass(&shuffled)].concat()
    };
    let first = orders(1, 1);
    assert!(orders(1, 4) == first && orders(2, 1) != first);
    let mut passes: Vec<_> = first.chunks(50).map(<[_]>::to_vec).collect();
    assert!((0..4).all(|at| !passes[..at].contains(&passes[at])));
    passes.iter_mut().for_each(|pass| pass.sort_unstable());
    assert_eq!(passes, vec![pass(&Dataset::range(50)); 4]);

    let once = Dataset::range(50).shuffle_once(50, 1);
    assert_eq!([pass(&once.take(10)), pass(&once.skip(10))].concat(), pass(&once));
    assert!(pass(&once) == pass(&once) && !pass(&once).is_sorted());
}

#[test]
fn batches_are_stacked_or_padded_on_the_host() -> Result<()> {
    let ragged = Dataset::range(3).map(|len| (vec![vec![len as i32 + 1; len + 1]; 2 - len % 2], [len == 1]));
    let (tokens, flags) = pass(&ragged.padded_batch(2, [-1.0, 0.0])).remove(0);
    assert_eq!((tokens.shape(), tokens.as_slice()?), (&[2, 2, 2].into(), &[1, -1, 1, -1, 2, 2, -1, -1][..]));
    assert_eq!((flags.shape(), flags.as_slice()?), (&[2, 1].into(), &[false, true][..]));

    let numbers = Dataset::range(5).map(|it| it as f32);
    let rows = |batches: Dataset<Array>| {
        (pass(&batches).iter().map(|it| it.shape()[0]).collect(), batches.cardinality())
    };
    assert_eq!(rows(numbers.batch(2)), (vec![2, 2, 1], Known(3)));
    assert_eq!(rows(numbers.batch_exact(2)), (vec![2, 2], Known(2)));
    assert_eq!(rows(numbers.batch(usize::MAX)), (vec![5], Known(1)));

    assert_mentions(ragged.batch(2).iter().next().unwrap(), &["i32[2, 1]", "i32[1, 2]", "padded_batch"]);
    assert_mentions(ragged.padded_batch(2, [0.5]).iter().next().unwrap(), &["padding", "integer"]);
    assert_mentions(ragged.padded_batch(2, [0.0; 3]).iter().next().unwrap(), &["padding", "2 parts"]);
    assert_mentions(numbers.batch(0).iter().next().unwrap(), &["batch_size"]);
    assert_mentions(numbers.shuffle(0, 1).iter().next().unwrap(), &["buffer_size"]);
    assert_mentions(numbers.parallel_map(0, Ok).iter().next().unwrap(), &["workers"]);
    Ok(())
}

#[test]
fn a_dataset_trains_evaluates_and_predicts_exactly_as_its_tensors_do() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let ((start, x, y), weights) = (linear_classifier(&device)?, wave([10], 1.0, &device) + 1.0);
    let (mut direct, mut streamed) = (start.clone(), start.clone());
    let fit = direct.fit(&x, &y).sample_weight(&weights).batch_size(4).shuffle(false).validation_data(&x, &y);
    let want = fit.epochs(3).verbose(false).run()?;

    let weighted = Dataset::from_tensors((&x, &y, &weights))?.batch(4).prefetch(2);
    let doubled = Dataset::from_tensors((&x * 2.0, &y))?.batch(4);
    let plain = doubled.to_device(&device).map(|(x, y)| (x / 2.0, y));
    assert_eq!(
        streamed.fit_dataset(&weighted).validation_dataset(&plain).epochs(3).verbose(false).run()?,
        want
    );
    assert_eq!(weight_bits(&streamed), weight_bits(&direct));
    assert_eq!(streamed.evaluate_dataset(&plain).run()?, direct.evaluate_with(&x, &y).batch_size(4).run()?);
    assert_eq!(
        bits(&streamed.predict_dataset(&weighted).run()?),
        bits(&direct.predict_with(&x).batch_size(4).run()?)
    );

    let by_class = [(0, 3.0)];
    direct.fit(&x, &y).class_weight(by_class).batch_size(4).shuffle(false).epochs(2).verbose(false).run()?;
    streamed
        .fit_dataset(&plain.repeat(None))
        .class_weight(by_class)
        .steps_per_epoch(2)
        .epochs(3)
        .verbose(false)
        .run()?;
    assert_eq!(weight_bits(&streamed), weight_bits(&direct));
    Ok(())
}

#[test]
fn nested_tuples_feed_several_inputs() -> Result<()> {
    let device = device();
    let mut model = Model::functional(&device, |g| g.input([1]) - g.input([1]))?;
    model.compile(SGD::default(), MeanAbsoluteError::new())?;
    let samples = Dataset::range(4).map(|it| (([it as f32], [1.0]), 0.5_f32));
    assert_eq!(model.evaluate_dataset(&samples.batch(3)).run()?.loss, 1.0);
    Ok(())
}

#[test]
fn a_dataset_that_cannot_work_says_why() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let samples = Dataset::from_tensors((&x, &y))?;
    let batches = samples.batch(4);
    assert_mentions(Dataset::from_tensors((&x, y.slice(1..))), &["f32[10, 4], i32[9]"]);
    assert_mentions(model.fit_dataset(&samples).run(), &["one row for each sample", "batch 0"]);
    assert_mentions(model.fit_dataset(&batches.take(0)).steps_per_epoch(3).run(), &["at least one batch"]);
    assert_mentions(model.fit_dataset(&batches.repeat(None)).run(), &["steps_per_epoch", "without end"]);
    assert_mentions(model.fit(&x, &y).validation_dataset(&batches.repeat(None)).run(), &["validation steps"]);
    assert_mentions(model.predict_dataset(&batches.repeat(None)).run(), &["`steps`"]);
    assert_mentions(model.fit_dataset(&batches).batch_size(2).run(), &["batch_size", "its own batches"]);
    assert_mentions(
        model.fit_dataset(&batches).validation_split(0.2).run(),
        &["validation_split", "dataset"],
    );
    assert_eq!(model.optimizer().unwrap().iterations()?, 0);

    let stray = Dataset::from_tensors((&x, y.slice_update(9, 7)))?.batch(2);
    assert_mentions(
        model.fit_dataset(&stray).verbose(false).run(),
        &["0 to 2", "7 in row 1 of the dataset's batch 4"],
    );
    Ok(())
}
