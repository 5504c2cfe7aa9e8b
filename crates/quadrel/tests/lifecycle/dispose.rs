use std::sync::Mutex;

use quadrel::Spec;
use quadrel::prelude::*;

use crate::support::{assert_close, assert_mentions, bits, on_gpu, values, weight_bits};
use crate::{DENSE_BYTES, Scene, Stateful, assert_disposed, counts, dense};

#[test]
fn d01_a_model_reports_its_weights_and_bytes() -> Result<()> {
    let scene = Scene::new();
    let mut model = Sequential::on(&scene.device).input([20]).add(Dense::new(10)).add(Dense::new(3));
    assert_eq!((scene.tensors(), scene.bytes()), (4, 972));
    let disposal = model.dispose()?;
    assert_eq!((counts(Ok(disposal)), disposal.bytes_freed, scene.tensors()), ((0, 4), 972, 0));
    Ok(())
}

#[test]
fn d02_what_was_never_built_disposes_to_nothing() {
    let scene = Scene::new();
    let (mut layer, mut model) = (Layer::new(dense()), Sequential::on(&scene.device));
    assert_eq!([counts(layer.dispose()), counts(model.dispose())], [(0, 0); 2]);
    assert_disposed(layer.apply(scene.x()), "dense", "apply");
    assert_disposed(model.predict(scene.x()), "sequential", "predict");
}

#[test]
fn d03_a_layer_that_was_built_but_never_applied() -> Result<()> {
    let (scene, mut layer) = (Scene::new(), Layer::new(dense()));
    layer.build(&[Spec::new([1, 4], DType::F32)], &scene.device)?;
    assert_eq!((counts(layer.dispose()), scene.tensors()), ((0, 2), 0));
    Ok(())
}

#[test]
fn d04_applying_a_layer_to_data_adds_no_owner() -> Result<()> {
    let scene = Scene::new();
    for (mut layer, weights) in [(Layer::new(dense()), 2), (Layer::new(Relu), 0)] {
        layer.apply(layer.apply(scene.x())?)?;
        assert_eq!(counts(layer.dispose()), (0, weights));
    }
    Ok(())
}

#[test]
fn d05_disposing_twice_is_an_error_that_changes_nothing() -> Result<()> {
    let (scene, kept) = (Scene::new(), dense().named("shared"));
    let (mut layer, mut model) = (kept.share(), scene.sequential().named("net").add(&kept));
    layer.dispose().and(model.dispose())?;
    assert_disposed(layer.dispose(), "shared", "dispose");
    assert_disposed(model.dispose(), "net", "dispose");
    assert_eq!((kept.ref_count(), scene.tensors()), (1, 2));
    Ok(())
}

/// Disposes `first` and then `second`, which must predict as before in between.
#[track_caller]
fn dispose_in_turn(scene: &Scene, [mut first, mut second]: [Model; 2], want: [(usize, usize); 2]) {
    let before = scene.output(&second);
    assert_eq!(counts(first.dispose()), want[0]);
    assert_eq!(scene.output(&second), before);
    assert_eq!((counts(second.dispose()), scene.tensors()), (want[1], 0));
}

/// Two models built around one layer, which nothing else holds.
fn sharing(build: impl Fn(&Layer) -> Model) -> [Model; 2] {
    let shared = Layer::new(dense());
    [build(&shared), build(&shared)]
}

#[test]
fn d06_a_layer_in_two_functional_models_goes_with_the_second() {
    let scene = Scene::new();
    dispose_in_turn(&scene, sharing(|shared| scene.functional(|x| x.apply(shared))), [(0, 0), (0, 2)]);
}

#[test]
fn d07_a_disposed_model_is_dead_although_its_weights_live() -> Result<()> {
    let scene = Scene::new();
    let [mut first, _second] = sharing(|shared| scene.functional(|x| x.apply(shared)));
    (0..3).for_each(|_| drop(scene.output(&first)));
    first.dispose()?;
    assert_disposed(first.predict(scene.x()), "functional", "predict");
    assert_eq!(scene.tensors(), 2);
    Ok(())
}

