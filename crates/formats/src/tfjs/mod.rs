//! TensorFlow.js layers-models.

mod manifest;
mod shards;

use std::fs;
use std::io::Write;
use std::path::Path;

use quadrel_core_tensor::{Device, Error, Result, Tensor};
use quadrel_layers::config::{Value, json};
use quadrel_models::Model;

use self::manifest::Group;
pub use self::shards::Shards;
use crate::architecture::{self, Outline};
use crate::training::{self, Compiled};
use crate::weights::{KerasWeight, match_names};
use crate::{Dialect, Registry, atomic, json};

const WRITTEN: Dialect = Dialect::TfJs([4, 22, 0]);
/// Holds a way of training that TF.js lacks, as Keras 3's `compile_config` and a manifest of its own. TF.js passes
/// over it, and does not fetch its shards.
const OUR_TRAINING: &str = "quadrelTraining";

/// `model_json` is the file's text. The caller adds the file's name to errors that are not [`Error::File`].
pub fn load(
    model_json: &[u8],
    shards: &Shards<'_>,
    compile: bool,
    registry: &Registry,
    device: &Device,
) -> Result<Model> {
    let file = json::parse(model_json)?;
    let topology = &file["modelTopology"];
    if file["format"] == "graph-model" || topology["node"].is_array() {
        return Err(Error::other(
            "it is a TF.js graph-model, which holds TensorFlow's operations and no layers; convert the Keras model with \
             `--output_format tfjs_layers_model`, or load that model itself",
        ));
    }
    if !topology.is_object() {
        return Err(Error::other("it has no `modelTopology`, so it is not a TF.js layers-model"));
    }
    let dialect = topology["keras_version"].as_str().map_or(Ok(WRITTEN), Dialect::parse)?;
    // The converter wraps the architecture as an `.h5` file does.
    let (mut model, outline) =
        architecture::read(topology.get("model_config").unwrap_or(topology), dialect, registry, device)?;
    let mut state = fill(&outline, &manifest::parse(&file["weightsManifest"])?, shards, compile, device)?;

    let ours = &file[OUR_TRAINING];
    let (config, dialect) = match (&file["trainingConfig"], &topology["training_config"]) {
        _ if !compile => return Ok(model),
        _ if ours.is_object() => {
            for group in manifest::parse(&ours["weightsManifest"])? {
                group.read(shards, |entry, array| {
                    array.to_tensor(device).map(|it| state.push((entry.name.clone(), it)))
                })?;
            }
            (&ours["compile_config"], Dialect::NATIVE)
        }
        (Value::Null, converted) => (converted, dialect),
        (config, _) => (config, WRITTEN),
    };
    training::read(Compiled { config: config.clone(), state }, &mut model, &outline, dialect, registry)?;
    Ok(model)
}

/// Gives the weights their values, and returns the optimizer's if they are wanted.
fn fill(
    outline: &Outline,
    groups: &[Group],
    shards: &Shards<'_>,
    wants_state: bool,
    device: &Device,
) -> Result<Vec<(String, Tensor)>> {
    let entries = groups.iter().flat_map(|group| &group.entries).filter(|entry| !entry.is_optimizer_state);
    let names: Vec<_> = entries.map(|entry| unnumbered(&entry.name, &outline.weights)).collect();
    let mut receivers = vec![None; names.len()];
    for (weight, position) in outline.weights.iter().zip(match_names(&outline.weights, &names)?) {
        receivers[position] = Some(weight);
    }
    let (mut receivers, mut state) = (receivers.into_iter(), Vec::new());
    for group in groups {
        group.read(shards, |entry, array| match entry.is_optimizer_state {
            true if wants_state => {
                array.to_tensor(device).map(|value| state.push((entry.name.clone(), value)))
            }
            true => Ok(()),
            false => {
                receivers.next().flatten().map_or(Ok(()), |weight| weight.fill(&array.to_tensor(device)?))
            }
        })?;
    }
    Ok(state)
}

/// What the converter makes of a `.keras` file numbers each layer's weights, as in `layers/dense/vars/0`.
fn unnumbered<'a>(name: &'a str, weights: &'a [KerasWeight]) -> &'a str {
    const FILLERS: [&str; 4] = ["cell", "layer_checkpoint_dependencies", "layers", "vars"];

    let numbered = || {
        let (scope, number) = name.rsplit_once('/')?;
        let number = number.parse().ok()?;
        let scope =
            scope.split('/').map(|part| part.trim_start_matches('_')).filter(|part| !FILLERS.contains(part));
        let is_inside = |weight: &&KerasWeight| {
            weight.name.rsplit_once('/').is_some_and(|(own, _)| own.split('/').eq(scope.clone()))
        };
        weights.iter().filter(is_inside).nth(number)
    };
    numbered().map_or(name, |weight| &weight.name)
}

/// `path` ends in `.json`. The shards go beside it.
pub fn save(model: &Model, path: &Path, registry: &Registry) -> Result<()> {
    let (mut topology, outline) = architecture::write(model, WRITTEN, registry)?;
    topology["keras_version"] = "tfjs-layers 4.22.0".into();
    topology["backend"] = "tensor_flow.js".into();
    let generator = concat!("Quadrel ", env!("CARGO_PKG_VERSION"));
    let mut file = json!({"format": "layers-model", "generatedBy": generator, "convertedBy": null, "modelTopology": topology});

    // The names of shards are parts of addresses.
    let stem = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let folder = atomic::folder_of(path);
    let mut arrays: Vec<_> =
        outline.weights.iter().map(|it| (it.name.clone(), it.variable.value(), false)).collect();
    let marked = |state: Vec<_>| state.into_iter().map(|(name, value)| (name, value, true));
    if let Some(Compiled { config, state }) = training::write(model, &outline, WRITTEN, registry)? {
        // In the same group, since TF.js misreads a last shard that is longer than the others.
        arrays.extend(marked(state));
        file["trainingConfig"] = config;
    } else if let Some(Compiled { config, state }) =
        training::write(model, &outline, Dialect::NATIVE, registry)?
    {
        let group = shards::write_group(folder, &stem, marked(state))?;
        file[OUR_TRAINING] = json!({"compile_config": config, "weightsManifest": [group]});
    }
    file["weightsManifest"] = json!([shards::write_group(folder, &stem, arrays)?]);

    let old = fs::read(path).ok().and_then(|text| json::parse(&text).ok()).unwrap_or_default();
    atomic::replace(path, |to| Ok(to.write_all(file.to_string().as_bytes())?))?;
    let kept = shard_names(&file);
    for name in shard_names(&old).iter().filter(|name| shards::is_ours(name, &stem) && !kept.contains(name)) {
        // The model is saved, whether or not what it replaces can be removed.
        _ = fs::remove_file(folder.join(name));
    }
    Ok(())
}

fn shard_names(file: &Value) -> Vec<String> {
    let manifests = [file, &file[OUR_TRAINING]].map(|holder| manifest::parse(&holder["weightsManifest"]));
    manifests.into_iter().flatten().flatten().flat_map(|group| group.paths).collect()
}
