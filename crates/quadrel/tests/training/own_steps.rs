use quadrel::prelude::*;

use crate::samples::linear_classifier;
use crate::support::{device, normal, values, weight_bits};

#[test]
fn a_step_of_ones_own_can_be_the_usual_one() -> Result<()> {
    let (mut usual, x, y) = linear_classifier(&device())?;
    let mut own = usual.clone();
    let training = own.compile(SGD::new(0.2), SparseCategoricalCrossentropy::new())?;
    training.metric(Accuracy).weighted_metric(Accuracy).train_step(|step| {
        let optimizer = step.optimizer;
        let loss = optimizer.minimize(&step.model.trainable_weights(), || {
            step.measure(&step.model.pass(step.x, true)?, step.y)
        })?;
        step.log("rows", &Tensor::full([], step.x[0].dim(0) as f32, step.model.device()));
        Ok(loss)
    });
    training.test_step(|step| Ok(step.y[0].max(..)));

    let fit = |model: &mut Model| model.fit(&x, &y).batch_size(4).shuffle(false).verbose(false).run();
    let mut want = fit(&mut usual)?.epochs.remove(0);
    want.set("rows", (4.0 * 4.0 + 4.0 * 4.0 + 2.0 * 2.0) / 10.0);
    assert_eq!((&fit(&mut own)?.epochs[0], weight_bits(&own)), (&want, weight_bits(&usual)));
    assert_eq!(own.clone().evaluate(&x, &y + 6)?.loss, 7.0);
    Ok(())
}

/// The generator learns to move its noise to where the data are.
#[test]
fn a_gan_trains_as_one_replayed_step() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let real = normal([64, 2], 1, &device) * 0.3 + Tensor::new([2.0, -1.0], &device);
    let critic =
        Sequential::on(&device).seeded(2).input([2]).add(Dense::new(16).activation(Tanh)).add(Dense::new(1));
    let (critic_optimizer, rng) = (Optimizer::new(Adam::new(0.02).beta_1(0.5)), Rng::new(3, &device)?);

    let mut generator = Sequential::on(&device).seeded(4).input([2]).add(Dense::new(2));
    let optimizer = Adam::new(CosineDecay::new(0.02, 400)).beta_1(0.5);
    generator.compile(optimizer, ())?.train_step(move |step| {
        let judged = |samples: &Tensor, truth: f32| {
            let verdict = critic.apply(samples)?;
            BinaryCrossentropy::new().from_logits(true).compute(&(verdict.zeros_like() + truth), &verdict)
        };
        let fake = || step.model.apply(rng.normal(step.x[0].shape()));
        let critic_loss = critic_optimizer.minimize(&critic.trainable_variables(), || {
            Ok(judged(step.x[0], 1.0)? + judged(&fake()?, 0.0)?)
        })?;
        let loss = step.optimizer.minimize(&step.model.trainable_variables(), || judged(&fake()?, 1.0))?;
        step.log("critic_loss", &critic_loss);
        Ok(loss)
    });
    let history = generator.fit(&real, NO_TARGETS).epochs(2).steps_per_epoch(200).verbose(false).run()?;

    assert!(generator.explain().contains("train replays"), "{}", generator.explain());
    let mean = values(&generator.predict(normal([256, 2], 5, &device))?.mean(0));
    assert!((mean[0] - 2.0).abs() < 0.3 && (mean[1] + 1.0).abs() < 0.3, "{mean:?}");
    assert!(history.epochs[1].get("critic_loss") > Some(1.1), "a critic that can only guess has 1.39");
    Ok(())
}
