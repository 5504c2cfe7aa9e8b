//! Several ranks against one process.

use quadrel::prelude::*;
use quadrel::{Fit, History};
use quadrel_mpi::World;

use crate::job::Job;
use crate::{
    ROWS, assert_close, assert_same_on_all, checksums, classifier, cpu, loss_scale, samples, weights,
};

/// Trains the model of seed 0 alone, and together with ranks that have other seeds.
fn compare(
    world: &World,
    build: impl Fn(usize) -> Result<Model>,
    fit: impl Fn(&mut Model) -> Fit<'_>,
) -> Result<()> {
    let (mut alone, mut together) = (build(0)?, build(world.rank())?);
    let figures = |history: History| -> Vec<f32> {
        history.epochs.iter().flat_map(|logs| logs.iter().map(|(_, value)| value)).collect()
    };
    let wanted = figures(fit(&mut alone).epochs(3).verbose(false).run()?);
    let got = figures(fit(&mut together).distribute(world).epochs(3).verbose(false).run()?);

    assert_close(&got, &wanted);
    assert_close(&weights(&together)?, &weights(&alone)?);
    assert_same_on_all(world, &[weights(&together)?, got].concat())
}

#[test]
fn tensors_give_the_weights_and_logs_of_one_process() {
    let job = Job::new(|world, _| {
        let device = cpu()?;
        let ((x, y), build) = (samples(&device)?, |seed| classifier(seed, Identity::new(), &device));
        compare(world, build, |model| model.fit(&x, &y).batch_size(16).validation_data(&x, &y))?;
        compare(world, build, |model| {
            model.fit(&x, &y).batch_size(7).steps_per_epoch(5).validation_split(0.2).class_weight([(1, 3.0)])
        })
    });
    job.succeeds(2);
    job.succeeds(4);
}

#[test]
fn datasets_give_the_weights_and_logs_of_one_process() {
    let job = Job::new(|world, _| {
        let device = cpu()?;
        let (x, y) = samples(&device)?;
        let batches = || Dataset::from_tensors((&x, &y)).unwrap().shuffle(ROWS, 1).batch(16);
        let build = |seed| classifier(seed, Identity::new(), &device);
        compare(world, build, |model| model.fit_dataset(&batches()).validation_dataset(&batches()))
    });
    job.succeeds(2);
    job.succeeds(4);
}

#[test]
fn masked_and_weighted_losses_are_divided_as_the_whole_batch_is() {
    Job::new(|world, _| {
        let device = cpu()?;
        let rng = Rng::new(3, &device)?;
        let tokens = rng.integers([ROWS, 5], 3);
        let (y, sample_weight) = (rng.normal([ROWS, 5, 1]), rng.uniform([ROWS]));
        for reduction in [Reduction::SumOverBatchSize, Reduction::MeanWithSampleWeight, Reduction::Sum] {
            let build = |seed| {
                let embedding = Embedding::new(3, 4).mask_zero(true);
                let mut model = Sequential::on(&device).seeded(seed as u64).add(embedding).add(Dense::new(1));
                let loss = MeanSquaredError::new().reduction(reduction);
                model.compile(SGD::new(0.01), loss)?.weighted_metric(MeanAbsoluteError::new());
                Ok(model.into())
            };
            compare(world, build, |model| {
                model.fit(&tokens, &y).sample_weight(&sample_weight).batch_size(16).validation_split(0.25)
            })?;
        }
        Ok(())
    })
    .succeeds(4);
}

#[test]
fn each_output_has_a_divisor_of_its_own() {
    Job::new(|world, _| {
        let device = cpu()?;
        let (x, y) = samples(&device)?;
        let build = |seed| {
            let mut model = Model::functional(&device, |g| {
                g.seed(seed as u64);
                let x = g.input([6]);
                g.group([x.apply(Dense::new(1)), x.apply(Dense::new(3).activation(Softmax))])
            })?;
            let kind = Objective::new(SparseCategoricalCrossentropy::new().ignore_class(0));
            model.compile(SGD::new(0.1), [Objective::new(Huber::new()).loss_weight(0.3), kind])?;
            Ok(model)
        };
        compare(world, build, |model| model.fit(&x, [&x.sum(-1), &y]).batch_size(16))
    })
    .succeeds(2);
}

#[test]
fn an_overflow_on_one_rank_skips_the_step_on_all() {
    Job::new(|world, _| {
        let device = cpu()?;
        let (x, _) = samples(&device)?;
        // Only the last row's scaled gradient overflows, and it comes to the last rank.
        let x = x.slice(..16);
        let y = Tensor::arange(16, &device).equal(15).select(1e36, x.sum(-1));
        let mut model = Sequential::on(&device).seeded(0).input([6]).add(Dense::new(1));
        model.set_policy(Policy::MixedFloat16)?;
        model.compile(SGD::new(0.01), MeanSquaredError::new())?;
        let (before, halved) = (weights(&model)?, LossScaling::default().initial_scale / 2.0);

        model.fit(&x, &y).distribute(world).shuffle(false).run()?;
        assert_eq!((weights(&model)?, loss_scale(&model)?), (before.clone(), halved));

        model.fit(&x, x.sum(-1)).distribute(world).run()?;
        assert_ne!(weights(&model)?, before);
        assert_eq!(loss_scale(&model)?, halved);
        Ok(())
    })
    .succeeds(2);
}

#[test]
fn batch_normalization_keeps_the_statistics_of_rank_0() {
    Job::new(|world, _| {
        let device = cpu()?;
        let x = samples(&device)?.0.slice(..16);
        let mut model = Sequential::on(&device).input([6]).add(BatchNormalization::new().momentum(0.0));
        model.compile(SGD::new(0.1), MeanSquaredError::new())?;
        model.fit(&x, &x).distribute(world).shuffle(false).run()?;

        assert_close(&model.get_weights()?[2].to_vec()?, &x.slice(..8).mean(0).to_vec()?);
        assert_same_on_all(world, &weights(&model)?)
    })
    .succeeds(2);
}

#[test]
fn each_rank_drops_other_units() {
    Job::new(|world, _| {
        let device = cpu()?;
        let ((x, y), mut model) = (samples(&device)?, classifier(0, Dropout::new(0.5), &device)?);
        model.fit(&x, &y).distribute(world).run()?;

        let mut outputs = checksums(world, &model.call(&x, true)?[0].to_vec()?)?;
        outputs.sort();
        outputs.dedup();
        assert_eq!(outputs.len(), world.ranks());
        assert_same_on_all(world, &model.predict(&x)?.to_vec()?)
    })
    .succeeds(4);
}

#[cfg(feature = "wgpu")]
#[test]
fn ranks_may_differ_in_their_backend() {
    Job::new(|world, _| {
        let device = if world.rank() == 0 { cpu()? } else { Device::new(Wgpu::open(Default::default())?) };
        let (x, y) = samples(&device)?;
        let build = |seed| classifier(seed, Identity::new(), &device);
        compare(world, build, |model| model.fit(&x, &y).batch_size(16).validation_data(&x, &y))
    })
    .succeeds(2);
}
