//! Opens a model or its weights, whichever kind of file they are in.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Component, Path};

use quadrel_core_tensor::{Device, Error, Result};
use quadrel_layers::config::{Value, unexpected};
use quadrel_models::Model;

use crate::architecture::{self, Outline};
use crate::archive::{self, Archive};
use crate::hdf5::{self, Group};
use crate::source::Source;
use crate::tfjs::{self, Shards};
use crate::training::{self, Compiled};
use crate::weights::by_path::Arrays;
use crate::weights::{Listings, by_layer, fill};
use crate::{Dialect, Registry, atomic, json};

/// A file, told by its first bytes.
enum Opened {
    Keras(Archive),
    Hdf5(Group),
    Json(Vec<u8>),
}

impl Opened {
    fn at(path: &Path) -> Result<Self> {
        match path.is_dir() {
            true if path.join(archive::CONFIG).exists() => Ok(Self::Keras(Archive::Folder(path.into()))),
            true if path.join("saved_model.pb").exists() => {
                Err(Error::other("it is a TensorFlow SavedModel; load it in Keras 2, and save it as `.h5`"))
            }
            true => Err(Error::other(format_args!(
                "the folder has no `{}` and no `{TFJS_MODEL}`",
                archive::CONFIG
            ))),
            false => Self::of(Source::open(path)?),
        }
    }

    fn of(source: Source) -> Result<Self> {
        let head = source.head(64)?;
        match head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).trim_ascii_start() {
            _ if head.starts_with(archive::SIGNATURE) => {
                archive::members(&source).map(Archive::Zip).map(Self::Keras)
            }
            _ if head.starts_with(hdf5::SIGNATURE) => Group::open(source).map(Self::Hdf5),
            [b'{', ..] => source
                .text()
                .map(|text| Self::Json(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).into())),
            _ if head.starts_with(b"version https://git-lfs") => {
                Err(Error::other("it is a Git LFS pointer; run `git lfs pull`"))
            }
            _ => Err(Error::other(format_args!(
                "its {} bytes are not a `.keras`, HDF5 or TF.js file",
                source.len()
            ))),
        }
    }
}

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const TFJS_MODEL: &str = "model.json";

/// Names the file in errors about what it holds.
fn in_file(path: &Path) -> impl FnOnce(Error) -> Error {
    move |error| match error.cause() {
        Error::InvalidArgument { .. }
        | Error::InvalidOp { .. }
        | Error::WeightMismatch { .. }
        | Error::Other { .. } => Error::file(path, error),
        _ => error,
    }
}

/// Opens models, with options that [`Files::load`](crate::Files::load) leaves at their defaults.
#[derive(Clone)]
pub struct Loader<'a> {
    device: &'a Device,
    registry: Cow<'a, Registry>,
    compiles: bool,
    shards: &'a [(&'a str, &'a [u8])],
}

impl<'a> Loader<'a> {
    /// One that puts the weights on `device`.
    pub fn new(device: &'a Device) -> Self {
        Self { device, registry: Cow::Owned(Registry::default()), compiles: true, shards: &[] }
    }

    /// The classes and substitutes of your own that the file needs.
    pub fn registry(self, registry: &'a Registry) -> Self {
        Self { registry: Cow::Borrowed(registry), ..self }
    }

    /// Whether the optimizer, its state, the losses and the metrics are loaded, as they are by default.
    pub fn compile(self, compile: bool) -> Self {
        Self { compiles: compile, ..self }
    }

    /// The names and the bytes of the files that the bytes of a TF.js `model.json` refer to.
    pub fn shards(self, shards: &'a [(&'a str, &'a [u8])]) -> Self {
        Self { shards, ..self }
    }

