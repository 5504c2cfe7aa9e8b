//! How a model is compiled, and its optimizer's state.

use std::fs;
use std::path::Path;

use quadrel::config::{Value, json};
use quadrel::formats::Registry;
use quadrel::prelude::*;

use crate::support::{assert_mentions, assert_within, device, normal, sampled, values, weight_bits};

fn network(device: &Device) -> Sequential {
    let frozen = Layer::new(Dense::new(3));
    frozen.set_trainable(false).unwrap();
    let inner = Sequential::on(device).add(Dense::new(3)).add(frozen).add(BatchNormalization::new());
    Sequential::on(device).seeded(1).input([3]).add(inner).add(Dense::new(3).activation(Softmax))
}

fn reopened(model: &Model, name: &str) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    model.save(folder.path().join(name))?;
    Model::load(folder.path().join(name), model.device())
}

#[test]
fn training_goes_on_bit_for_bit_after_a_save() -> Result<()> {
    let device = device();
    let (x, y) = (normal([6, 3], 0, &device), normal([6, 3], 1, &device));
    let optimizers: [Optimizer; 8] = [
        SGD::new(0.1).momentum(0.5).nesterov(true).clipvalue(0.05),
        AdamW::new(CosineDecay::new(0.01, 5).warmup_target(0.1).warmup_steps(2)).amsgrad(true).into(),
        AdamW::new(0.1).weight_decay(0.5).exclude_from_weight_decay(["gamma"]),
        RMSprop::new(PiecewiseConstantDecay::new([3], [0.1, 0.2])).momentum(0.5).centered(true).into(),
        Nadam::new(0.1).use_ema(true).ema_overwrite_frequency(2).gradient_accumulation_steps(2),
        Adafactor::new(0.1).global_clipnorm(0.1),
        Muon::new(0.1).rms_rate(None).exclude_layers(vec!["dense_1".into()]).into(),
        Ftrl::new(0.1).l1_regularization_strength(0.01).into(),
    ];
    for (index, optimizer) in sampled(optimizers.into_iter().enumerate()) {
        let mut model = network(&device);
        model.compile(optimizer, MeanSquaredError::new())?;
        let steps = |model: &mut Model| (0..3).try_for_each(|_| model.train_on_batch(&x, &y).map(drop));
        steps(&mut model)?;
        let copies = [reopened(&model, "model.keras")?, reopened(&model, "model.json")?];
        steps(&mut model)?;
        for mut copy in copies {
            steps(&mut copy)?;
            assert_eq!(weight_bits(&copy), weight_bits(&model), "optimizer {index}");
        }
    }
    Ok(())
}

#[test]
fn each_output_keeps_its_loss_its_weight_and_its_metrics() -> Result<()> {
    let device = device();
    let mut model = Model::functional(&device, |g| {
        let x = g.input([3]);
        g.group(["a", "b", "c"].map(|name| x.apply(Dense::new(3).activation(Softmax).named(name))))
    })?;
    let first = Objective::new(CategoricalFocalCrossentropy::new().alpha([0.5]).reduction(Reduction::Sum))
        .output("a")
        .metric(AUC::new().curve(Curve::PR).thresholds([0.2, 0.4]))
        .metric(F1Score::new())
        .metric(R2Score::new().class_aggregation(Averaging::Weighted))
        .metric(ExactAccuracy::new().named("exact"))
        .weighted_metric(Huber::new().delta(0.1));
    let last = Objective::new(Tversky::new().alpha(0.2).axis([1]))
        .output("c")
        .loss_weight(0.3)
        .metric(Accuracy)
        .metric(Accuracy.named("hits"))
        .metric(CosineSimilarity::new())
        .metric(Precision::new().top_k(2));
    model.compile(SGD::default(), [first, last])?;

    let (x, weights) = (normal([8, 3], 0, &device), normal([8], 1, &device).abs());
    let y = x.argmax(-1).one_hot(3);
    let logs = |model: &Model| model.test_on_weighted_batch(&x, [&y, &y], &weights);
    assert_eq!(logs(&reopened(&model, "model.keras")?)?, logs(&model)?);
    Ok(())
}

/// Writes one `Dense` layer as TF.js does, or as the converter does for a file of this version of Keras.
fn foreign_file(folder: &Path, keras_version: Option<&str>, training: Value) -> Result<std::path::PathBuf> {
    let dense =
        json!({"class_name": "Dense", "config": {"name": "d", "units": 1, "batch_input_shape": [null, 2]}});
    let model = json!({"class_name": "Sequential", "config": {"name": "m", "layers": [dense]}});
    let mut file = match keras_version {
        Some(it) => {
            json!({"modelTopology": {"keras_version": it, "model_config": model, "training_config": training}})
        }
        None => json!({"modelTopology": model, "trainingConfig": training}),
    };
    let weights = [("d/kernel", json!([2, 1])), ("d/bias", json!([1]))];
    let weights = weights.map(|(name, shape)| json!({"name": name, "shape": shape, "dtype": "float32"}));
    file["weightsManifest"] = json!([{"paths": ["weights"], "weights": weights}]);
    fs::write(folder.join("weights"), [0.5_f32, -0.25, 0.1].map(f32::to_le_bytes).as_flattened())?;
    fs::write(folder.join("model.json"), file.to_string())?;
    Ok(folder.join("model.json"))
}

