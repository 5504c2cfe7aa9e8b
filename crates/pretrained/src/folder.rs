//! The files of a model's folder.

use std::fs;
use std::path::Path;

use quadrel::{Error, Result};
use serde::de::DeserializeOwned;

/// The sizes and options.
pub const CONFIG: &str = "config.json";
/// The weights, as PyTorch has them.
pub const WEIGHTS: &str = "model.safetensors";
/// The vocabulary of a model of text.
pub const TOKENIZER: &str = "tokenizer.json";

/// What a `T` needs of the folder's [`CONFIG`].
pub fn config<T: DeserializeOwned>(folder: &Path) -> Result<T> {
    let path = folder.join(CONFIG);
    let text = fs::read(&path).map_err(|error| Error::file(&path, error))?;
    serde_json::from_slice(&text).map_err(|error| Error::file(&path, error))
}
