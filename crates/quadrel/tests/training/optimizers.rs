use quadrel::Spec;
use quadrel::prelude::*;

use crate::samples::{assert_like_keras, checksum, linear_classifier};
use crate::support::{assert_close, assert_mentions, bits, device, values, wave, weight_bits};

/// Takes five replayed steps, and compares a checksum of each of three weights.
#[track_caller]
fn check(optimizer: impl Into<Optimizer>, want: [f64; 3]) -> Result<()> {
    let (device, optimizer) = (device(), optimizer.into());
    let _check = device.leak_check();
    let shapes = [("dense/kernel", &[4, 3][..]), ("dense/bias", &[3]), ("embedding/embeddings", &[2, 3])];
    let weight = |index: usize| Variable::new(&wave(shapes[index].1, index as f64, &device)).unwrap();
    let weights = [0, 1, 2].map(|index| (shapes[index].0.to_owned(), weight(index)));
    let step = traced(|noise: [&Tensor; 3]| {
        let gradient = |index: usize| noise[index].square() * noise[index] + weights[index].1.value() * 0.5;
        optimizer.apply(&weights, &[0, 1, 2].map(gradient)).map(|()| [])
    });
    for number in 0..5 {
        step.call(shapes.map(|(_, shape)| wave(shape, f64::from(number) * 2.0, &device)).each_ref())?;
    }
    assert!(step.explain().starts_with("replays"), "{}", step.explain());
    optimizer.finalize_variable_values(&weights)?;
    assert_like_keras(&weights.each_ref().map(|(_, weight)| checksum(&weight.value())), &want);
    drop(step);
    drop(optimizer);
    Ok(())
}

#[test]
#[rustfmt::skip]
fn every_rule_follows_keras() -> Result<()> {
    check(SGD::default(), [5.06719, 1.0923, -0.474918])?;
    check(SGD::new(0.1).momentum(0.8).nesterov(true), [1.37729, 0.0100903, -0.871641])?;
    check(RMSprop::default(), [5.18852, 1.12814, -0.4667])?;
    check(RMSprop::new(0.05).rho(0.7).momentum(0.5).centered(true), [2.61247, 0.380696, -1.13647])?;
    check(Adam::default(), [5.2101, 1.13475, -0.460792])?;
    check(Adam::new(0.1).beta_1(0.5).beta_2(0.6).amsgrad(true), [3.38939, 0.595663, -0.854743])?;
    check(AdamW::new(0.1), [3.04599, 0.503579, -0.945573])?;
    check(AdamW::new(0.1).weight_decay(0.3).beta_2(0.9), [2.47544, 0.387644, -0.83971])?;
    check(Adadelta::new(5.0), [5.10368, 1.10196, -0.483165])?;
    check(Adagrad::new(0.1), [4.04527, 0.780453, -0.697745])?;
    check(Adamax::new(0.1), [3.50973, 0.656057, -0.938069])?;
    check(Adafactor::new(0.1), [4.0286, 0.768712, -0.72828])?;
    check(Adafactor::new(0.9).beta_2_decay(-0.5).clip_threshold(0.5), [2.19579, 0.273234, -1.25348])?;
    check(Nadam::new(0.1), [3.66732, 0.6707, -0.838482])?;
    check(Ftrl::new(0.1), [2.55893, 0.315691, -0.376544])?;
    check(Ftrl::new(0.5).l1_regularization_strength(0.2).beta(0.1), [0.0893177, -0.344848, -0.776228])?;
    check(Ftrl::new(0.5).l2_regularization_strength(0.3), [0.165664, -0.395962, -0.854333])?;
    check(Ftrl::new(0.5).l2_shrinkage_regularization_strength(0.1), [-0.218834, -0.473244, -0.820375])?;
    check(Lion::new(0.03), [4.47154, 0.913072, -0.544719])?;
    check(Lamb::new(0.1), [3.20582, 0.60322, -0.87995])?;
    check(Muon::new(0.1), [4.65156, 0.503579, -0.945573])?;
    check(Muon::new(0.1).nesterov(false).rms_rate(None).ns_steps(3), [3.7059, 0.503579, -0.945573])?;
    check(Muon::new(0.1).exclude_embeddings(false).adam_lr_ratio(0.3), [4.65156, 0.940483, -0.566698])
}

