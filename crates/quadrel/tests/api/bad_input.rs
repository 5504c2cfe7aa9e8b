//! Bad input gets an error that names the place, what was wanted and what came, and changes nothing.

use quadrel::prelude::*;

use crate::support::{assert_mentions, classification, classifier, device, weight_bits};

#[test]
fn bad_data_is_named_and_leaves_the_weights_alone() -> Result<()> {
    let device = device();
    let ((x, y), mut model) = (classification(100, &device), classifier(1, &device)?);
    (0..3).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    let before = (weight_bits(&model), model.optimizer().unwrap().iterations()?);

    let cases: [(Tensor, Tensor, &[&str]); 13] = [
        (x.slice((.., 0)), y.clone(), &["`sequential`", "`x`", "f32[None, 4]", "f32[100]"]),
        (x.expand_dims(1), y.clone(), &["f32[None, 4]", "f32[100, 1, 4]"]),
        (x.slice((.., 1..)), y.clone(), &["f32[None, 4]", "f32[100, 3]"]),
        (x.cast(DType::I32), y.clone(), &["f32[None, 4]", "i32[100, 4]"]),
        (x.sum(..), y.clone(), &["`x`", "one row for each sample", "f32[]"]),
        (x.slice(..0), y.slice(..0), &["`x`", "at least one row", "f32[0, 4]"]),
        (Tensor::ones([100, 4], &crate::support::device()), y.clone(), &["different devices"]),
        (x.clone(), y.slice(1..), &["`y`", "100 rows", "i32[99]"]),
        (x.clone(), y.slice_update(97, 3), &["`y`", "0 to 2", "3 in row 97"]),
        (x.clone(), y.slice_update(97, -1), &["`y`", "from 0", "-1 in row 97"]),
        (x.clone(), y.cast(DType::F32).slice_update(5, 1.5), &["`y`", "1.5 in row 5"]),
        (x.clone(), y.equal(0), &["`y`", "i32[100]", "bool[100]"]),
        (x.clone(), y.one_hot(3), &["`y`", "f32[100, 3]", "CategoricalCrossentropy"]),
    ];
    for (index, (bad_x, bad_y, explanation)) in cases.iter().enumerate() {
        assert_mentions(model.fit(bad_x, bad_y).verbose(false).run(), explanation);
        assert_mentions(model.train_on_batch(bad_x, bad_y), explanation);
        assert_mentions(model.evaluate(bad_x, bad_y), explanation);
        assert_mentions(
            model.fit(&x, &y).validation_data(bad_x, bad_y).run(),
            &explanation[explanation.len() - 1..],
        );
        if index < 7 {
            assert_mentions(model.predict(bad_x), explanation);
        }
    }
    assert_mentions(model.predict(Tensor::ones([5000, 3], &device)), &["f32[5000, 3]"]);
    assert_mentions(model.predict([&x, &x]), &["each of 1 inputs", "got 2"]);
    assert_mentions(model.fit(&x, &y).validation_data(&x, &y + 1).run(), &["`validation y`"]);
    assert_eq!((weight_bits(&model), model.optimizer().unwrap().iterations()?), before);
    Ok(())
}

#[test]
fn bad_options_are_refused() -> Result<()> {
    let device = device();
    let ((x, y), mut model) = (classification(10, &device), classifier(1, &device)?);
    assert_mentions(model.fit(&x, &y).batch_size(0).run(), &["batch_size"]);
    for split in [-0.1, 0.99, 1.0, f64::NAN] {
        assert_mentions(model.fit(&x, &y).validation_split(split).run(), &["validation_split", "10 rows"]);
    }
    assert_mentions(
        model.fit(&x, &y).validation_split(0.2).validation_data(&x, &y).run(),
        &["validation_data"],
    );

    let mut compile = |optimizer: Optimizer| model.compile(optimizer, MeanSquaredError::new()).map(drop);
    assert_mentions(compile(Adam::new(f32::NAN).into()), &["learning_rate", "NaN"]);
    assert_mentions(compile(Adam::default().beta_2(1.0).into()), &["beta_2"]);
    assert_mentions(compile(SGD::default().nesterov(true).into()), &["momentum", "nesterov"]);
    assert_mentions(Cpu::default().threads(0).map(drop), &["threads"]);
    Ok(())
}

