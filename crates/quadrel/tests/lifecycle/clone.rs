use std::thread;

use quadrel::Usage;
use quadrel::prelude::*;

use crate::support::{bits, normal, weight_bits};
use crate::{DENSE_BYTES, Scene, Stateful, assert_disposed, counts, dense};

fn two_layers(scene: &Scene) -> Sequential {
    scene.sequential().add(dense()).add(dense())
}

fn training_output(scene: &Scene, layer: &Layer) -> Vec<u64> {
    bits(&layer.call(scene.x(), true).unwrap()[0]).1
}

#[test]
fn c01_a_clone_has_the_same_weights_and_no_new_bytes() {
    let scene = Scene::new();
    let source = two_layers(&scene);
    let clone = source.clone();
    assert_eq!((scene.output(&clone), scene.bytes()), (scene.output(&source), 2 * DENSE_BYTES));
    assert_eq!(clone.memory_report().total().shared, 2 * DENSE_BYTES);
}

#[test]
fn c02_training_either_side_copies_only_what_it_writes() -> Result<()> {
    for trained in [0, 1] {
        let scene = Scene::new();
        let source = two_layers(&scene);
        source.get_layer("dense")?.set_trainable(false)?;
        let mut models = [source.clone(), source];
        let before = weight_bits(&models[0]);
        models[trained].compile(SGD::default(), MeanSquaredError::new())?;
        scene.train(&mut models[trained]);

        assert!(weight_bits(&models[trained]) != before && weight_bits(&models[1 - trained]) == before);
        assert_eq!(scene.bytes(), 3 * DENSE_BYTES + 8);
        let (shared, unique) =
            (Usage { unique: 0, shared: DENSE_BYTES }, Usage { unique: DENSE_BYTES, shared: 0 });
        assert_eq!(
            models[trained].memory_report().layers,
            [("dense".into(), shared), ("dense_1".into(), unique)]
        );
    }
    Ok(())
}

#[test]
fn c03_a_layer_used_twice_is_still_one() {
    let (scene, layer) = (Scene::new(), Layer::new(dense()));
    let clone = scene.sequential().add(&layer).add(&layer).clone();
    assert_eq!((clone.layers().len(), clone.count_params(), layer.ref_count()), (1, 20, 1));
}

#[test]
fn c04_a_layer_shared_by_two_nested_models_is_shared_in_the_clone() -> Result<()> {
    let (scene, layer) = (Scene::new(), Layer::new(dense()));
    let [left, right] = ["left", "right"].map(|name| scene.sequential().named(name).add(&layer));
    let clone = scene.functional(|x| x.apply(left) + x.apply(right)).clone();
    let ids = [clone.get_layer("left/dense")?.id(), clone.get_layer("right/dense")?.id()];
    assert!(ids[0] == ids[1] && ids[0] != layer.id() && clone.weights().len() == 2);
    Ok(())
}

#[test]
fn c05_tied_weights_stay_tied() -> Result<()> {
    let (scene, kernel) = (Scene::new(), Weight::default());
    let source = scene.sequential().add(dense().kernel(kernel.share())).add(dense().kernel(kernel));
    let mut clone = source.clone();
    scene.train(&mut clone);
    let kernel = |model: &Model, layer: &str| Ok::<_, Error>(weight_bits(&model.get_layer(layer)?).remove(0));
    assert!(
        kernel(&clone, "dense")? == kernel(&clone, "dense_1")?
            && kernel(&clone, "dense")? != kernel(&source, "dense")?
    );
    assert_eq!(clone.weights().len(), 3);
    Ok(())
}

#[test]
fn c06_one_cloner_keeps_the_link_between_two_models() -> Result<()> {
    let (scene, trunk) = (Scene::new(), dense().named("trunk"));
    let models = [(); 2].map(|()| scene.sequential().add(&trunk).add(dense()));
    let trunk_of = |model: &Model| model.get_layer("trunk").unwrap().id();
    let apart = models.clone();
    assert_ne!(trunk_of(&apart[0]), trunk_of(&apart[1]));

    let mut cloner = Cloner::default();
    let together = models.each_ref().map(|model| model.clone_by(&mut cloner));
    assert!(trunk_of(&together[0]) == trunk_of(&together[1]) && trunk_of(&together[0]) != trunk.id());

    let on_the_same_trunk = models[0].clone_by(&mut Cloner::default().keep_shared(&trunk));
    assert_eq!(trunk_of(&on_the_same_trunk), trunk.id());
    assert_ne!(on_the_same_trunk.get_layer("dense")?.id(), models[0].get_layer("dense")?.id());
    Ok(())
}

