use quadrel::prelude::*;

use crate::{Scene, assert_disposed, counts, dense};

/// Builds a parent with one layer of its own around an inner model.
type Placement = fn(&Scene, Layer) -> Model;

const LATER: Placement = |scene, inner| scene.sequential().add(dense()).add(inner).into();
const FIRST: Placement = |scene, inner| scene.sequential().add(inner).add(dense()).into();
const FUNCTIONAL: Placement = |scene, inner| scene.functional(|x| x.apply(inner).apply(dense()));

fn nested(scene: &Scene, placement: Placement) -> [Model; 2] {
    let inner = scene.sequential().named("inner").add(dense());
    let outer = placement(scene, inner.share());
    [inner.into(), outer]
}

fn inner_first(placement: Placement) {
    let scene = Scene::new();
    let [mut inner, mut outer] = nested(&scene, placement);
    let before = scene.output(&outer);
    assert_eq!(counts(inner.dispose()), (1, 0));
    assert_disposed(inner.predict(scene.x()), "inner", "predict");
    assert_eq!((scene.output(&outer), counts(outer.dispose())), (before, (0, 4)));
}

fn outer_first(placement: Placement) {
    let scene = Scene::new();
    let [mut inner, mut outer] = nested(&scene, placement);
    let before = scene.output(&inner);
    assert_eq!(counts(outer.dispose()), (0, 2));
    assert_eq!((scene.output(&inner), counts(inner.dispose())), (before, (0, 2)));
}

#[test]
fn d15_a_nested_model_is_disposed_before_its_parent() {
    inner_first(LATER);
}

#[test]
fn d16_a_nested_model_is_disposed_after_its_parent() {
    outer_first(LATER);
}

#[test]
fn d17_the_nested_model_is_the_first_layer() {
    inner_first(FIRST);
    outer_first(FIRST);
}

#[test]
fn d18_the_parent_is_functional() {
    inner_first(FUNCTIONAL);
    outer_first(FUNCTIONAL);
}

#[test]
fn d19_two_parents_and_their_child_go_in_any_order() {
    for placement in [LATER, FIRST, FUNCTIONAL] {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let scene = Scene::new();
            let [inner, first] = nested(&scene, placement);
            let mut models = [first, placement(&scene, inner.share()), inner];
            let before = models.each_ref().map(|model| scene.output(model));
            for (turn, &index) in order.iter().enumerate() {
                let (own_weights, owners) = if index == 2 { (0, 2 - turn) } else { (2, 0) };
                assert_eq!(
                    counts(models[index].dispose()),
                    (owners, own_weights + if turn == 2 { 2 } else { 0 })
                );
                assert!(order[turn + 1..].iter().all(|&alive| scene.output(&models[alive]) == before[alive]));
            }
            assert_eq!(scene.tensors(), 0);
        }
    }
}

#[test]
fn d20_a_second_dispose_cannot_take_the_parents_claim() -> Result<()> {
    let scene = Scene::new();
    let [mut inner, outer] = nested(&scene, LATER);
    let before = scene.output(&outer);
    inner.dispose()?;
    assert_disposed(inner.dispose(), "inner", "dispose");
    assert_eq!((scene.output(&outer), scene.tensors()), (before, 4));
    Ok(())
}

#[test]
fn d21_a_model_moved_into_its_parent_goes_with_it() {
    let scene = Scene::new();
    let mut inner = scene.sequential().add(dense());
    scene.train(&mut inner);
    let mut outer = LATER(&scene, inner.into());
    assert_eq!((scene.tensors(), counts(outer.dispose())), (4, (0, 4)));
}
