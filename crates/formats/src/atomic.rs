//! Replacing a file all at once.

use std::fs::{self, File};
use std::path::Path;

use quadrel_core_tensor::{Error, Result};
use tempfile::Builder;

/// Gives `path` what `write` writes. After an error or a crash it holds what it held before.
///
/// The file keeps its permissions, and a link still leads to it.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = |error| Error::file(path, error);
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mut draft = Builder::new()
        .prefix(".quadrel-")
        .suffix(".tmp")
        // The library's own files are private to their owner.
        .make_in(folder_of(&target), |draft| {
            File::options().read(true).write(true).create_new(true).open(draft)
        })
        .map_err(failed)?;
    if let Ok(old) = fs::metadata(&target) {
        draft.as_file().set_permissions(old.permissions()).map_err(failed)?;
    }
    write(draft.as_file_mut()).map_err(|error| match error {
        Error::Other { message } => Error::file(path, message),
        error => error,
    })?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(&target).map(drop).map_err(|error| failed(error.error))
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
