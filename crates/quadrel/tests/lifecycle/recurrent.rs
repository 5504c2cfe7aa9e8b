use quadrel::prelude::*;

use crate::support::{bits, normal};
use crate::{Scene, assert_disposed, counts, dense};

/// Two states of 6 rows and 4 units.
const STATE_BYTES: usize = 2 * 6 * 4 * 4;

fn of_sequences(scene: &Scene, layer: impl Into<Layer>) -> Sequential {
    Sequential::on(&scene.device).input([3, 4]).add(layer)
}

fn advance(scene: &Scene, model: &Model) -> Vec<u64> {
    bits(&model.predict(normal([6, 3, 4], 1, &scene.device)).unwrap()).1
}

#[test]
fn d23_wrappers_free_the_layers_inside_them() {
    let scene = Scene::new();
    let mut both = of_sequences(&scene, Bidirectional::new(LSTM::new(4).dropout(0.5)));
    let mut each = of_sequences(&scene, TimeDistributed::new(dense()));
    advance(&scene, &both);
    advance(&scene, &each);
    assert_eq!([counts(both.dispose()), counts(each.dispose())], [(0, 6), (0, 2)]);
    assert_eq!(scene.tensors(), 0);
}

#[test]
fn d24_states_are_counted_and_freed_but_are_not_weights() -> Result<()> {
    let scene = Scene::new();
    let mut model = of_sequences(&scene, LSTM::new(4).stateful(true));
    let weights = scene.bytes();
    let first = advance(&scene, &model);
    assert_ne!(advance(&scene, &model), first);
    model.reset_states()?;
    assert_eq!(advance(&scene, &model), first);

    let reported: usize = model.memory_report().layers.iter().map(|(_, usage)| usage.unique).sum();
    assert_eq!((model.get_weights()?.len(), reported), (3, weights + STATE_BYTES));
    let disposal = model.dispose()?;
    assert_eq!((disposal.num_disposed_variables, disposal.bytes_freed, scene.tensors()), (3, reported, 0));
    assert_disposed(model.reset_states(), "sequential", "reset_states");
    Ok(())
}

#[test]
fn c19_a_clone_in_mid_sequence_goes_on_by_itself() -> Result<()> {
    let scene = Scene::new();
    let source = of_sequences(&scene, LSTM::new(4).stateful(true));
    let first = advance(&scene, &source);
    let before = scene.bytes();
    let clone = source.clone();
    assert_eq!(scene.bytes(), before);

    let [second, third] = [(); 2].map(|()| advance(&scene, &clone));
    assert_eq!(scene.bytes(), before + STATE_BYTES, "only the states were copied");
    clone.reset_states()?;
    assert_eq!(
        [advance(&scene, &source), advance(&scene, &clone), advance(&scene, &source)],
        [second, first, third]
    );
    Ok(())
}

#[test]
fn a_layer_inside_a_wrapper_stays_shared_in_a_clone() -> Result<()> {
    let (scene, shared) = (Scene::new(), Layer::new(dense()));
    let mut clone = of_sequences(&scene, TimeDistributed::new(&shared)).add(&shared).clone();
    assert_eq!(clone.get_layer("time_distributed/layer")?.id(), clone.get_layer("dense")?.id());
    assert_eq!((counts(clone.dispose()), shared.ref_count()), ((0, 2), 1));
    Ok(())
}
