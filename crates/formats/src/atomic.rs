//! Replacing a file all at once.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use quadrel_core_tensor::{Error, Result};
use tempfile::Builder;

/// Gives `path` what `write` writes. After an error or a crash it holds what it held before.
///
/// The file keeps its permissions, and a link still leads to it.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = |error| Error::file(path, error);
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let old = fs::metadata(&target).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(Error::file(path, "it is a folder or a device, which no file may replace"));
    }
    let mut draft = Builder::new()
        .prefix(&draft_prefix(&target))
        // The library's own files are private to their owner.
        .make_in(folder_of(&target), |draft| {
            File::options().read(true).write(true).create_new(true).open(draft)
        })
        .map_err(failed)?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions()).map_err(failed)?;
    }
    write(draft.as_file_mut()).map_err(|error| match error {
        Error::Other { message } => Error::file(path, message),
        error => error,
    })?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(&target).map(drop).map_err(|error| failed(error.error))
}

/// Removes what writers of `path` left behind when they were killed. None may be at work.
pub fn remove_drafts(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder_of(path))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&draft_prefix(path)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn draft_prefix(path: &Path) -> String {
    format!(".{}.draft-", path.file_name().unwrap_or_default().display())
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_old_file_is_whole_while_the_new_is_written_and_after_a_failure() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.keras");
        fs::write(&path, "old")?;
        let failed = replace(&path, |file| {
            file.write_all(b"half of the n")?;
            assert_eq!(fs::read(&path)?, b"old");
            Err(io::Error::from(io::ErrorKind::StorageFull).into())
        });
        assert!(matches!(failed, Err(Error::File { .. })));
        assert_eq!((fs::read(&path)?, fs::read_dir(folder.path())?.count()), (b"old".to_vec(), 1));

        replace(&path, |file| Ok(file.write_all(b"new")?))?;
        assert_eq!(fs::read(&path)?, b"new");
        Ok(())
    }
}
