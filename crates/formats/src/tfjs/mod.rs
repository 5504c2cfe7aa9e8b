//! TensorFlow.js layers-models.

use std::path::Path;

use quadrel_core_tensor::{Device, Error, Result};
use quadrel_models::Model;

use crate::Registry;

/// `model_json` is the file's text. `folder` holds its shards, and is `None` if it came as bytes. The caller adds the
/// file's name to errors that are not [`Error::File`].
pub fn load(model_json: &[u8], folder: Option<&Path>, registry: &Registry, device: &Device) -> Result<Model> {
    Err(Error::other("TF.js models cannot be read yet"))
}

/// `path` ends in `.json`. The shards go beside it.
pub fn save(model: &Model, path: &Path, registry: &Registry) -> Result<()> {
    Err(Error::other("TF.js models cannot be written yet"))
}