#[test]
fn d08_two_sequentials_share_their_last_layer() {
    let scene = Scene::new();
    dispose_in_turn(
        &scene,
        sharing(|shared| scene.sequential().add(dense()).add(shared).into()),
        [(0, 2), (0, 4)],
    );
}

#[test]
fn d09_two_sequentials_share_their_first_layer() {
    let scene = Scene::new();
    dispose_in_turn(
        &scene,
        sharing(|shared| scene.sequential().add(shared).add(dense()).into()),
        [(0, 2), (0, 4)],
    );
}

#[test]
fn d10_an_extractor_and_its_base_go_in_either_order() -> Result<()> {
    let scene = Scene::new();
    let base = || scene.functional(|x| x.apply(dense()).apply(dense()));
    let first = base();
    dispose_in_turn(&scene, [first.extract(["dense"])?, first], [(0, 0), (0, 4)]);
    let second = base();
    let extractor = second.extract(["dense"])?;
    dispose_in_turn(&scene, [second, extractor], [(0, 2), (0, 2)]);
    Ok(())
}

#[test]
fn d11_a_layer_applied_twice_has_one_owner() {
    let (scene, layer) = (Scene::new(), Layer::new(dense()));
    let mut model = scene.functional(|x| x.apply(&layer).apply(layer));
    assert_eq!(counts(model.dispose()), (0, 2));
}

#[test]
fn d12_a_layer_added_twice_is_listed_and_updated_once() -> Result<()> {
    let (scene, layer) = (Scene::new(), Layer::new(dense()));
    let mut model = scene.sequential().add(&layer).add(&layer);
    assert_eq!((model.weights().len(), model.count_params()), (2, 20));

    let (x, kernel) = (scene.x(), model.get_weights()?.remove(0));
    let gradient = grad(&kernel, |kernel| Ok(x.matmul(kernel).matmul(kernel).square().mean(..)))?;
    model.compile(SGD::new(0.5), MeanSquaredError::new())?;
    model.train_on_batch(&x, x.zeros_like())?;
    assert_close(&model.get_weights()?[0], &values(&(kernel - gradient * 0.5)));
    drop(layer);
    assert_eq!(counts(model.dispose()), (0, 2));
    Ok(())
}

#[test]
fn d13_an_application_that_no_output_needs_owns_nothing() {
    let (scene, layer) = (Scene::new(), Layer::new(dense()));
    let mut model = scene.functional(|x| {
        x.apply(&layer).apply(dense());
        x.apply(layer)
    });
    assert_eq!((scene.tensors(), counts(model.dispose())), (2, (0, 2)));
}

#[test]
fn d14_disposing_a_layer_inside_a_live_model_frees_nothing() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense()).add(dense());
    let before = scene.output(&model);
    assert_eq!(counts(model.get_layer("dense")?.dispose()), (1, 0));
    assert_eq!((scene.output(&model), counts(model.dispose())), (before, (0, 4)));
    Ok(())
}

#[test]
fn d22_a_popped_layer_belongs_to_the_caller() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense()).add(dense());
    scene.train(&mut model);
    let popped = model.pop()?;
    assert_eq!(model.optimizer().unwrap().variables().len(), 2 + 4, "its optimizer state went with it");
    assert_eq!((counts(model.dispose()), scene.tensors()), ((0, 2), 2));
    drop(popped);
    assert_eq!(scene.tensors(), 0);
    assert_mentions(scene.sequential().pop(), &["no layers"]);
    Ok(())
}

#[test]
fn d23_statistics_and_wrapped_layers_are_counted() {
    let scene = Scene::new();
    assert_eq!(counts(scene.sequential().add(BatchNormalization::new()).dispose()), (0, 4));
    assert_eq!(counts(scene.sequential().add(Stateful::new()).dispose()), (0, 3));
}

