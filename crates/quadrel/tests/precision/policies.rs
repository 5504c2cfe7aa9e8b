use quadrel::prelude::*;

use crate::support::{assert_mentions, bits, device, normal, on_gpu, values, weight_bits};
use crate::{error, reloaded};

const MIXED: [Policy; 2] = [Policy::MixedFloat16, Policy::MixedBfloat16];

fn network(device: &Device) -> Sequential {
    Sequential::on(device).seeded(1).input([40]).add(Dense::new(64).activation(Tanh)).add(Dense::new(33))
}

fn scale(model: &Model) -> f64 {
    values(&model.optimizer().and_then(Optimizer::scalars).and_then(|it| it.scaler).unwrap().scale.value())[0]
}

#[test]
fn a_policy_takes_effect_at_once_and_leaves_weights_and_outputs_f32() -> Result<()> {
    let device = &device();
    let model = &network(device);
    let x = normal([9, 40], 0, device);
    let (exact, weights) = (model.predict(&x)?, weight_bits(model));
    for (policy, most) in MIXED.into_iter().zip([2e-3, 2e-2]) {
        model.set_policy(policy)?;
        let rounded = model.predict(&x)?;
        assert!(rounded.dtype() == DType::F32 && error(&rounded, &exact) < most);
        let narrows =
            on_gpu() || model.explain().contains("to_bf16_pairs") && policy == Policy::MixedBfloat16;
        assert_eq!(bits(&rounded) != bits(&exact), narrows, "{policy:?}");
        assert_eq!(bits(&reloaded(model)?.predict(&x)?), bits(&rounded));
        assert_eq!(model.clone().get_layer("dense")?.policy(), policy);
    }
    model.set_policy(Policy::Float32)?;
    assert_eq!((bits(&model.predict(&x)?), weight_bits(model)), (bits(&exact), weights));
    Ok(())
}

#[test]
fn a_policy_reaches_neither_initializers_nor_indices_nor_a_layer_that_has_its_own() -> Result<()> {
    let device = device();
    let build = |policy| {
        let dense = Dense::new(48).kernel_initializer(Init::Orthogonal { gain: 1.0 }).with_policy(policy);
        Sequential::on(&device)
            .seeded(1)
            .input([1])
            .add(Embedding::new(5000, 48).with_policy(policy))
            .add(dense)
    };
    // No half holds this index.
    let (exact, x) = (build(Policy::Float32), Tensor::new([[4097.0]], &device));
    for policy in MIXED {
        let model = build(policy);
        assert_eq!(weight_bits(&model), weight_bits(&exact));
        model.set_policy(policy)?;
        model.get_layer("dense")?.set_policy(Policy::Float32)?;
        assert_eq!(bits(&model.predict(&x)?), bits(&exact.predict(&x)?));
    }
    Ok(())
}

#[test]
fn a_model_takes_half_inputs() -> Result<()> {
    let device = device();
    let (mut model, x) = (network(&device), normal([6, 40], 0, &device).cast(DType::F16));
    assert_eq!(bits(&model.predict(&x)?), bits(&model.predict(x.cast(DType::F32))?));
    assert_eq!(bits(&model.apply(&x)?), bits(&model.apply(x.cast(DType::F32))?));
    model.compile(SGD::new(0.1), MeanSquaredError::new())?.metric(MeanAbsoluteError::new());
    assert!(model.fit(&x, x.slice((.., ..33))).verbose(false).run()?.epochs[0].loss.is_finite());
    Ok(())
}

#[test]
fn mixed_training_follows_f32_even_where_gradients_are_too_small_for_f16() -> Result<()> {
    let device = device();
    let (x, y) = (normal([64, 40], 0, &device), normal([64, 33], 1, &device));
    let moved = |policy| -> Result<Tensor> {
        let mut model = network(&device);
        let before = model.get_weights()?;
        model.compile(SGD::new(1e6), [Objective::new(MeanSquaredError::new()).loss_weight(1e-6)])?;
        model.set_policy(policy)?;
        (0..5).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
        assert_eq!(model.optimizer().unwrap().loss_scaling().is_some(), policy == Policy::MixedFloat16);
        Ok(&model.get_weights()?[0] - &before[0])
    };
    let exact = moved(Policy::Float32)?;
    MIXED
        .into_iter()
        .try_for_each(|policy| moved(policy).map(|it| assert!(error(&it, &exact) < 0.02, "{policy:?}")))
}

#[test]
fn loss_scaling_that_is_set_late_reaches_the_step_that_was_traced() -> Result<()> {
    let device = device();
    let (mut model, x, y) = (network(&device), normal([8, 40], 0, &device), normal([8, 33], 1, &device));
    model.compile(SGD::new(0.01), MeanSquaredError::new())?;
    (0..3).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    model.optimizer().unwrap().set_loss_scaling(LossScaling::default())?;
    model.train_on_batch(&x, &y * f32::NAN)?;
    assert_eq!(scale(&model), 16_384.0);
    Ok(())
}

#[test]
fn the_scale_halves_at_a_step_that_is_skipped_doubles_after_good_ones_and_is_saved() -> Result<()> {
    let device = device();
    let (mut model, x, y) = (network(&device), normal([8, 40], 0, &device), normal([8, 33], 1, &device));
    let optimizer = Optimizer::new(Adam::new(0.01));
    optimizer.set_loss_scaling(LossScaling { initial_scale: 8.0, dynamic_growth_steps: 3 })?;
    model.compile(optimizer, MeanSquaredError::new())?;
    let mut scales = Vec::new();
    for is_good in [true, true, true, true, false, true, true] {
        let before = weight_bits(&model);
        model.train_on_batch(&x, &y * if is_good { 1.0 } else { f32::INFINITY })?;
        assert_eq!(weight_bits(&model) != before, is_good);
        scales.push(scale(&model));
    }
    assert_eq!(scales, [8.0, 8.0, 16.0, 16.0, 8.0, 8.0, 8.0]);
    assert_eq!(model.optimizer().unwrap().iterations()?, 6);

    let mut copies = [reloaded(&model)?, (*model).clone()];
    model.train_on_batch(&x, &y)?;
    for copy in &mut copies {
        copy.train_on_batch(&x, &y)?;
        assert_eq!((scale(copy), weight_bits(copy)), (16.0, weight_bits(&model)));
    }
    let refused = |scaling| model.optimizer().unwrap().set_loss_scaling(scaling);
    assert_mentions(refused(LossScaling::default()), &["already"]);
    assert_mentions(
        refused(LossScaling { initial_scale: 0.0, ..LossScaling::default() }),
        &["initial_scale"],
    );
    Ok(())
}