#[test]
#[rustfmt::skip]
fn the_shared_options_follow_keras() -> Result<()> {
    check(SGD::new(0.1).weight_decay(0.5), [2.7971, 0.498593, -0.528408])?;
    check(SGD::new(0.1).clipnorm(1.0), [4.63705, 0.822705, -0.602686])?;
    check(SGD::new(0.1).clipvalue(0.4), [4.39625, 0.934779, -0.544233])?;
    check(SGD::new(0.1).global_clipnorm(1.0), [4.78329, 1.00292, -0.473991])?;
    check(SGD::new(0.1).use_ema(true).ema_momentum(0.6), [4.08105, 0.810297, -0.585018])?;
    check(SGD::new(0.1).use_ema(true).ema_overwrite_frequency(2), [4.58495, 0.991799, -0.620221])?;
    check(Nadam::new(0.1).gradient_accumulation_steps(2).clipnorm(1.0), [4.35894, 0.865877, -0.663773])?;
    check(Adam::new(0.1).gradient_accumulation_steps(2).use_ema(true).ema_momentum(0.5),
        [4.24, 0.853462, -0.663427])?;
    check(AdamW::new(0.1).weight_decay(0.5).exclude_from_weight_decay(["bias"]),
        [2.17685, 0.505189, -0.776067])?;
    check(SGD::new(ExponentialDecay::new(0.3, 2, 0.5)), [2.68795, 0.420456, -0.762681])?;
    check(SGD::new(ExponentialDecay::new(0.3, 2, 0.5)).gradient_accumulation_steps(2),
        [4.11759, 0.832102, -0.592689])
}

#[test]
#[rustfmt::skip]
fn every_schedule_follows_keras() -> Result<()> {
    #[track_caller]
    fn check(schedule: impl LearningRateSchedule, want: [f64; 5]) -> Result<()> {
        assert_like_keras(&values(&schedule.at(&Tensor::new([0.0, 3.0, 4.0, 12.0, 17.0], &device()))), &want);
        schedule.validate()
    }
    check(ExponentialDecay::new(1.0, 4, 0.5), [1.0, 0.594604, 0.5, 0.125, 0.052556])?;
    check(ExponentialDecay::new(1.0, 4, 0.5).staircase(true), [1.0, 1.0, 0.5, 0.125, 0.0625])?;
    check(InverseTimeDecay::new(1.0, 4, 0.5), [1.0, 0.727273, 0.666667, 0.4, 0.32])?;
    check(InverseTimeDecay::new(1.0, 4, 0.5).staircase(true), [1.0, 1.0, 0.666667, 0.4, 0.333333])?;
    check(PiecewiseConstantDecay::new([3, 12], [1.0, 0.5, 0.1]), [1.0, 1.0, 0.5, 0.5, 0.1])?;
    check(PolynomialDecay::new(1.0, 12), [1.0, 0.750025, 0.6667, 0.0001, 0.0001])?;
    check(PolynomialDecay::new(1.0, 4).power(0.5).cycle(true), [1.0, 0.50005, 0.0001, 0.0001, 0.38736])?;
    check(CosineDecay::new(1.0, 15).alpha(0.1), [1.0, 0.914058, 0.851109, 0.185942, 0.1])?;
    check(CosineDecay::new(0.1, 10).warmup_target(1.0).warmup_steps(4), [0.1, 0.775, 1.0, 0.0954915, 0.0])?;
    check(CosineDecayRestarts::new(1.0, 4).m_mul(0.5), [1.0, 0.146447, 0.5, 0.25, 0.194446])?;
    check(CosineDecayRestarts::new(1.0, 4).t_mul(1.0).alpha(0.1), [1.0, 0.231802, 1.0, 1.0, 0.868198])
}

