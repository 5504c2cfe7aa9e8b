//! What comes back from our own files.

use quadrel::config::Value;
use quadrel::prelude::*;

use crate::refusals::Unzipped;
use crate::support::{assert_mentions, bits, device, normal, weight_bits};

pub fn saved(model: &Model) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    model.save_to(&mut bytes, &Registry::default()).map(|()| bytes)
}

pub fn reloaded(model: &Model) -> Result<Model> {
    Loader::new(model.device()).load_bytes(saved(model)?)
}

/// The registered name of each layer, which is null for Keras's own.
fn registered_names(model: &Model) -> Result<Vec<Value>> {
    let layers = Unzipped::of(model)?.config["config"]["layers"].take();
    Ok(layers.as_array().into_iter().flatten().map(|layer| layer["registered_name"].clone()).collect())
}

#[test]
fn a_block_that_is_used_four_times_and_shares_a_layer_is_stored_once() -> Result<()> {
    let device = device();
    let shared = Layer::new(Dense::new(64));
    let block = Sequential::on(&device).add(&shared).add(Dense::new(64));
    let model =
        Model::functional(&device, |g| (0..4).fold(g.input([64]).apply(&shared), |x, _| x.apply(&block)))?;
    assert!(saved(&model)?.len() < 3 * 64 * 64 * 4);

    let before = device.memory().tensors;
    let (mut loaded, x) = (reloaded(&model)?, normal([2, 64], 0, &device));
    assert_eq!(loaded.get_layer("dense")?.id(), loaded.get_layer("sequential/dense")?.id());
    assert_eq!(bits(&loaded.predict(&x)?), bits(&model.predict(&x)?));
    assert_eq!(loaded.dispose()?.num_disposed_variables, 4);
    drop(x);
    assert_eq!(device.memory().tensors, before);
    Ok(())
}

#[test]
fn tied_weights_stay_one_under_a_name_that_keras_refuses() -> Result<()> {
    let (device, kernel) = (device(), Weight::default());
    let tied = || Dense::new(64).kernel(kernel.share());
    let mut model =
        Sequential::on(&device).input([64]).add(tied()).add(Dense::new(64).use_bias(false)).add(tied());
    model.compile(Adam::new(0.1), MeanSquaredError::new())?;
    assert!(saved(&model)?.len() < 3 * 64 * 64 * 4);
    assert_eq!(registered_names(&model)?[1..], ["quadrel>Dense".into(), Value::Null, "quadrel>Dense".into()]);

    let (mut loaded, x) = (reloaded(&model)?.clone(), normal([2, 64], 0, &device));
    assert_eq!(loaded.weights().len(), 4);
    model.train_on_batch(&x, &x)?;
    loaded.train_on_batch(&x, &x)?;
    assert_eq!(weight_bits(&loaded), weight_bits(&model));
    Ok(())
}

#[test]
fn shuffling_dropout_and_the_optimizer_resume_bit_for_bit() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let build = |seed| {
        let mut model = Model::functional(&device, |g| {
            g.seed(seed);
            let x = g.input([4]).apply(Dense::new(4));
            let (near, far) =
                (x.apply(Dropout::new(0.5)), x.apply(Dense::new(4)).apply(GaussianNoise::new(0.1)));
            (x * 0.5 + near * far).apply(BatchNormalization::new())
        })?;
        model.compile(AdamW::new(0.01).global_clipnorm(0.1), MeanSquaredError::new())?;
        Ok::<_, Error>(model)
    };
    let x = normal([10, 4], 0, &device);
    let fit = |model: &mut Model| {
        model.fit(&x, &x).epochs(2).batch_size(4).verbose(false).run().map(|_| weight_bits(model))
    };
    let (mut model, other, path) = (build(1)?, build(2)?, folder.path().join("run.weights.h5"));
    fit(&mut model)?;
    model.save_weights(&path)?;
    other.load_weights(&path)?;

    let mut resumed = [reloaded(&model)?, other];
    let want = fit(&mut model)?;
    resumed.iter_mut().try_for_each(|resumed| fit(resumed).map(|got| assert_eq!(got, want)))
}

#[test]
fn a_stateful_model_goes_on_from_its_states() -> Result<()> {
    let device = device();
    let attention = MultiHeadAttention::new(2, 2).cache_capacity(5);
    let (model, x) = (
        Sequential::on(&device).input([2, 3]).add(attention).add(GRU::new(2).stateful(true)),
        normal([3, 2, 3], 0, &device),
    );
    model.predict(&x)?;
    let loaded = reloaded(&model)?;
    assert_eq!(loaded.inputs()[0].batch_size, Some(3));
    assert_eq!(bits(&loaded.predict(&x)?), bits(&model.predict(&x)?));
    Ok(())
}