/// The figures are the weights after four steps in tf-keras 2.22 or in TF.js 4.22.
#[test]
fn each_library_s_optimizers_keep_their_numerics_through_our_files() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let x = Tensor::new([[1.0, 2.0], [-1.0, 0.5], [0.3, -2.0]], &device);
    let y = Tensor::new([1.0, 0.0, -1.0], &device);
    let legacy = [
        (
            "RMSprop",
            json!({"decay": 0, "momentum": 0, "epsilon": 0.1, "centered": true}),
            [0.209952, 0.388110, -0.081492],
        ),
        (
            "Adagrad",
            json!({"decay": 0, "initial_accumulator_value": 0.1, "epsilon": 0.1}),
            [0.405082, 0.001881, -0.010933],
        ),
        ("Nadam", json!({"decay": 0.004, "epsilon": 0.1}), [0.361436, 0.046941, -0.035960]),
        ("Adam", json!({"decay": 0.5}), [0.336526, 0.004801, -0.075442]),
    ];
    let rms = |epsilon, centered| json!({"learningRate": 0.05, "decay": 0.8, "momentum": 0.5, "epsilon": epsilon, "centered": centered});
    let tfjs = [
        ("Momentum", json!({"momentum": 0.8, "useNesterov": true}), [0.163089, 0.539729, -0.155682]),
        ("Adam", json!({"beta1": 0.9, "beta2": 0.999, "epsilon": 0.1}), [0.322481, 0.132521, -0.094882]),
        ("RMSProp", rms(0.01, false), [0.280184, 0.224736, -0.071950]),
        ("RMSProp", rms(0.001, true), [0.280804, 0.319192, -0.061341]),
        ("Adagrad", json!({"initialAccumulatorValue": 0.1}), [0.389528, 0.007039, -0.021506]),
        ("Adadelta", json!({"rho": 0.9, "epsilon": 0.01}), [0.389038, 0.405946, -0.004533]),
        (
            "Adamax",
            json!({"beta1": 0.9, "beta2": 0.99, "epsilon": 0.01, "decay": 0.5}),
            [0.351103, -0.008260, -0.055545],
        ),
    ];
    let cases = legacy.map(|it| (Some("2.10.0"), "learning_rate", it)).into_iter();
    for (version, rate, (class, mut config, expected)) in
        sampled(cases.chain(tfjs.map(|it| (None, "learningRate", it))))
    {
        config[rate] = config.get(rate).cloned().unwrap_or(json!(0.1));
        let training = json!({"loss": "mean_squared_error", "optimizer_config": {"class_name": class, "config": config}});
        let mut model = Model::load(foreign_file(folder.path(), version, training)?, &device)?;
        for name in ["model.keras", "model.json", "model.keras", "model.json"] {
            model.train_on_batch(&x, &y)?;
            model = reopened(&model, name)?;
        }
        let weights: Vec<_> = model.get_weights()?.iter().flat_map(values).collect();
        assert_within(&weights, &expected, 0.0, 5e-6, class);
    }
    Ok(())
}

fn quartic(y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
    Ok((y_pred - y_true).square().square().mean(-1))
}

#[test]
fn what_is_unknown_is_refused_until_it_is_registered_or_left_out() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (x, y) = (normal([4, 2], 0, &device), normal([4, 1], 1, &device));
    let file = |training| foreign_file(folder.path(), Some("2.15.0"), training);
    let adam =
        |config| json!({"loss": "mse", "optimizer_config": {"class_name": "Custom>Adam", "config": config}});
    assert_mentions(
        Model::load(file(adam(json!({"beta_3": 0.5})))?, &device),
        &["Adam.beta_3", "compile(false)"],
    );
    assert_mentions(Model::load(file(adam(json!({"beta_1": 7})))?, &device), &["Adam.beta_1", "7"]);
    // Keras 2 has no function of that name, so it is the user's.
    assert_mentions(
        Model::load(file(json!({"loss": "mse", "metrics": ["recall"]}))?, &device),
        &["metric `recall`"],
    );

    let path = file(json!({"loss": "quartic", "metrics": ["quartic"]}))?;
    assert_mentions(
        Model::load(&path, &device),
        &["model.json", "loss `quartic`", "Registry::loss", "compile(false)"],
    );
    assert!(Loader::new(&device).compile(false).load(&path)?.optimizer().is_none());

    let registry = Registry::default().loss("quartic", |_| Ok(quartic), |_, _| Ok(()));
    let model = Loader::new(&device).registry(&registry).load(&path)?;
    let logs = model.test_on_batch(&x, &y)?;
    assert_within(
        &values(&quartic(&y, &model.predict(&x)?)?.mean(..)),
        &[logs.loss.into()],
        1e-5,
        0.0,
        "loss",
    );

    let saved = folder.path().join("model.keras");
    model.save_with(&saved, &registry)?;
    assert_eq!(Loader::new(&device).registry(&registry).load(&saved)?.test_on_batch(&x, &y)?, logs);
    assert_mentions(reopened(&model, "model.keras"), &["unregistered_loss", "compile(false)"]);

    let mut model = network(&device);
    model.compile(SGD::default(), ())?.train_step(|step| Ok(step.x[0].sum(..)));
    assert_mentions(reopened(&model, "model.keras"), &["train_step", "compile(false)"]);
    Ok(())
}
