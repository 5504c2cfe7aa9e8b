use quadrel::prelude::*;

use crate::support::{assert_close, assert_mentions, bits, device, normal, weight_bits};

#[test]
fn symbols_combine_through_operators_merges_and_tensor_code() -> Result<()> {
    let device = device();
    let model = Model::functional(&device, |g| {
        let (a, b) = (g.input([2]), g.input([2]));
        let both = g.group([a, b]);
        let halves = both.apply(Lambda::of(|[a, b]| Ok([a.slice((.., ..1)), b.slice((.., 1..))])));
        assert_eq!(halves.sample_shape(), [1]);
        g.group([
            (a + b) * 2.0 - a * b / (1.0 - b) + -a.map(Tensor::square),
            both.apply(Average::new()),
            both.apply(Maximum::new()) - both.apply(Minimum::new()),
            g.group([halves.get(1), a]).apply(Concatenate::new()),
            both.apply(Dot::new([1, 1])),
        ])
    })?;
    let inputs = [Tensor::new([[1.0, 6.0]], &device), Tensor::new([[3.0, 2.0]], &device)];
    let want: [&[f64]; 5] = [&[8.5, -8.0], &[2.0, 4.0], &[2.0, 4.0], &[2.0, 1.0, 6.0], &[15.0]];
    let outputs = model.predict_all(&inputs)?;
    assert_eq!(outputs.len(), 5);
    outputs.iter().zip(want).for_each(|(output, want)| assert_close(output, want));
    assert_mentions(model.predict(&inputs), &["5 outputs", "predict_all"]);
    assert_mentions(
        model.predict_all([&inputs[0], &inputs[1].slice((.., 1..))]),
        &["`x[1]`", "f32[None, 2]"],
    );
    Ok(())
}

