//! Whole models, through each door that users take.

use criterion::Criterion;
use quadrel::prelude::*;
use quadrel_benches::{MLP, Perceptron, TABULAR};

use crate::{bench, flops};

/// Widths that suit no tile.
const ODD: Perceptron = Perceptron { name: "odd", widths: &[97, 301, 150, 37, 11] };
const STEPS: usize = 200;

pub fn run(criterion: &mut Criterion) -> Result<()> {
    for (workload, training_rows, predicted_rows) in [(TABULAR, 32, 1), (MLP, 128, 256), (ODD, 50, 7)] {
        for (train, rows) in [(true, training_rows), (false, predicted_rows)] {
            let (mut model, batch) = (workload.build(default_device())?, workload.batch(rows)?);
            let name = format!("{}, {} {rows}", workload.name, if train { "train" } else { "predict" });
            bench(criterion, "step", &name, flops(workload.flops(rows, train)), |bencher| {
                bencher.iter(|| batch.step(&mut model, train).expect("the batch is valid"));
            });
        }
        custom_loop(criterion, workload, training_rows)?;
        epochs(criterion, workload, training_rows)?;
    }
    Ok(())
}

fn custom_loop(criterion: &mut Criterion, workload: Perceptron, rows: usize) -> Result<()> {
    let (model, batch, optimizer) =
        (workload.build(default_device())?, workload.batch(rows)?, Optimizer::new(Adam::new(1e-3)));
    let (x, y, weights) =
        (batch.inputs(default_device())?, batch.labels(default_device())?, model.trainable_variables());
    let loss = SparseCategoricalCrossentropy::new();
    let step = traced(|[x, y]| Ok([optimizer.minimize(&weights, || loss.compute(y, &model.apply(x)?))?]));
    for (mode, eager) in [("traced", false), ("eager", true)] {
        step.run_eagerly(eager);
        bench(
            criterion,
            "custom loop",
            &format!("{}, {mode} {rows}", workload.name),
            flops(workload.flops(rows, true)),
            |bencher| {
                bencher.iter(|| step.call([&x, &y]).expect("the batch is valid"));
            },
        );
    }
    Ok(())
}

/// A shuffled epoch with a metric, beside as many bare steps on one batch.
fn epochs(criterion: &mut Criterion, workload: Perceptron, rows: usize) -> Result<()> {
    let (mut model, batch, all) =
        (workload.build(default_device())?, workload.batch(rows)?, workload.batch(STEPS * rows)?);
    let (x, y, work) =
        (all.inputs(default_device())?, all.labels(default_device())?, STEPS * workload.flops(rows, true));
    let name = |what: &str| format!("{}, {what}", workload.name);
    bench(criterion, "epoch", &name(&format!("{STEPS} bare steps")), flops(work), |bencher| {
        bencher.iter(|| {
            (0..STEPS).try_for_each(|_| batch.step(&mut model, true).map(drop)).expect("the batch is valid")
        });
    });
    let mut model = workload.build(default_device())?;
    model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    bench(criterion, "epoch", &name(&format!("fit of {STEPS} steps")), flops(work), |bencher| {
        bencher.iter(|| model.fit(&x, &y).batch_size(rows).verbose(false).run().expect("the data is valid"));
    });
    bench(
        criterion,
        "epoch",
        &name(&format!("predict {} rows", x.dim(0))),
        flops(workload.flops(x.dim(0), false)),
        |bencher| {
            bencher.iter(|| model.predict(&x).expect("the data is valid"));
        },
    );
    Ok(())
}