    /// Opens a `.keras` file or folder, an `.h5` file, or a TF.js `model.json` or its folder.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let in_folder = path.as_ref().join(TFJS_MODEL);
        let path = if in_folder.is_file() { &in_folder } else { path.as_ref() };
        Opened::at(path)
            .and_then(|file| self.model(file, &Shards::In(atomic::folder_of(path))))
            .map_err(in_file(path))
    }

    /// Like [`load`](Self::load), from the bytes of a file.
    pub fn load_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Model> {
        self.model(Opened::of(bytes.into().into())?, &Shards::Given(self.shards))
    }

    fn model(&self, file: Opened, shards: &Shards<'_>) -> Result<Model> {
        match file {
            Opened::Keras(archive) => self.of_archive(&archive),
            Opened::Hdf5(root) => self.of_hdf5(&root),
            Opened::Json(text) => tfjs::load(&text, shards, self.compiles, &self.registry, self.device),
        }
    }

    fn of_archive(&self, archive: &Archive) -> Result<Model> {
        let (dialect, config) = (dialect_of(archive)?, json::parse(&archive.open(archive::CONFIG)?.text()?)?);
        let (mut model, outline) = architecture::read(&config, dialect, &self.registry, self.device)?;
        let arrays = arrays_of(archive)?;
        fill(arrays.pairs(&outline)?)?;
        arrays.resume(&outline, self.device, true)?;
        if self.compiles {
            let compiled = Compiled {
                config: config["compile_config"].clone(),
                state: arrays.optimizer_state(&outline, self.device)?,
            };
            training::read(compiled, &mut model, &outline, dialect, &self.registry)?;
        }
        Ok(model)
    }

    fn of_hdf5(&self, root: &Group) -> Result<Model> {
        let only_weights =
            || Error::other("it holds weights but no model; build the model, and call `load_weights`");
        let config = json::parse(root.text("model_config")?.ok_or_else(only_weights)?.as_bytes())?;
        let dialect = Dialect::parse(&root.text("keras_version")?.unwrap_or_default())?;
        let (mut model, mut outline) = architecture::read(&config, dialect, &self.registry, self.device)?;
        by_layer::read(&root.group("model_weights")?, &model, &mut outline)?;
        if let Some(config) = root.text("training_config")?.filter(|_| self.compiles) {
            let state = root
                .has("optimizer_weights")?
                .then(|| by_layer::optimizer_state(&root.group("optimizer_weights")?, &outline, self.device));
            let compiled = Compiled {
                config: json::parse(config.as_bytes())?,
                state: state.transpose()?.unwrap_or_default(),
            };
            training::read(compiled, &mut model, &outline, dialect, &self.registry)?;
        }
        Ok(model)
    }
}

fn dialect_of(archive: &Archive) -> Result<Dialect> {
    let metadata = json::parse(&archive.open(archive::METADATA)?.text()?)?;
    Dialect::parse(metadata["keras_version"].as_str().unwrap_or_default())
}

fn arrays_of(archive: &Archive) -> Result<Arrays> {
    let mut arrays = Arrays::default();
    arrays.add(&Group::open(archive.open(archive::WEIGHTS)?)?).map(|()| arrays)
}

/// The arrays of the files that a `.weights.json` lists, which lie beside it.
fn arrays_of_shards(index: &Value, folder: &Path) -> Result<Arrays> {
    let map = index["weight_map"].as_object().ok_or_else(|| Error::other("it has no `weight_map`"))?;
    let names =
        map.values().flat_map(|names| names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice));
    let beside = |name: &Value| {
        let is_bare = |name: &&str| {
            matches!(Path::new(name).components().collect::<Vec<_>>()[..], [Component::Normal(_)])
        };
        name.as_str()
            .filter(is_bare)
            .map(|name| folder.join(name))
            .ok_or_else(|| unexpected("weight_map", "files in its own folder", name))
    };
    let mut arrays = Arrays::default();
    for path in names.map(beside).collect::<Result<BTreeSet<_>>>()? {
        Source::open(&path)
            .and_then(Group::open)
            .and_then(|root| arrays.add(&root))
            .map_err(in_file(&path))?;
    }
    Ok(arrays)
}

pub fn weights(model: &Model, path: &Path) -> Result<()> {
    model.ensure_usable("load_weights")?;
    let mut outline = Outline::new(model, Listings::default());
    let mut load = || {
        let (arrays, dialect) = match Opened::at(path)? {
            Opened::Keras(archive) => (arrays_of(&archive)?, dialect_of(&archive)?),
            Opened::Json(text) => {
                (arrays_of_shards(&json::parse(&text)?, atomic::folder_of(path))?, Dialect::NATIVE)
            }
            Opened::Hdf5(root) if root.has("model_weights")? => {
                return by_layer::read(&root.group("model_weights")?, model, &mut outline);
            }
            Opened::Hdf5(root) if !root.list("layer_names")?.is_empty() => {
                return by_layer::read(&root, model, &mut outline);
            }
            Opened::Hdf5(root) => {
                let mut arrays = Arrays::default();
                (arrays.add(&root).map(|()| arrays)?, Dialect::NATIVE)
            }
        };
        let pairs = arrays.pairs(&outline)?;
        if model.optimizer().is_some() {
            training::read_state(
                arrays.optimizer_state(&outline, model.device())?,
                model,
                &outline,
                dialect,
            )?;
        }
        fill(pairs)?;
        arrays.resume(&outline, model.device(), false)
    };
    load().map_err(in_file(path))
}