#[test]
fn cosine_restarts_come_on_their_step() {
    let device = device();
    for (first, t_mul) in [(1, 2), (10, 2), (7, 3)] {
        let starts: Vec<_> =
            (0..8).map(|period| (first * (i32::pow(t_mul, period) - 1) / (t_mul - 1)) as f32).collect();
        let schedule = CosineDecayRestarts::new(1.0, first as usize).t_mul(t_mul as f32);
        assert_close(&schedule.at(&Tensor::new(starts, &device)), &[1.0; 8]);
    }
}

#[test]
fn the_learning_rate_changes_without_a_new_trace() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    (0..2).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    let before = weight_bits(&model);
    model.optimizer().unwrap().set_learning_rate(0.0)?;
    model.train_on_batch(&x, &y)?;
    assert_eq!((weight_bits(&model), model.optimizer().unwrap().learning_rate()?), (before, 0.0));

    model.compile(SGD::new(|step: &Tensor| 1.0 / (step + 1.0)), SparseCategoricalCrossentropy::new())?;
    model.fit(&x, &y).epochs(3).verbose(false).run()?;
    assert_eq!(model.optimizer().unwrap().learning_rate()?, 0.25);
    assert_mentions(model.optimizer().unwrap().set_learning_rate(0.1), &["follows a schedule"]);
    Ok(())
}

#[test]
fn a_rule_of_ones_own_gets_the_shared_options_and_the_constraints() -> Result<()> {
    struct SignDescent;
    impl UpdateRule for SignDescent {
        fn learning_rate(&self) -> LearningRate {
            0.5.into()
        }

        fn slots(&self, _: &dyn Parameter) -> Vec<Tensor> {
            Vec::new()
        }

        fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, _: &mut [Tensor]) -> Tensor {
            weight - gradient.sign() * &step.learning_rate
        }
    }
    let device = device();
    let mut model = Sequential::on(&device).input([2]).add(Dense::new(1).kernel_constraint(NonNeg));
    model.set_weights(&[Tensor::new([[4.0], [0.2]], &device), Tensor::new([0.2], &device)])?;
    model.compile(SignDescent.weight_decay(1.0), MeanSquaredError::new())?;
    model.train_on_batch(Tensor::ones([1, 2], &device), Tensor::zeros([1], &device))?;
    assert_close(&Tensor::concat(model.get_weights()?.iter().map(Tensor::flatten), 0)?, &[1.5, 0.0, -0.4]);
    Ok(())
}

#[test]
fn a_clone_goes_on_exactly_as_its_source_and_dispose_frees_all_state() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let (mut model, x, y) = linear_classifier(&device)?;
    let optimizer =
        Nadam::new(ExponentialDecay::new(0.1, 2, 0.5)).use_ema(true).gradient_accumulation_steps(2);
    let optimizer =
        optimizer.weight_decay(0.5).exclude_variables_from_weight_decay(&model.trainable_variables()[1..]);
    model.compile(optimizer, SparseCategoricalCrossentropy::new())?;
    (0..3).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;

    let state = |model: &Model| {
        model.optimizer().unwrap().variables().iter().map(|it| bits(&it.value())).collect::<Vec<_>>()
    };
    let (live, mut clone) = (device.memory().live_bytes, model.clone());
    assert_eq!(device.memory().live_bytes, live);
    let before = state(&clone);
    model.fit(&x, &y).epochs(3).shuffle(false).verbose(false).run()?;
    assert_eq!(state(&clone), before);
    clone.fit(&x, &y).epochs(3).shuffle(false).verbose(false).run()?;
    assert_eq!((state(&clone), weight_bits(&clone)), (state(&model), weight_bits(&model)));

    assert_eq!(model.optimizer().unwrap().iterations()?, 3);
    assert_eq!(
        model.dispose()?.num_optimizer_variables,
        2 + 2 * 4,
        "two scalars, and four tensors for each weight"
    );
    Ok(())
}