#[test]
fn c07_running_statistics_are_copied_and_then_independent() {
    let scene = Scene::new();
    let mut source = scene.sequential().add(BatchNormalization::new());
    scene.train(&mut source);
    let (before, clone) = (weight_bits(&source), source.clone());
    training_output(&scene, &source);
    assert!(weight_bits(&clone) == before && weight_bits(&source)[2..] != before[2..]);
}

#[test]
fn c08_every_layer_keeps_its_weights_and_options() -> Result<()> {
    let scene = Scene::new();
    let layers: [(Layer, usize); 16] = [
        (dense().activation(LeakyRelu(0.3)).into(), 1),
        (dense().use_bias(false).into(), 1),
        (BatchNormalization::new().epsilon(0.5).into(), 1),
        (Dropout::new(0.4).noise_shape([Some(1), None]).into(), 1),
        (Flatten::new().into(), 1),
        (Gelu.into(), 1),
        (Lambda::new(|x| x * 3.0).into(), 1),
        (Add::new().into(), 3),
        (Subtract::new().into(), 2),
        (Multiply::new().into(), 2),
        (Divide::new().into(), 2),
        (Average::new().into(), 3),
        (Maximum::new().into(), 2),
        (Minimum::new().into(), 2),
        (Concatenate::new().axis(1).into(), 2),
        (Dot::new([1, 1]).normalize(true).into(), 2),
    ];
    for (layer, inputs) in layers {
        let x: Vec<_> = (0..inputs).map(|seed| normal([6, 4], seed as u64, &scene.device)).collect();
        layer.apply(&x)?;
        let random = |(seed, old): (u64, &Tensor)| normal(old.shape(), seed, &scene.device).abs();
        layer.set_weights(&(9..).zip(&layer.get_weights()?).map(random).collect::<Vec<_>>())?;
        let copy = layer.copy();
        for training in [false, true] {
            assert_eq!(bits(&copy.call(&x, training)?[0]), bits(&layer.call(&x, training)?[0]), "{layer:?}");
        }
        assert_eq!(weight_bits(&copy), weight_bits(&layer), "{layer:?}");
    }
    Ok(())
}

#[test]
fn c09_pinned_training_flags_are_kept_and_then_independent() -> Result<()> {
    let scene = Scene::new();
    let source = scene.sequential().add(Dropout::new(0.5)).add(Dropout::new(0.5));
    source.get_layer("dropout")?.pin_training(Some(true))?;
    source.get_layer("dropout_1")?.pin_training(Some(false))?;
    let clone = source.clone();
    assert_eq!(
        clone.layers().iter().map(Layer::pinned_training).collect::<Vec<_>>(),
        [Some(true), Some(false)]
    );
    assert_eq!(scene.output(&clone), training_output(&scene, &source));

    clone.get_layer("dropout")?.pin_training(None)?;
    assert!(scene.output(&clone) == bits(&scene.x()).1 && scene.output(&source) != bits(&scene.x()).1);
    Ok(())
}

#[test]
fn c10_frozen_layers_stay_frozen_and_thaw_alone() -> Result<()> {
    let scene = Scene::new();
    let source = two_layers(&scene);
    source.get_layer("dense")?.set_trainable(false)?;
    let clone = source.clone();
    assert_eq!(clone.trainable_variables().len(), 2);
    clone.set_trainable(true)?;
    assert_eq!([&clone, &source].map(|model| model.trainable_variables().len()), [4, 2]);
    Ok(())
}

#[test]
fn c11_a_clone_draws_the_same_masks_until_it_is_reseeded() -> Result<()> {
    let scene = Scene::new();
    let source = scene.sequential().seeded(5).add(Dropout::new(0.5));
    training_output(&scene, &source);
    let (clone, replica) = (source.clone(), source.clone());
    replica.reseed(1)?;
    let masks = |model: &Model| [(); 2].map(|()| training_output(&scene, model));
    let next = masks(&source);
    assert!(next[0] != next[1] && masks(&clone) == next && masks(&replica) != next);
    Ok(())
}

#[test]
fn c12_clone_forks_the_optimizer_and_clone_boxed_leaves_it() {
    let scene = Scene::new();
    let mut source = two_layers(&scene);
    (0..3).for_each(|_| scene.train(&mut source));
    let (tensors, before) = (scene.tensors(), weight_bits(&source));
    let boxed = Layer::from(source.clone_boxed());
    assert_eq!(scene.tensors(), tensors + 4);

    let mut fork = source.clone();
    (0..3).for_each(|_| [&mut source, &mut fork].into_iter().for_each(|model| scene.train(model)));
    assert!(weight_bits(&fork) == weight_bits(&source) && weight_bits(&boxed) == before);
}