#[test]
fn several_inputs_and_outputs_train_together() -> Result<()> {
    let device = device();
    let mut model = Model::functional(&device, |g| {
        g.seed(1);
        let hidden = g
            .group([g.input([3]), g.input([2])])
            .apply(Concatenate::new())
            .apply(Dense::new(16).activation(Tanh));
        g.group([3, 2].map(|classes| hidden.apply(Dense::new(classes).activation(Softmax))))
    })?;
    let x = [normal([300, 3], 1, &device), normal([300, 2], 2, &device)];
    let y = x.each_ref().map(|x| x.argmax(1));
    model.compile(Adam::new(0.03), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    model.fit(&x, &y).epochs(10).verbose(false).run()?;

    let logs = model.evaluate(&x, &y)?;
    assert!(
        ["dense_1_accuracy", "dense_2_accuracy"].iter().all(|name| logs.get(name) > Some(0.93)),
        "{logs}"
    );
    assert_mentions(model.evaluate(&x, &y[0]), &["`y`", "each of 2 outputs"]);
    Ok(())
}

#[test]
fn models_that_share_a_layer_see_each_others_updates_through_compiled_plans() -> Result<()> {
    let device = device();
    let (x, trunk) = (normal([8, 80], 1, &device), Dense::new(80).named("trunk"));
    let mut trained = Sequential::on(&device).add(&trunk).add(BatchNormalization::new());
    let watching = Model::functional(&device, |g| g.input([80]).apply(&trained).apply(&trunk))?;
    trained.compile(SGD::new(0.1), MeanSquaredError::new())?;
    let mut last = bits(&watching.predict(&x)?);
    for _ in 0..5 {
        trained.train_on_batch(&x, &x)?;
        let now = bits(&watching.predict(&x)?);
        assert!(now != last && now == bits(&watching.apply(&x)?));
        last = now;
    }

    trained.pop()?;
    assert_eq!(bits(&watching.predict(&x)?), bits(&trunk.apply(trunk.apply(&x)?)?));
    let before = weight_bits(&trunk);
    watching.get_layer("sequential/trunk")?.set_trainable(false)?;
    (0..3).try_for_each(|_| trained.train_on_batch(&x, &x).map(drop))?;
    assert_eq!(weight_bits(&trunk), before);
    Ok(())
}

#[test]
fn a_frozen_batch_normalization_keeps_its_statistics_and_the_order_of_weights() -> Result<()> {
    let device = device();
    let x = normal([8, 3], 1, &device) + 5.0;
    let mut model = Sequential::on(&device).input([3]).add(BatchNormalization::new()).add(Dense::new(3));
    let paths = |model: &Model| model.weights().into_iter().map(|weight| weight.path).collect::<Vec<_>>();
    let (norm, order) = (model.get_layer("batch_normalization")?, paths(&model));
    norm.set_trainable(false)?;
    let before = weight_bits(&norm);
    model.compile(SGD::new(0.01), MeanSquaredError::new())?;

    assert_eq!(model.evaluate(&x, &x)?, model.train_on_batch(&x, &x)?);
    assert_eq!((weight_bits(&norm), paths(&model), model.trainable_variables().len()), (before, order, 2));
    Ok(())
}

#[test]
fn layers_are_found_by_name_and_extracted() -> Result<()> {
    let device = device();
    let (x, twice) = (normal([2, 4], 1, &device), Dense::new(4).named("twice"));
    let model = Model::functional(&device, |g| {
        g.input([4]).apply(Dense::new(4)).apply(Dense::new(4)).apply(&twice).apply(&twice)
    })?;
    assert_eq!(model.layers().iter().map(Layer::name).collect::<Vec<_>>(), ["dense", "dense_1", "twice"]);

    let features = model.extract(["dense_1", "dense"])?.predict_all(&x)?;
    assert_eq!(bits(&features[0]), bits(&model.get_layer("dense_1")?.apply(&features[1])?));
    assert_mentions(model.get_layer("dense_2"), &["\"dense_1\"", "\"dense_2\""]);
    assert_mentions(model.extract(["head"]), &["\"twice\"", "\"head\""]);
    assert_mentions(model.extract(["twice"]), &["applied 2 times"]);
    Ok(())
}

#[test]
fn the_summary_shows_a_shared_layer_once() -> Result<()> {
    let tower = Dense::new(4).named("tower");
    let model = Model::functional(&device(), |g| {
        let difference = g.input([4]).apply(&tower) - g.input([4]).apply(&tower);
        difference.apply(Dense::new(4).kernel(tower.weight("kernel").unwrap()))
    })?;
    let summary = model.summary().to_string();
    assert_eq!(summary.matches("tower (Dense)").count(), 1);
    assert!(
        ["Connected to", "input 1", "4 (+16 shared)", "Total params: 24"]
            .iter()
            .all(|part| summary.contains(part)),
        "{summary}"
    );
    Ok(())
}

#[test]
fn the_first_mistake_is_the_error_and_nothing_leaks() {
    let device = device();
    let _check = device.leak_check();
    let unequal = Model::functional(&device, |g| {
        (g.input([3]).apply(Dense::new(2)) + g.input([3])).apply(Dense::new(0))
    });
    assert_mentions(unequal, &["functional/add", "do not broadcast"]);
    assert_mentions(Model::functional(&device, |g| g.input([3]).get(1)), &["1 tensors", "got 1"]);
    assert_mentions(Model::functional(&device, |g| g.group([])), &["no input"]);
    assert_mentions(
        Model::functional(&device, |g| g.input([3]).apply(Subtract::new())),
        &["subtract", "2 tensors"],
    );
}

#[test]
fn long_and_deep_models_need_little_stack() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let x = normal([2, 2], 1, &device);
    let layer = || Dense::new(2).kernel_initializer(Init::Identity { gain: 1.0 });
    let long = (0..10_000).fold(Sequential::on(&device).input([2]), |model, _| model.add(layer()));
    let deep =
        (0..200).fold(Sequential::on(&device), |inner, _| Sequential::on(&device).add(inner).add(layer()));
    for mut model in [long, deep] {
        model.compile(SGD::new(1e-6), MeanSquaredError::new())?;
        let first = model.train_on_batch(&x, &x + 1.0)?.loss;
        assert!(model.clone().train_on_batch(&x, &x + 1.0)?.loss < first);
    }
    Ok(())
}