#[test]
fn a_model_that_is_not_compiled_says_so() {
    let device = device();
    let ((x, y), mut model) =
        (classification(10, &device), Sequential::on(&device).named("net").add(Dense::new(3)));
    let want = Error::NotCompiled { name: "net".into() };
    assert_eq!(model.fit(&x, &y).run().unwrap_err(), want);
    assert_eq!(model.evaluate(&x, &y).unwrap_err(), want);
    assert_eq!(model.train_on_batch(&x, &y).unwrap_err(), want);
}

#[test]
fn without_a_declared_input_the_layer_that_objects_is_named() -> Result<()> {
    let device = device();
    let model =
        Sequential::on(&device).add(Sequential::on(&device).named("encoder").add(Relu).add(Dense::new(10)));
    model.predict(Tensor::ones([1, 64], &device))?;
    let narrower = model.predict(Tensor::ones([1, 32], &device));
    assert_mentions(narrower, &["`sequential/encoder/dense`", "`kernel`", "[64, 10]", "[32, 10]"]);
    assert_mentions(
        model.predict(Tensor::ones([64], &device)),
        &["dense", "f32[batch, ..., features]", "f32[64]"],
    );
    assert_mentions(model.predict(Tensor::full([1, 64], 1, &device)), &["encoder/activation", "i32[1, 64]"]);
    Ok(())
}

#[test]
fn a_builder_keeps_its_first_mistake_for_the_next_fallible_call() {
    let device = device();
    let start = || Sequential::on(&device).input([4]);
    let wild = Init::RandomNormal { mean: 0.0, stddev: -1.0 };
    let cases: [(Sequential, &[&str]); 9] = [
        (start().add(Dense::new(0)).add(Dropout::new(2.0)), &["sequential/dense", "units"]),
        (start().add(Dropout::new(1.0)), &["dropout", "rate"]),
        (start().add(Dropout::new(0.5).noise_shape([None, Some(3)])), &["noise_shape"]),
        (start().add(Dense::new(2).kernel_initializer(wild)), &["initializer", "stddev: -1.0"]),
        (start().add(BatchNormalization::new().axis(0)), &["batch_normalization", "axis"]),
        (start().add(Relu.named("twin")).add(Relu.named("twin")), &["name", "twin"]),
        (start().add(Relu).seeded(1), &["seeded", "before"]),
        (start().input([5]), &["declared already"]),
        (start().add(Dense::new(usize::MAX / 64)), &["dense", "at most 2147483647"]),
    ];
    for (mut model, explanation) in cases {
        assert_mentions(model.predict(Tensor::ones([1, 4], &device)), explanation);
        assert_mentions(model.compile(SGD::default(), MeanSquaredError::new()).map(drop), explanation);
        assert!(model.summary().to_string().contains(explanation[0]));
    }
}

#[test]
fn targets_that_would_silently_train_nothing_are_refused() -> Result<()> {
    let device = device();
    let (x, y) = classification(10, &device);
    let mut model = Sequential::on(&device).add(Dense::new(1).activation(Sigmoid));
    model.compile(SGD::default(), SparseCategoricalCrossentropy::new())?;
    assert_mentions(model.train_on_batch(&x, y.zeros_like()), &["at least 2 classes", "BinaryCrossentropy"]);
    model.compile(SGD::default(), BinaryCrossentropy::new())?;
    assert_mentions(model.train_on_batch(&x, y.zeros_like() + 2), &["0 to 1", "2 in row 0"]);
    model.compile(SGD::default(), MeanSquaredError::new())?;
    assert_mentions(model.train_on_batch(&x, &x), &["[10, 1]", "[10, 4]"]);
    Ok(())
}

#[test]
fn a_model_cannot_contain_itself() {
    let device = device();
    let mut inner = Sequential::on(&device).named("inner");
    let outer = Sequential::on(&device).named("outer").add(&inner);
    assert_mentions(inner.push(&outer), &["`outer` contains this model"]);
    assert_mentions(inner.push(inner.share()), &["cannot contain itself"]);
}
