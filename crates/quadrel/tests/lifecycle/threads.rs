use std::sync::Barrier;
use std::thread;

use quadrel::prelude::*;

use crate::support::{classification, classifier, values, weight_bits};
use crate::{Scene, dense};

/// Runs `work` on several threads that start together.
fn together<R: Send>(threads: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let start = Barrier::new(threads);
    thread::scope(|scope| {
        let (start, work) = (&start, &work);
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        (0..threads).map(spawn).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn clones_that_train_at_once_each_equal_a_serial_run() {
    let scene = Scene::new();
    let source = scene.sequential().add(dense()).add(Dropout::new(0.2)).add(BatchNormalization::new());
    let run = |steps: usize| {
        let mut clone = source.clone();
        (0..50 + steps).for_each(|_| scene.train(&mut clone));
        weight_bits(&clone)
    };
    assert_eq!(together(4, run), (0..4).map(run).collect::<Vec<_>>());
}

#[test]
fn many_threads_make_a_models_first_call_together() {
    let scene = Scene::new();
    for _ in 0..10 {
        let unbuilt = Sequential::on(&scene.device).add(Dense::new(100)).add(dense());
        let outputs = together(8, |_| [(); 4].map(|()| scene.output(&unbuilt))).concat();
        assert!(outputs.iter().all(|output| *output == outputs[0]) && !unbuilt.explain().contains("eagerly"));
    }
}

#[test]
fn seeded_fits_at_once_each_equal_their_solo_run() {
    let scene = Scene::new();
    let (x, y) = classification(200, &scene.device);
    let run = |seed: usize| {
        let mut model = classifier(seed as u64, &scene.device).unwrap();
        model.fit(&x, &y).epochs(5).verbose(false).run().unwrap();
        weight_bits(&model)
    };
    assert_eq!(together(2, run), [run(0), run(1)]);
}

#[test]
fn disposing_models_leaves_one_that_shares_their_layer_training() {
    let scene = Scene::new();
    let source = scene.sequential().add(dense());
    let run = |busy: bool| {
        let mut model = source.clone();
        let trunk = model.get_layer("dense").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..100 * usize::from(busy) {
                    let mut other = scene.sequential().add(&trunk).add(dense());
                    scene.output(&other);
                    assert_eq!(other.dispose().unwrap().num_disposed_variables, 2);
                }
            });
            (0..500).for_each(|_| scene.train(&mut model));
        });
        weight_bits(&model)
    };
    assert_eq!(run(true), run(false));
}

#[test]
fn a_replay_never_sees_half_of_anothers_update() -> Result<()> {
    let scene = Scene::new();
    let [up, down] = [(); 2].map(|()| Variable::new(&Tensor::zeros([5000], &scene.device)).unwrap());
    let write = traced(|[]| up.update(|up| up + 1.0).and(down.update(|down| down - 1.0)).map(|()| []));
    let read = traced(|[x]| Ok([(x + up.value() + down.value()).abs().max(..)]));
    let zero = Tensor::new(0.0, &scene.device);
    together(4, |index| {
        for _ in 0..500 {
            match index % 2 {
                0 => write.call([]).map(drop).unwrap(),
                _ => assert_eq!(values(&read.call([&zero]).unwrap()[0]), [0.0]),
            }
        }
    });
    assert_eq!(up.value().min(..).to_scalar::<f32>()?, 1000.0, "no update was lost");
    Ok(())
}
