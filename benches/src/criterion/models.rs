//! Whole models, through each door that users take.

use criterion::{BatchSize, Criterion};
use quadrel::prelude::*;
use quadrel_benches::{Batch, CASES, CONVNET, LSTM_CLASSIFIER, MLP, ODD, TABULAR, Workload, case_name};

use crate::bench;

pub fn run(criterion: &mut Criterion) -> Result<()> {
    for case @ (workload, rows, train) in CASES.into_iter().chain([(ODD, 50, true), (ODD, 7, false)]) {
        let (mut model, batch) = (workload.build(default_device())?, workload.batch(rows)?);
        bench(criterion, "step", &case_name(case), None, |bencher| {
            bencher.iter(|| batch.step(&mut model, train).expect("the batch is valid"));
        });
    }
    for (workload, rows, steps) in
        [(TABULAR, 32, 200), (MLP, 128, 200), (ODD, 50, 200), (CONVNET, 128, 20), (LSTM_CLASSIFIER, 32, 20)]
    {
        custom_loop(criterion, workload.name, &workload.build(default_device())?, &workload.batch(rows)?)?;
        epochs(criterion, workload, rows, steps)?;
    }
    own_module(criterion)?;
    many_lengths(criterion)
}

/// The layers of [`TABULAR`], written by hand.
#[derive(Default, Module)]
struct Perceptron {
    kernels: [Weight; 3],
    biases: [Weight; 3],
}

impl Forward for Perceptron {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let dense = |x: &Tensor, layer: usize, units: usize| -> Result<Tensor> {
            let kernel = call.weight(&self.kernels[layer], [x.dim(-1), units], Init::GlorotUniform)?;
            Ok(x.matmul(&kernel) + call.weight(&self.biases[layer], [units], Init::Zeros)?)
        };
        let hidden = dense(&dense(x, 0, 64)?.relu(), 1, 64)?.relu();
        Ok(dense(&hidden, 2, 3)?.softmax(-1).into())
    }
}

fn own_module(criterion: &mut Criterion) -> Result<()> {
    let model = Model::new(Perceptron::default(), default_device());
    custom_loop(criterion, "own tabular", &model, &TABULAR.batch(32)?)
}

/// An epoch in which every batch has a length of its own: the first, which compiles them all, and a later one.
fn many_lengths(criterion: &mut Criterion) -> Result<()> {
    let (rng, y) = (rng(0)?, full([32], 1));
    let batches: Vec<_> = (0..200).map(|index| rng.integers([32, 20 + index * 77 % 200], 10_000)).collect();
    let epoch = |model: &mut Sequential| {
        batches.iter().try_for_each(|x| model.train_on_batch(x, &y).map(drop)).expect("the data is valid")
    };
    let mut model = sequential()
        .add(Embedding::new(10_000, 128))
        .add(LSTM::new(128))
        .add(Dense::new(2).activation(Softmax));
    model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?;
    bench(criterion, "epoch", "lstm, 200 lengths, first", None, |bencher| {
        bencher.iter_batched_ref(|| model.clone(), epoch, BatchSize::PerIteration);
    });
    bench(criterion, "epoch", "lstm, 200 lengths, later", None, |bencher| bencher.iter(|| epoch(&mut model)));
    Ok(())
}

fn custom_loop(criterion: &mut Criterion, name: &str, model: &Model, batch: &Batch) -> Result<()> {
    let (x, y) = (batch.inputs(default_device())?.remove(0), batch.labels(default_device())?);
    model.build(&[x.spec().clone()], default_device())?;
    let (weights, optimizer) = (model.trainable_variables(), Optimizer::new(Adam::new(1e-3)));
    let loss = SparseCategoricalCrossentropy::new();
    let step =
        traced(|[x, y]| Ok([optimizer.minimize(&weights, || loss.compute(y, &model.call(x, true)?[0]))?]));
    for (mode, eager) in [("traced", false), ("eager", true)] {
        step.run_eagerly(eager);
        bench(criterion, "custom loop", &format!("{name}, {mode} {}", x.dim(0)), None, |bencher| {
            bencher.iter(|| step.call([&x, &y]).expect("the batch is valid"));
        });
    }
    Ok(())
}

/// A shuffled epoch with a metric, beside as many bare steps on one batch.
fn epochs(criterion: &mut Criterion, workload: Workload, rows: usize, steps: usize) -> Result<()> {
    let (mut model, batch, all) =
        (workload.build(default_device())?, workload.batch(rows)?, workload.batch(steps * rows)?);
    let (x, y) = (all.inputs(default_device())?.remove(0), all.labels(default_device())?);
    let name = |what: &str| format!("{}, {what}", workload.name);
    let mut bare_steps = |model: &mut Model, what: &str, train: bool| {
        bench(criterion, "epoch", &name(&format!("{steps} bare {what}")), None, |bencher| {
            bencher.iter(|| {
                (0..steps).try_for_each(|_| batch.step(model, train).map(drop)).expect("the batch is valid")
            });
        });
    };
    bare_steps(&mut model, "predictions", false);
    bare_steps(&mut model, "steps", true);
    let mut model = workload.build(default_device())?;
    model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    bare_steps(&mut model, "steps with a metric", true);
    bench(criterion, "epoch", &name(&format!("fit of {steps} steps")), None, |bencher| {
        bencher.iter(|| model.fit(&x, &y).batch_size(rows).verbose(false).run().expect("the data is valid"));
    });
    bench(criterion, "epoch", &name(&format!("predict {} rows", x.dim(0))), None, |bencher| {
        bencher.iter(|| model.predict(&x).expect("the data is valid"));
    });
    Ok(())
}
