//! Files that real Keras wrote, with its answers. `make.py` made them.

use std::path::{Path, PathBuf};

use quadrel::formats::npy;
use quadrel::prelude::*;

use crate::saving::reloaded;
use crate::support::{assert_mentions, assert_within, bits, device, values, weight_bits};

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/keras").join(path)
}

/// Checks the model against the case's answer, and gives its own.
fn answer(model: &Model, case: &str) -> Result<Tensor> {
    let read = |name| npy::load(fixture(case).join(name))?.to_tensor(model.device());
    let (got, want) = (model.predict(read("x0.npy")?)?, read("y0.npy")?);
    assert_eq!(got.shape(), want.shape());
    assert_within(&values(&got), &values(&want), 1e-4, 2e-5, case);
    Ok(got)
}

/// The fixtures' `nested`, with nothing frozen.
fn nested(device: &Device) -> Sequential {
    let inner = Sequential::on(device)
        .add(Conv2D::new(2, 1).named("first"))
        .add(BatchNormalization::new().named("norm"))
        .add(Conv2D::new(2, 1).named("second"));
    Sequential::on(device)
        .input([3, 3, 2])
        .add(Sequential::on(device).add(inner))
        .add(Flatten::new())
        .add(Dense::new(2))
}

#[test]
fn each_release_keeps_its_own_numerics_even_after_we_save_it() -> Result<()> {
    let device = device();
    for (case, file) in [
        ("keras_ops", "model.keras"),
        ("tensorflow_ops", "model.h5"),
        ("masks_3_16", "model.keras"),
        ("masks_3_8", "model.keras"),
        ("masks_2", "model.keras"),
        ("legacy", "model.h5"),
        ("nested", "model.keras"),
        ("nested_2", "model.h5"),
    ] {
        let model = Model::load(fixture(case).join(file), &device)?;
        assert_eq!(bits(&answer(&model, case)?), bits(&answer(&reloaded(&model)?, case)?), "{case}");
    }
    assert_eq!(device.memory().tensors, 0);
    Ok(())
}

#[test]
fn a_loaded_model_owns_its_nested_models_alone_and_keeps_them_frozen() -> Result<()> {
    let device = device();
    for file in ["nested/model.keras", "nested_2/model.h5"] {
        let mut model = Loader::new(&device).load_bytes(std::fs::read(fixture(file))?)?;
        let trainable: Vec<_> = model.trainable_weights().into_iter().map(|(path, _)| path).collect();
        assert_eq!(
            trainable[..3],
            ["outer/inner/norm/gamma", "outer/inner/norm/beta", "outer/inner/second/kernel"]
        );
        let disposal = model.dispose()?;
        assert_eq!((disposal.ref_count_after_dispose, disposal.num_disposed_variables), (0, 10));
        assert_eq!(device.memory().tensors, 0);
    }
    Ok(())
}

#[test]
fn weights_load_from_every_kind_of_file_whatever_was_frozen() -> Result<()> {
    for (case, file) in [
        ("nested", "model.keras"),
        ("nested", "shards.weights.json"),
        ("nested", "windows.weights.h5"),
        ("nested_2", "model.h5"),
    ] {
        let model = nested(&device());
        model.load_weights(fixture(case).join(file))?;
        answer(&model, case)?;
    }
    Ok(())
}

#[test]
fn weights_that_do_not_fit_change_nothing() {
    let device = device();
    let (longer, wider) = (nested(&device).add(Dense::new(2)), {
        let mut model = nested(&device);
        model.pop().unwrap();
        model.add(Dense::new(3))
    });
    let before = [weight_bits(&longer), weight_bits(&wider)];
    assert_mentions(
        longer.load_weights(fixture("nested/model.keras")),
        &["model.keras", "missing", "layers/dense_1/vars/0"],
    );
    assert_mentions(
        longer.load_weights(fixture("nested_2/model.h5")),
        &["model.h5", "missing", "dense_1", "head"],
    );
    for file in ["nested/model.keras", "nested_2/model.h5"] {
        assert_mentions(wider.load_weights(fixture(file)), &[file, "dense/kernel", "[18, 3]", "[18, 2]"]);
    }
    assert_eq!([weight_bits(&longer), weight_bits(&wider)], before);
}

#[test]
fn a_link_to_another_file_is_not_followed() {
    let model = nested(&device());
    let before = weight_bits(&model);
    assert_mentions(model.load_weights(fixture("nested/linked.weights.h5")), &["linked.weights.h5"]);
    assert_eq!(weight_bits(&model), before);
}

#[derive(Module, Options)]
struct Gain {
    #[argument]
    offset: f32,
    gain: Weight,
}

impl Forward for Gain {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x] = call.inputs()?;
        Ok((x * call.weight(&self.gain, [x.dim(-1)], Init::Ones)? + self.offset).into())
    }
}

#[test]
fn code_in_a_file_needs_a_layer_of_ours_in_its_place() -> Result<()> {
    let (device, path) = (device(), fixture("custom/model.keras"));
    let load = |registry: &Registry| Loader::new(&device).registry(registry).load(&path);
    let registry = Registry::default();
    assert_mentions(load(&registry), &["model.keras", "`Lambda`", "Registry::substitute(\"double\""]);
    let registry = registry.substitute("double", |_| Ok(Lambda::new(|x| x * 2.0)));
    assert_mentions(load(&registry), &["`Gain`", "Registry::layer"]);
    answer(
        &load(&registry.clone().substitute("Gain", |config| Ok(Gain::new(config.require("offset")?))))?,
        "custom",
    )?;

    let registry = registry.layer::<Gain>("Gain");
    let (model, mut bytes) = (load(&registry)?, Vec::new());
    model.save_to(&mut bytes, &registry)?;
    answer(&Loader::new(&device).registry(&registry).load_bytes(bytes)?, "custom")?;

    // Its options were not saved, so the class alone must not bring it back with others.
    let mut bytes = Vec::new();
    model.save_to(&mut bytes, &Registry::default())?;
    assert_mentions(
        Loader::new(&device).registry(&registry).load_bytes(bytes),
        &["not registered", "substitute(\"Gain\""],
    );
    Ok(())
}
