use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use quadrel_core_tensor::{Device, Error, Result, Tensor};
use quadrel_models::Snapshot;
use quadrel_models::callbacks::{Callback, Run};
use quadrel_train::data::Array;
use quadrel_train::options;

use super::{is_due, validate};
use crate::source::Source;
use crate::{archive, atomic, npy};

options! {
    /// Backs a run up as it goes. If the program is killed and started again, `fit` goes on from the last backup, and
    /// ends with the very bits that it would have ended with.
    ///
    /// The program must build the same model, and give `fit` the same data and callbacks. A callback of your own takes
    /// part through [`Callback::remember`].
    BackupAndRestore(backup_dir: PathBuf as impl Into<PathBuf>) {
        /// Backs up once in this many steps, instead of after each epoch.
        save_freq: Option<usize> as usize = None,
        /// Whether to delete the backup when `fit` ends without an error.
        delete_checkpoint: bool = true,
    }
    keeps usize
}

impl BackupAndRestore {
    fn path(&self) -> PathBuf {
        self.backup_dir.join("backup.npz")
    }

    fn back_up(&self, run: &mut Run<'_>) {
        let path = self.path();
        run.snapshot(move |tensors| atomic::replace(&path, |file| write(tensors, file)));
    }
}

impl Callback for BackupAndRestore {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        validate(self.save_freq)?;
        self.state = 0;
        let path = self.path();
        fs::create_dir_all(&self.backup_dir)
            .and_then(|()| atomic::remove_drafts(&path))
            .map_err(|error| Error::file(&self.backup_dir, error))?;
        if path.try_exists().map_err(|error| Error::file(&path, error))? {
            let tensors = read(&Source::open(&path)?, run.model().device());
            run.resume(tensors.map_err(|error| Error::file(&path, error))?, &path);
        }
        Ok(())
    }

    fn on_train_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if is_due(&mut self.state, self.save_freq) {
            self.back_up(run);
        }
        Ok(())
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.save_freq.is_none() {
            self.back_up(run);
        }
        Ok(())
    }

    fn on_train_end(&mut self, _: &mut Run<'_>) -> Result<()> {
        let path = self.path();
        if self.delete_checkpoint && path.exists() {
            fs::remove_file(&path).map_err(|error| Error::file(&path, error))?;
        }
        Ok(())
    }

    fn writes_files(&self) -> bool {
        true
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.keep("BackupAndRestore steps", &mut self.state)
    }
}

/// As NumPy's `savez` does. The archive has a checksum for each array.
fn write(tensors: &BTreeMap<String, Tensor>, file: &mut File) -> Result<()> {
    let mut zip = archive::Writer::new(file);
    for (name, tensor) in tensors {
        zip.add(&format!("{name}.npy"), |to| npy::write(to, &Array::from_tensor(tensor)?))?;
    }
    zip.finish()
}

fn read(source: &Source, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let tensor = |(name, member): (String, archive::Member)| {
        let array = npy::read(member.checked()?.reader())?;
        Ok((name.trim_end_matches(".npy").to_owned(), array.to_tensor(device)?))
    };
    archive::members(source)?.into_iter().map(tensor).collect()
}