#[test]
fn slots_have_keras_s_shapes_and_order() -> Result<()> {
    let device = device();
    let weights =
        [Variable::new(&Tensor::ones([2, 3, 4], &device))?, Variable::new(&Tensor::ones([4], &device))?];
    for (optimizer, want) in [
        (Adafactor::default().into(), "f32[2, 3] f32[2, 4] f32[2, 3, 4] f32[] f32[] f32[4]"),
        (RMSprop::default().centered(true).into(), "f32[2, 3, 4] f32[4] f32[2, 3, 4] f32[4]"),
        (Nadam::default().use_ema(true), "f32[2, 3, 4] f32[4] f32[2, 3, 4] f32[2, 3, 4] f32[4] f32[4] f32[]"),
    ] {
        optimizer.build(&weights)?;
        let specs: Vec<_> = optimizer.variables().iter().map(Variable::spec).map(Spec::to_string).collect();
        assert_eq!(specs.join(" "), format!("i32[] f32[] {want}"));
    }
    Ok(())
}

#[test]
fn weights_with_no_gradient_stay_finite() -> Result<()> {
    let device = device();
    let gradient = Tensor::new([[0.0, 0.0], [0.0, 1.0]], &device);
    for optimizer in [Adafactor::default().into(), Lamb::default().into(), Muon::default().clipnorm(1.0)] {
        let weights = [Variable::new(&gradient)?, Variable::new(&gradient.zeros_like())?];
        optimizer.apply(&weights, &[gradient.clone(), gradient.zeros_like()])?;
        assert!(weights.iter().flat_map(|weight| values(&weight.value())).all(f64::is_finite));
    }
    Ok(())
}

#[test]
fn bad_options_are_named_and_change_nothing() -> Result<()> {
    let device = device();
    let weights = [Variable::new(&Tensor::ones([2], &device))?];
    let cases: [(Optimizer, &[&str]); 13] = [
        (RMSprop::default().rho(1.5).into(), &["`rho`", "at most 1", "1.5"]),
        (Ftrl::default().learning_rate_power(0.5).into(), &["learning_rate_power"]),
        (AdamW::default().weight_decay(-1.0).into(), &["weight_decay", "-1"]),
        (Lion::default().beta_1(0.0).into(), &["beta_1", "more than 0"]),
        (SGD::default().clipnorm(f32::NAN), &["clipnorm", "NaN"]),
        (SGD::default().clipnorm(1.0).clipvalue(1.0), &["`clipvalue`", "`clipnorm` is set"]),
        (SGD::default().ema_momentum(0.5), &["use_ema"]),
        (SGD::default().gradient_accumulation_steps(0), &["gradient_accumulation_steps"]),
        (AdamW::default().exclude_from_weight_decay(["bias"]), &["trainable_weights"]),
        (SGD::new(ExponentialDecay::new(0.1, 0, 0.5)).into(), &["decay_steps"]),
        (SGD::new(PiecewiseConstantDecay::new([5], [0.1])).into(), &["`values`", "2"]),
        (SGD::new(CosineDecay::new(0.1, 5).warmup_steps(2)).into(), &["warmup_target"]),
        (SGD::new(|step: &Tensor| step.broadcast_to([2])).into(), &["learning_rate", "f32[2]"]),
    ];
    for (optimizer, explanation) in cases {
        assert_mentions(optimizer.apply(&weights, &[weights[0].value()]), explanation);
        assert_eq!((values(&weights[0].value()), optimizer.iterations()?), (vec![1.0; 2], 0));
    }
    Ok(())
}
