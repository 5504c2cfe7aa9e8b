//! Files that must not open.

use std::fs;

use quadrel::config::{Value, json};
use quadrel::prelude::*;
use tempfile::TempDir;

use crate::keras::fixture;
use crate::saving::saved;
use crate::support::{assert_mentions, device};

/// A `.keras` file as a folder, with a config to edit.
pub struct Unzipped {
    folder: TempDir,
    pub config: Value,
}

impl Unzipped {
    pub fn of(model: &Model) -> Result<Self> {
        let (folder, zip) = (tempfile::tempdir()?, rawzip::ZipArchive::from_slice(saved(model)?).unwrap());
        for entry in zip.entries().map(Result::unwrap) {
            let name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
            fs::write(folder.path().join(name), zip.get_entry(entry.wayfinder()).unwrap().data())?;
        }
        Ok(Self { config: fs::read_to_string(folder.path().join("config.json"))?.parse().unwrap(), folder })
    }

    /// Loads it with the value at a JSON pointer replaced or added, and checks that an error leaks nothing.
    fn load_with(&self, pointer: &str, value: Value) -> Result<Model> {
        let (mut config, device) = (self.config.clone(), device());
        match (config.pointer_mut(pointer), pointer.rsplit_once('/')) {
            (Some(place), _) => *place = value,
            (None, Some((parent, key))) => config.pointer_mut(parent).unwrap()[key] = value,
            (None, None) => unreachable!("the root is always there"),
        }
        fs::write(self.folder.path().join("config.json"), config.to_string())?;
        Model::load(self.folder.path(), &device).inspect_err(|_| assert_eq!(device.memory().tensors, 0))
    }
}

fn small() -> Result<Model> {
    Model::functional(&device(), |g| {
        let x = g.input([4, 3]).apply(LSTM::new(2).return_sequences(true).dropout(0.1));
        (x.apply(Dense::new(2)) * 2.0).apply(Conv1D::new(1, 2))
    })
}

#[test]
fn what_would_be_ignored_or_does_not_fit_is_named() -> Result<()> {
    let file = Unzipped::of(&small()?)?;
    file.load_with("/config/layers/1/config/time_major", json!(false))?;
    let history = "/config/layers/2/inbound_nodes/0/args/0/config/keras_history/0";
    let cases: [(&str, Value, &[&str]); 14] = [
        ("/config/layers/1/config/time_major", json!(true), &["lstm", "time_major", "true"]),
        ("/config/layers/2/config/lora_rank", json!(4), &["dense", "lora_rank", "ignored"]),
        ("/config/layers/2/config/dtype", json!("int4_from_float32"), &["dense", "int4", "int8"]),
        ("/config/layers/2/config/activation", json!("my_function"), &["dense", "my_function", "substitute"]),
        ("/config/layers/2/config/units", json!(5), &["conv1d/kernel", "[2, 5, 1]", "[2, 2, 1]"]),
        ("/config/layers/2/config/units", json!(1u64 << 30), &["conv1d/kernel", "1073741824"]),
        ("/config/layers/2/config/use_bias", json!(false), &["unexpected", "layers/dense/vars/1"]),
        ("/config/layers/2/module", json!("my_package"), &["`Dense` is unknown"]),
        ("/config/layers/2/inbound_nodes/0/kwargs/scale", json!(2), &["dense", "scale", "ignored"]),
        ("/config/layers/3/class_name", json!("FFT"), &["multiply", "`FFT`", "substitute"]),
        ("/config/layers/0/config/ragged", json!(true), &["input_layer", "ragged"]),
        (history, json!("nowhere"), &["nowhere"]),
        (history, json!("conv1d"), &["cycle"]),
        ("/quadrel/format", json!(2), &["format", "later release"]),
    ];
    for (pointer, value, parts) in cases {
        assert_mentions(file.load_with(pointer, value), parts);
    }
    Ok(())
}

#[test]
fn no_value_anywhere_in_a_config_causes_a_panic_or_a_leak() -> Result<()> {
    fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
        let items =
            value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
        let entries = value.as_object().into_iter().flatten().map(|(key, item)| (key.clone(), item));
        items.chain(entries).for_each(|(key, item)| pointers(item, format!("{path}/{key}"), all));
        all.push(path);
    }
    let (file, mut all) = (Unzipped::of(&small()?)?, Vec::new());
    pointers(&file.config, String::new(), &mut all);
    let values = [
        json!(null),
        json!(0),
        json!(-1),
        json!(u64::MAX),
        json!(i32::MAX),
        json!("x"),
        json!([]),
        json!({}),
    ];
    // Each opens a device, which is slow on a GPU.
    let cases = all.iter().flat_map(|pointer| values.iter().map(move |value| (pointer, value)));
    for (pointer, value) in cases.step_by(if crate::support::on_gpu() { 101 } else { 1 }) {
        println!("{pointer} = {value}");
        _ = file.load_with(pointer, value.clone());
    }
    Ok(())
}

#[test]
fn models_that_nest_or_unfold_without_end_are_refused_quickly() -> Result<()> {
    let file = Unzipped::of(&small()?)?;
    let chain = |id: usize, layers: Value| json!({"class_name": "Sequential", "config": {"layers": layers}, "shared_object_id": id});
    let first = chain(0, json!([{"class_name": "Identity", "config": {}}]));
    let deep = (1..200).fold(first.clone(), |inner, id| chain(id, json!([inner])));
    assert_mentions(file.load_with("", deep), &["recursion limit"]);

    let doubling = (1..40).map(|id| chain(id, json!([chain(id - 1, json!([])), chain(id - 1, json!([]))])));
    assert_mentions(
        file.load_with("", chain(40, [first].into_iter().chain(doubling).collect())),
        &["at most 1048576 calls"],
    );
    Ok(())
}

#[test]
fn a_file_that_is_cut_short_or_damaged_is_named_with_both_sizes() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (path, ours) = (folder.path().join("cut"), saved(&small()?)?);
    for whole in
        [ours.clone(), fs::read(fixture("nested/model.keras"))?, fs::read(fixture("legacy/model.h5"))?]
    {
        for len in [whole.len() / 3, whole.len() - 300, whole.len() - 1] {
            fs::write(&path, &whole[..len])?;
            assert_mentions(Model::load(&path, &device), &["cut", "truncated", &format!(" {len}")]);
        }
    }
    fs::write(&path, &fs::read(fixture("nested/model.keras"))?[..1000])?;
    assert_mentions(Model::load(&path, &device), &["needs at least", "but has 1000"]);

    let mut damaged = ours;
    let middle = damaged.len() - 400;
    damaged[middle] ^= 1;
    assert_mentions(Loader::new(&device).load_bytes(damaged), &["model.weights.h5", "checksum"]);
    assert_mentions(Loader::new(&device).load_bytes(*b"hello"), &["5 bytes", "not a"]);
    assert_mentions(
        Model::load(fixture("nested/windows.weights.h5"), &device),
        &["windows.weights.h5", "load_weights"],
    );
    assert_mentions(Model::load(folder.path().join("missing.keras"), &device), &["missing.keras"]);
    assert_eq!(device.memory().tensors, 0);
    Ok(())
}