#[test]
fn open_lengths_names_flags_and_odd_numbers_come_back() -> Result<()> {
    let device = device();
    let model = Model::functional(&device, |g| {
        let x =
            g.declare(Input::new([None, Some(2)]).named("steps")).apply(Masking::new().mask_value(f32::NAN));
        let x = x.apply(Conv1D::new(2, 3).padding(Padding::Symmetric(2)).activation(Celu(0.5)).named("a/b"));
        x.apply(Dropout::new(0.5).seed(7).named("always"))
    })?;
    model.get_layer("always")?.pin_training(Some(true))?;
    model.get_layer("a/b")?.set_trainable(false)?;

    let loaded = reloaded(&model)?;
    assert_eq!(loaded.summary().to_string(), model.summary().to_string());
    assert!(loaded.summary().to_string().contains("[None, None, 2]"));
    assert_eq!(loaded.inputs()[0].name.as_deref(), Some("steps"));
    for steps in [1, 5] {
        let x = normal([2, steps, 2], 0, &device).slice_update((0, 0), f32::NAN);
        assert_eq!(bits(&loaded.predict(&x)?), bits(&model.predict(&x)?));
    }
    assert_mentions(loaded.predict(normal([2, 5, 3], 0, &device)), &["f32[None, None, 2]", "f32[2, 5, 3]"]);
    Ok(())
}

#[test]
fn a_mask_that_keras_would_lose_is_spelled_out_or_else_refused() -> Result<()> {
    let device = device();
    let stack = |first: Layer| {
        let model = Sequential::on(&device).input_of([3], DType::I32).add(first);
        model.add(GRU::new(2).return_sequences(true)).add(GRU::new(2).named("last"))
    };
    let embedding = || Embedding::new(4, 2).mask_zero(true);
    let (plain, hidden) = (stack(embedding().into()), stack(Sequential::on(&device).add(embedding()).into()));
    let last = &Unzipped::of(&plain)?.config["config"]["layers"][4];
    assert_eq!(last["inbound_nodes"][0]["kwargs"]["mask"]["config"]["keras_history"][0], "embedding_mask");
    assert_eq!(registered_names(&hidden)?[3], "quadrel>GRU");

    let x = Tensor::new([[1, 2, 0], [3, 0, 0]], &device);
    for model in [plain, hidden] {
        assert_eq!(bits(&reloaded(&model)?.predict(&x)?), bits(&model.predict(&x)?));
    }
    Ok(())
}

#[test]
fn a_random_crop_is_keras_s_only_if_it_leaves_its_input_alone_outside_training() -> Result<()> {
    let device = device();
    for (crops, side, name) in [(true, 2, "quadrel>RandomCrop".into()), (false, 3, Value::Null)] {
        let model =
            Sequential::on(&device).input([3, 3, 1]).add(RandomCrop::new(2, 2).crops_in_inference(crops));
        assert_eq!(registered_names(&model)?[1], name);
        assert_eq!(*reloaded(&model)?.predict(normal([1, 3, 3, 1], 0, &device))?.shape(), [1, side, side, 1]);
    }
    Ok(())
}

#[test]
fn a_save_that_fails_leaves_no_file() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let shared = Layer::new(Dense::new(2));
    let (mut disposed, alive) =
        (Sequential::on(&device).input([2]).add(&shared), Sequential::on(&device).add(&shared));
    disposed.dispose()?;
    assert!(matches!(
        disposed.save(folder.path().join("a.keras")),
        Err(Error::Disposed { call: "save", .. })
    ));
    assert!(matches!(disposed.save_weights(folder.path().join("a.weights.h5")), Err(Error::Disposed { .. })));
    assert_mentions(alive.save(folder.path().join("a.h5")), &["a.h5", ".keras"]);
    let clipped =
        Sequential::on(&device).input([2]).add(Dense::new(2).kernel_constraint(|w: &Tensor| w.relu()));
    assert_mentions(clipped.save(folder.path().join("a.keras")), &["dense", "kernel_constraint", "Registry"]);
    assert_mentions(
        alive.add(RMSNormalization::new()).input([2]).save(folder.path().join("a.keras")),
        &["input"],
    );
    let strange = Sequential::on(&device).input([2]).add(Dense::new(2).activation(HardSigmoid));
    assert_mentions(strange.save(folder.path().join("model.json")), &["dense", "TF.js", "hard_sigmoid"]);
    assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}

#[test]
fn loading_holds_little_beside_the_weights_even_if_one_is_most_of_them() -> Result<()> {
    let model = Sequential::on(&device())
        .input_of([1], DType::I32)
        .add(Embedding::new(30_000, 100))
        .add(Dense::new(2));
    let (bytes, device) = (saved(&model)?, device());
    let (weights, mut loaded) = (4 * model.count_params(), None);
    let host = allocation_counter::measure(|| loaded = Some(Loader::new(&device).load_bytes(bytes)));
    let loaded = loaded.unwrap()?;
    assert_eq!(weight_bits(&loaded), weight_bits(&model));
    // A GPU cannot write a texture in place.
    if !crate::support::on_gpu() {
        assert!(host.bytes_max as usize <= weights * 13 / 10, "{} bytes for {weights}", host.bytes_max);
    }
    Ok(())
}