#[test]
fn c13_a_clone_made_under_a_tape_has_no_link_to_it() -> Result<()> {
    let scene = Scene::new();
    let source = scene.sequential().add(dense());
    let tape = Tape::start();
    let own = source.apply(scene.x())?.sum(..);
    let through_clone = source.clone().apply(scene.x())?.sum(..) * 100.0;
    let gradients = tape.gradients(&(own + through_clone), source.trainable_variables())?;
    assert_eq!(gradients[1].to_vec::<f32>()?, [6.0; 4]);
    Ok(())
}

/// That a module without a clone does not compile is a test in the documentation of the `quadrel` crate.
#[test]
fn c14_a_hand_written_module_must_and_can_clone() -> Result<()> {
    struct Counted(Layer, usize);
    impl Forward for Counted {
        fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
            call.apply_all(&self.0, call.all_inputs())
        }
    }
    impl Module for Counted {
        fn class_name(&self) -> &'static str {
            "Counted"
        }
        fn visit(&self, visitor: &mut quadrel::Visitor<'_>) {
            visitor("inner", quadrel::Part::Layer(&self.0));
        }
        fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
            Box::new(Self(cloner.layer(&self.0), self.1 + 1))
        }
    }
    let scene = Scene::new();
    let source = scene.sequential().add(Counted(dense().into(), 0));
    let clone = source.clone();
    assert_eq!(clone.get_layer("counted")?.module::<Counted>().unwrap().1, 1);
    assert_eq!(scene.output(&clone), scene.output(&source));
    Ok(())
}

#[test]
fn c15_the_second_of_a_pair_to_be_disposed_frees_the_bytes() -> Result<()> {
    for first in [0, 1] {
        let scene = Scene::new();
        let source = two_layers(&scene);
        let (before, mut models) = (scene.output(&source), [source.clone(), source]);
        assert_eq!(models[first].dispose()?.bytes_freed, 0);
        assert_eq!(scene.output(&models[1 - first]), before);
        assert_eq!(models[1 - first].dispose()?.bytes_freed, 2 * DENSE_BYTES);
    }
    Ok(())
}

#[test]
fn c16_clones_of_unbuilt_and_of_disposed_layers() -> Result<()> {
    let (scene, mut source) = (Scene::new(), Layer::new(dense()));
    let mut copy = source.copy();
    copy.apply(scene.x())?;
    assert_eq!([counts(source.dispose()), counts(copy.dispose())], [(0, 0), (0, 2)]);
    assert_disposed(source.copy().apply(scene.x()), "dense", "apply");

    let mut model = two_layers(&scene);
    model.dispose()?;
    assert_disposed(model.clone().predict(scene.x()), "sequential", "predict");
    assert_disposed(Layer::from(model.clone_boxed()).apply(scene.x()), "sequential", "apply");
    Ok(())
}

#[test]
fn c17_a_clone_predicts_on_another_thread_while_its_source_trains() {
    let scene = Scene::new();
    let mut source = two_layers(&scene);
    for _ in 0..20 {
        let (before, clone) = (scene.output(&source), source.clone());
        thread::scope(|scope| {
            scope.spawn(|| assert!((0..30).all(|_| scene.output(&clone) == before)));
            (0..30).for_each(|_| scene.train(&mut source));
        });
    }
}

#[test]
fn c19_state_is_copied_in_mid_sequence_and_then_diverges() {
    let scene = Scene::new();
    let source = scene.sequential().add(Stateful::new());
    (0..3).for_each(|_| drop(scene.output(&source)));
    let clone = source.clone();
    let (next, after_that) = (scene.output(&source), scene.output(&source));
    assert!(next != after_that && scene.output(&clone) == next);
}

#[test]
fn a_deep_clone_has_memory_of_its_own_at_once() -> Result<()> {
    let scene = Scene::new();
    let mut source = two_layers(&scene);
    scene.train(&mut source);
    let (bytes, mut cloner) = (scene.bytes(), Cloner::deep());
    let clone = source.clone_by(&mut cloner);
    cloner.finish()?;
    assert_eq!((scene.bytes(), clone.memory_report().total().shared), (2 * bytes, 0));
    assert_eq!(scene.output(&clone), scene.output(&source));
    Ok(())
}
