use std::fs;
use std::path::Path;

use quadrel::config::{Value, json};
use quadrel::prelude::*;

use crate::support::{assert_mentions, device, values, weight_bits};

/// A kernel of `uint8` and a bias of `float16`, which begins at an odd byte and straddles the shards.
const SHARDS: [(&str, &[u8]); 2] = [("a.bin", &[0, 1, 255, 0xff]), ("parts/b.bin", &[0x7b])];

fn model_json(shape_key: &str, scope: &str) -> Value {
    let layers = json!([
        {"class_name": "InputLayer", "config": {"name": "x", shape_key: [null, 3]}},
        {"class_name": "Dense", "config": {"name": "dense_1", "units": 1}},
    ]);
    let steps = json!({"dtype": "uint8", "scale": 0.5, "min": -1});
    json!({
        "modelTopology": {"class_name": "Sequential", "config": {"name": "m", "layers": layers}},
        "weightsManifest": [{"paths": ["./a.bin", "parts/b.bin"], "weights": [
            {"name": format!("{scope}/kernel"), "shape": [3, 1], "dtype": "float32", "quantization": steps},
            {"name": format!("{scope}/bias"), "shape": [1], "dtype": "float32", "quantization": {"dtype": "float16"}},
        ]}],
    })
}

fn open(folder: &Path, file: &Value, device: &Device) -> Result<Model> {
    fs::create_dir_all(folder.join("parts"))?;
    SHARDS.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
    fs::write(folder.join("model.json"), file.to_string())?;
    Model::load(folder.join("model.json"), device)
}

#[test]
fn quantized_shards_load_from_a_folder_or_from_bytes_under_every_spelling() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let mut numbered = model_json("batch_shape", "");
    for index in 0..2 {
        numbered["weightsManifest"][0]["weights"][index]["name"] =
            format!("layers/dense_1/vars/{index}").into();
    }
    for file in [model_json("batch_input_shape", "dense_1"), model_json("batch_shape", "dense_1_2"), numbered]
    {
        let from_bytes = Loader::new(&device).shards(&SHARDS).load_bytes(file.to_string().as_bytes())?;
        for model in [open(folder.path(), &file, &device)?, from_bytes] {
            assert_eq!(
                model.get_weights()?.iter().flat_map(values).collect::<Vec<_>>(),
                [-1.0, -0.5, 126.5, 65504.0]
            );
        }
    }
    Ok(())
}

#[test]
fn a_bad_manifest_is_refused_and_leaks_nothing() -> Result<()> {
    let (device, outer) = (device(), tempfile::tempdir()?);
    let (folder, secret) = (outer.path().join("model"), outer.path().join("secret"));
    fs::write(&secret, [0])?;
    let with = |pointer: &str, value: Value| {
        let mut file = model_json("batch_shape", "dense_1");
        *file.pointer_mut(pointer).unwrap() = value;
        open(&folder, &file, &device)
    };
    assert_mentions(
        with("/weightsManifest/0/paths", json!(["a.bin"])),
        &["model.json", "a.bin", "5 bytes", "4"],
    );
    assert_mentions(with("/weightsManifest/0/paths/1", json!("a.bin")), &["5 bytes", "8"]);
    assert_mentions(with("/weightsManifest/0/paths/1", json!("c.bin")), &["c.bin"]);
    assert_mentions(
        with("/weightsManifest/0/weights/0/shape", json!([1, 3])),
        &["kernel", "[1, 3]", "[3, 1]"],
    );
    assert_mentions(with("/weightsManifest/0/weights/0/shape", json!([1_u64 << 62, 8])), &["bytes"]);
    assert_mentions(
        with("/weightsManifest/0/weights/1/name", json!("other/beta")),
        &["dense_1/bias", "other/beta"],
    );
    assert_mentions(with("/weightsManifest/0/weights/1/dtype", json!("string")), &["dense_1/bias", "string"]);
    assert_mentions(with("/modelTopology", json!({"node": []})), &["graph-model"]);

    let mut outside = vec![json!("../secret"), json!("parts/../../secret"), json!(secret), json!("parts")];
    #[cfg(unix)]
    outside.push(std::os::unix::fs::symlink(&secret, folder.join("link")).map(|()| json!("link"))?);
    for path in outside {
        assert_mentions(with("/weightsManifest/0/paths/1", path), &["inside its folder"]);
    }
    assert_eq!(device.memory().tensors, 0);
    Ok(())
}

#[test]
fn what_tfjs_would_compute_otherwise_is_not_saved() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let save = |model: Sequential| model.save(folder.path().join("model.json"));
    let words = |mask_zero| Sequential::on(&device).input([3]).add(Embedding::new(4, 2).mask_zero(mask_zero));
    assert_mentions(save(words(true).add(GlobalAveragePooling1D::new())), &["TF.js", "masks"]);
    assert_mentions(save(words(false).add(BatchNormalization::new().axis(1))), &["TF.js", "axis"]);
    save(words(false).add(BatchNormalization::new().axis(2)).add(GlobalAveragePooling1D::new()))
}

#[test]
fn a_save_splits_large_weights_and_removes_only_the_shards_that_it_replaces() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let path = folder.path().join("model.json");
    let files = || fs::read_dir(folder.path()).map(Iterator::count);
    let large = Sequential::on(&device).input([1100]).add(Dense::new(1000));
    large.save(&path)?;
    assert_eq!(files()?, 3);
    assert_eq!(weight_bits(&*Model::load(&path, &device)?), weight_bits(&large));

    let mut small = Sequential::on(&device).input([2]).add(Dense::new(1));
    small.save(folder.path().join("other.json"))?;
    small.compile(SGD::new(0.1), MeanAbsoluteError::new())?.metric(Accuracy);
    small.save(&path)?;
    assert_eq!(files()?, 4);
    let file = fs::read_to_string(&path)?;
    assert!(file.contains(r#""learningRate":0.1"#) && file.contains(r#"["mean_absolute_error"]"#), "{file}");
    Ok(())
}
