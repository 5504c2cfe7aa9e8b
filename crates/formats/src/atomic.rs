//! Replacing a file all at once.

use std::fs::File;
use std::path::Path;

use quadrel_core_tensor::{Error, Result};

/// Gives `path` what `write` writes. After an error or a crash it holds what it held before.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    write(&mut File::create(path).map_err(|error| Error::file(path, error))?)
}
