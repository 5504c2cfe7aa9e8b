//! Leaks and losses that users of other libraries have reported.

use std::panic::{self, AssertUnwindSafe};

use quadrel::prelude::*;

use crate::support::{self, bits, classification, classifier, weight_bits};
use crate::{DENSE_BYTES, Scene, counts, dense};

#[test]
fn a_siamese_model_frees_its_shared_layer() -> Result<()> {
    let (scene, tower) = (Scene::new(), Layer::new(dense()));
    let mut model =
        Model::functional(&scene.device, |g| g.input([4]).apply(&tower) - g.input([4]).apply(tower))?;
    assert_eq!((counts(model.dispose()), scene.tensors()), ((0, 2), 0));
    Ok(())
}

#[test]
fn a_nested_block_that_is_applied_four_times_is_freed() {
    let scene = Scene::new();
    let block = scene.sequential().add(scene.sequential().add(dense())).add(BatchNormalization::new());
    let mut model = scene.functional(move |x| (0..4).fold(x, |x, _| x.apply(&block)));
    scene.train(&mut model);
    assert_eq!((counts(model.dispose()), scene.tensors()), ((0, 6), 0));
}

#[test]
fn initializers_and_optimizers_leave_nothing_before_or_after_a_step() -> Result<()> {
    let scene = Scene::new();
    for steps in [0, 1] {
        for optimizer in [
            SGD::default().into(),
            SGD::default().momentum(0.9).into(),
            Optimizer::new(Adam::default().amsgrad(true)),
        ] {
            let mut model = scene.sequential().add(dense()).add(Dropout::new(0.1));
            model.compile(optimizer, MeanSquaredError::new())?;
            (0..steps).for_each(|_| scene.train(&mut model));
            drop(model);
            assert_eq!(scene.tensors(), 0);
        }
    }
    Ok(())
}

#[test]
fn forward_passes_and_minibatches_leave_memory_flat() -> Result<()> {
    let scene = Scene::new();
    let ((x, y), mut model, rng) =
        (classification(500, &scene.device), classifier(1, &scene.device)?, Rng::new(0, &scene.device)?);
    let mut levels = Vec::new();
    for _ in 0..1000 {
        let rows = rng.integers([16], 500);
        model.train_on_batch(x.gather(&rows, 0), y.gather(&rows, 0))?;
        (0..10).try_for_each(|_| model.apply(x.slice(..4)).map(drop))?;
        levels.push(scene.device.memory());
    }
    assert_eq!(levels[2], levels[999]);
    Ok(())
}

#[test]
fn epochs_with_validation_and_a_short_batch_leave_memory_flat() -> Result<()> {
    let scene = Scene::new();
    let ((x, y), mut model) = (classification(203, &scene.device), classifier(1, &scene.device)?);
    model.fit(&x, &y).epochs(2).validation_split(0.2).verbose(false).run()?;
    let after_two = scene.device.memory();
    model.fit(&x, &y).epochs(8).validation_split(0.2).verbose(false).run()?;
    assert_eq!(scene.device.memory(), after_two);
    Ok(())
}

#[test]
fn a_target_network_never_costs_more_than_one_copy() -> Result<()> {
    let scene = Scene::new();
    let mut online = scene.sequential().add(dense());
    online.compile(SGD::default(), MeanSquaredError::new())?;
    let mut target = online.copy();
    for step in 1..=1000 {
        scene.train(&mut online);
        if step % 10 == 0 {
            target = online.copy();
        }
        assert!(scene.bytes() <= 2 * DENSE_BYTES + 8);
    }
    assert_eq!(bits(&target.apply(scene.x())?).1, scene.output(&online));
    Ok(())
}

#[test]
fn a_tied_weight_gets_the_sum_of_its_gradients() -> Result<()> {
    let scene = Scene::new();
    let first = dense().kernel_initializer(Init::Identity { gain: 1.0 }).named("first");
    let model = scene.sequential().add(&first).add(dense().kernel(first.weight("kernel")?));
    let (tape, x) = (Tape::start(), Tensor::ones([1, 4], &scene.device));
    let loss = model.apply(&x)?.sum(..);
    assert_eq!(tape.gradients(&loss, model.trainable_variables())?[0].to_vec::<f32>()?, [2.0; 16]);
    Ok(())
}

#[test]
fn a_copy_of_one_layer_outlives_its_model() -> Result<()> {
    let scene = Scene::new();
    let mut model = scene.sequential().add(dense());
    scene.train(&mut model);
    let (before, copy) = (scene.output(&model), model.get_layer("dense")?.copy());
    model.dispose()?;
    assert_eq!(scene.output(&scene.sequential().add(copy)), before);
    Ok(())
}

#[test]
fn copying_weights_between_nested_models_includes_statistics_whatever_is_frozen() -> Result<()> {
    let scene = Scene::new();
    let build = || {
        scene
            .sequential()
            .add(scene.sequential().add(scene.sequential().add(dense()).add(BatchNormalization::new())))
    };
    let (mut online, target) = (build(), build());
    scene.train(&mut online);
    online.set_trainable(false)?;
    target.set_weights(&online.get_weights()?)?;
    assert_eq!((weight_bits(&target), scene.output(&target)), (weight_bits(&online), scene.output(&online)));
    Ok(())
}

#[test]
fn a_panic_in_a_layer_leaks_nothing_and_spares_the_thread() {
    let scene = Scene::new();
    let mut model = Sequential::on(&scene.device).add(dense()).add(Lambda::new(|_| panic!("a bug")));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| scene.train(&mut model))).is_err());
    model.pop().unwrap();
    scene.train(&mut model);
    assert_eq!(scene.tensors(), 2 + 6);
}

#[test]
#[should_panic(expected = "memory leaked")]
fn the_leak_check_catches_a_leak() {
    let device = support::device();
    let _kept;
    let _check = device.leak_check();
    _kept = Tensor::ones([1], &device);
}