#[test]
fn d24_the_state_of_a_stateful_layer_is_freed() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(Stateful::new());
    let first = scene.output(&model);
    assert_ne!(scene.output(&model), first);
    model.weight("stateful/state")?.variable().unwrap().update(|state| state.zeros_like())?;
    assert_eq!(scene.output(&model), first);
    assert_eq!((counts(model.dispose()), scene.tensors()), ((0, 3), 0));
    Ok(())
}

#[test]
fn d25_optimizer_state_and_caches_go_and_are_reported_apart() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense()).add(dense());
    scene.train(&mut model);
    scene.output(&model);
    scene.device.trim();
    let before = scene.device.memory();

    let disposal = model.dispose()?;
    assert_eq!((disposal.num_disposed_variables, disposal.num_optimizer_variables), (4, 10));
    assert_eq!(
        (disposal.bytes_freed, disposal.cached_bytes_freed),
        (6 * DENSE_BYTES + 8, before.cached_bytes)
    );
    assert_eq!((before.tensors, scene.tensors()), (14, 0));
    assert!(on_gpu() || scene.device.memory().cached_bytes == 0, "only a GPU has a pool for them to go to");
    Ok(())
}

#[test]
fn d26_the_model_owns_the_optimizer_that_it_was_given() -> Result<()> {
    let scene = Scene::new();
    for optimizer in [Optimizer::new(Adam::default()), Optimizer::new(SGD::default().momentum(0.9))] {
        let mut model = scene.sequential().add(dense());
        model.compile(optimizer, MeanSquaredError::new())?;
        scene.train(&mut model);
        model.dispose()?;
        assert_eq!(scene.tensors(), 0);
    }
    Ok(())
}

#[test]
fn d27_compiling_again_frees_the_old_optimizer() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense()).add(dense());
    for _ in 0..3 {
        model.compile(Adam::default(), MeanSquaredError::new())?;
        scene.train(&mut model);
        assert_eq!(scene.tensors(), 14);
    }
    Ok(())
}

#[test]
fn d28_one_optimizer_serves_two_models_by_the_identity_of_weights() -> Result<()> {
    let (scene, optimizer) = (Scene::new(), Optimizer::new(SGD::new(0.1).momentum(0.9)));
    let models = [3, 5].map(|units| scene.sequential().add(Dense::new(units)));
    let step = |optimizer: &Optimizer, model: &Model| {
        optimizer.minimize(&model.trainable_variables(), || Ok(model.apply(scene.x())?.square().mean(..)))
    };
    let (alone, own_optimizer) = (models[1].clone(), Optimizer::new(SGD::new(0.1).momentum(0.9)));
    for _ in 0..3 {
        step(&optimizer, &models[0]).and(step(&optimizer, &models[1])).and(step(&own_optimizer, &alone))?;
    }
    assert_eq!(weight_bits(&models[1]), weight_bits(&alone));
    Ok(())
}

fn disposed(scene: &Scene) -> Sequential {
    let mut model = scene.sequential().named("gone").add(dense());
    scene.train(&mut model);
    model.dispose().unwrap();
    model
}

#[test]
fn d29_every_use_after_dispose_names_the_model_and_the_call() {
    let scene = Scene::new();
    let (mut model, x) = (disposed(&scene), scene.x());
    let before = scene.device.memory();
    assert_disposed(model.apply(&x), "gone", "apply");
    assert_disposed(model.predict(&x), "gone", "predict");
    assert_disposed(model.evaluate(&x, &x), "gone", "evaluate");
    assert_disposed(model.fit(&x, &x).run(), "gone", "fit");
    assert_disposed(model.train_on_batch(&x, &x), "gone", "train_on_batch");
    assert_disposed(model.get_weights(), "gone", "get_weights");
    assert_disposed(model.set_weights(&[]), "gone", "set_weights");
    assert_eq!(scene.device.memory(), before);
}

