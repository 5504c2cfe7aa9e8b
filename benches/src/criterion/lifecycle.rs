//! Building, cloning and disposing models, and sharing one between threads.

use std::thread;

use criterion::{BatchSize, Criterion};
use quadrel::prelude::*;
use quadrel_benches::TABULAR;

use crate::bench;

const PREDICTIONS: usize = 20_000;

fn chain(layers: usize, width: usize) -> Sequential {
    (0..layers).fold(sequential().input([width]), |model, _| model.add(Dense::new(width)))
}

pub fn run(criterion: &mut Criterion) -> Result<()> {
    bench(criterion, "lifecycle", "clone 25M weights in 100 layers", None, |bencher| {
        let model = chain(100, 500);
        let bytes = memory().live_bytes;
        bencher.iter_batched(|| (), |()| model.clone(), BatchSize::PerIteration);
        assert_eq!((model.clone().count_params(), memory().live_bytes), (25_050_000, bytes));
    });
    for layers in [100, 1000, 10_000] {
        let model = chain(layers, 4);
        let mut row = |what: &str, routine: &mut dyn FnMut(&mut criterion::Bencher<'_>)| {
            bench(criterion, "lifecycle", &format!("{what} {layers} layers"), None, routine);
        };
        row("build", &mut |bencher| {
            bencher.iter_batched(|| (), |()| chain(layers, 4), BatchSize::PerIteration)
        });
        row("clone", &mut |bencher| bencher.iter_batched(|| (), |()| model.clone(), BatchSize::PerIteration));
        row("dispose", &mut |bencher| {
            bencher.iter_batched_ref(|| model.clone(), |it| it.dispose(), BatchSize::PerIteration)
        });
        row("first prediction of", &mut |bencher| {
            bencher.iter_batched_ref(
                || model.clone(),
                |it| it.predict(ones([1, 4])),
                BatchSize::PerIteration,
            );
        });
        row("first step of", &mut |bencher| {
            bencher.iter_batched_ref(|| model.clone(), first_step, BatchSize::PerIteration)
        });
    }

    let (model, batch) = (TABULAR.build(default_device())?, TABULAR.batch(1)?);
    let serve = || {
        (0..PREDICTIONS)
            .try_for_each(|_| model.predict(batch.inputs(default_device())?)?.to_vec::<f32>().map(drop))
    };
    for threads in [1, 2] {
        bench(
            criterion,
            "threads",
            &format!("{threads} x {PREDICTIONS} tabular predictions"),
            None,
            |bencher| {
                bencher.iter(|| {
                    thread::scope(|scope| {
                        (0..threads).for_each(|_| _ = scope.spawn(|| serve().expect("the batch is valid")))
                    })
                });
            },
        );
    }
    Ok(())
}

fn first_step(model: &mut Sequential) -> Result<f32> {
    model.compile(Adam::default(), MeanSquaredError::new())?;
    Ok(model.train_on_batch(ones([1, 4]), ones([1, 4]))?.loss)
}