#[test]
fn d30_a_disposed_model_cannot_be_compiled_extended_or_nested() {
    let scene = Scene::new();
    let mut model = disposed(&scene);
    assert_disposed(model.compile(SGD::default(), MeanSquaredError::new()), "gone", "compile");
    assert_disposed(model.push(dense()), "gone", "push");
    assert_disposed(scene.sequential().add(&model).predict(scene.x()), "gone", "add");
    assert_disposed(Model::functional(&scene.device, |g| g.input([4]).apply(&model)), "gone", "apply");
    assert_disposed(model.add(dense()).predict(scene.x()), "gone", "predict");
    assert_eq!(scene.tensors(), 0);
}

#[test]
fn d31_a_disposed_model_can_still_be_described() {
    let model = disposed(&Scene::new());
    assert_eq!(model.summary().to_string(), "Model: \"gone\" (disposed)");
    assert_eq!((model.count_params(), model.memory_report().total().unique), (0, 0));
}

#[test]
fn d32_weights_that_were_read_outlive_training_and_dispose() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense());
    (0..3).for_each(|_| scene.train(&mut model));
    let (before, snapshot) = (weight_bits(&model), model.get_weights()?);
    scene.train(&mut model);
    assert_ne!(weight_bits(&model), before);
    model.dispose()?;
    assert_eq!(snapshot.iter().map(bits).collect::<Vec<_>>(), before);
    Ok(())
}

/// `fit` borrows its model mutably, so all that code running inside it can dispose is another handle.
#[test]
fn d33_disposing_during_fit_cannot_reach_the_model() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense());
    let handle = Mutex::new(model.share());
    model.compile(SGD::default(), move |y: &Tensor, output: &Tensor| {
        let mut handle = handle.lock().unwrap();
        assert!(handle.id().is_none() || counts(handle.dispose()) == (1, 0));
        MeanSquaredError::new().per_sample(y, output)
    })?;
    let losses = model.fit(scene.x(), scene.x()).epochs(4).verbose(false).run()?.get("loss").unwrap();
    assert!(losses[3] < losses[0]);
    assert_eq!(counts(model.dispose()), (0, 2));
    Ok(())
}

#[test]
fn d34_a_failure_in_the_midst_of_fit_leaks_nothing() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense());
    model.compile(SGD::default(), MeanSquaredError::new())?;
    let failing = LambdaCallback::new().on_train_batch_end(|_| Err(Error::other("gave up")));
    assert_mentions(
        model
            .fit(scene.x(), scene.x())
            .batch_size(2)
            .validation_split(0.5)
            .callback(failing)
            .verbose(false)
            .run(),
        &["gave up"],
    );
    assert_eq!((model.optimizer().unwrap().iterations()?, scene.tensors()), (1, 2 + 2));
    scene.train(&mut model);
    Ok(())
}

#[test]
fn d36_setting_weights_is_all_or_nothing() -> Result<()> {
    let scene = Scene::new();
    let model = scene.sequential().add(dense()).add(dense());
    let (before, mut values) = (weight_bits(&model), model.get_weights()?);
    values.iter_mut().for_each(|value| *value += 1.0);
    values[3] = Tensor::ones([5], &scene.device);
    assert_mentions(model.set_weights(&values), &["dense_1/bias", "f32[4]", "f32[5]"]);
    assert_mentions(model.set_weights(&values[..3]), &["4 tensors", "got 3"]);
    assert_eq!(weight_bits(&model), before);
    Ok(())
}

#[test]
fn d37_a_reshape_and_a_clone_share_one_buffer() {
    let scene = Scene::new();
    let x = Tensor::ones([100], &scene.device);
    let handles = [x.reshape([10, 10]), x.clone(), x];
    assert_eq!((scene.tensors(), scene.device.memory().buffers, scene.bytes()), (3, 1, 400));
    let released = handles.map(Tensor::dispose).map(|it| (it.ref_count_after_dispose, it.bytes_freed));
    assert_eq!(released, [(2, 0), (1, 0), (0, 400)]);
}
