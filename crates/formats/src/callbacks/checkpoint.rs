use std::fs;
use std::path::PathBuf;

use quadrel_core_tensor::{Error, Result};
use quadrel_models::Snapshot;
use quadrel_models::callbacks::{Callback, Run};
use quadrel_train::metrics::Mode;
use quadrel_train::options;

use super::{is_due, template, validate};
use crate::{Files, Registry, atomic};

const WEIGHTS: &str = ".weights.h5";

options! {
    /// Saves the model after each epoch, in the format that the name asks for: `.weights.h5` holds no architecture.
    ///
    /// As in Keras, the name may hold the epoch and the step, counting from 1, and any figure of the logs:
    /// `model-{epoch:02d}-{batch}-{val_loss:.2f}.keras`.
    ModelCheckpoint(filepath: PathBuf as impl Into<PathBuf>) {
        /// Whether to save only when `monitor` is at its best so far.
        save_best_only: bool = false,
        /// The figure's name.
        monitor: String as &str = String::from("val_loss"),
        /// Which values are the good ones. Without it, the figure's metric says.
        mode: Option<Mode> as Mode = None,
        /// A value to beat before anything is saved.
        initial_value_threshold: Option<f32> as f32 = None,
        /// Saves once in this many steps, instead of after each epoch.
        save_freq: Option<usize> as usize = None,
        /// Knows your own classes.
        registry: Registry = Registry::default(),
    }
    keeps Progress
}

/// Like Keras's, it lasts from one call of `fit` to the next.
#[derive(Clone, Debug, Default)]
struct Progress {
    best: Option<f32>,
    steps: usize,
}

impl ModelCheckpoint {
    /// With `save_best_only`, the value that the last saved model had.
    pub fn best(&self) -> Option<f32> {
        self.state.best
    }

    fn path(&self, value: impl Fn(&str) -> Result<f64>) -> Result<PathBuf> {
        self.filepath
            .to_str()
            .map_or_else(|| Ok(self.filepath.clone()), |it| template::fill(it, value).map(PathBuf::from))
    }

    fn save(&mut self, run: &Run<'_>, batch: usize) -> Result<()> {
        let mut best = None;
        if self.save_best_only {
            best =
                run.improvement(&self.monitor, self.mode, self.state.best.or(self.initial_value_threshold))?;
            if best.is_none() {
                return Ok(());
            }
        }
        let path = self.path(|name| match name {
            "epoch" => Ok(run.epoch() as f64 + 1.0),
            "batch" => Ok(batch as f64),
            _ => run.figure("filepath", name).map(f64::from),
        })?;
        let folder = atomic::folder_of(&path);
        fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
        let saved = if path.to_string_lossy().ends_with(WEIGHTS) {
            run.model().save_weights(path)
        } else {
            run.model().save_with(path, &self.registry)
        };
        saved.map(|()| self.state.best = best)
    }
}

impl Callback for ModelCheckpoint {
    fn on_train_begin(&mut self, _: &mut Run<'_>) -> Result<()> {
        validate(self.save_freq)?;
        if self.save_best_only && self.save_freq.is_some() && self.monitor.starts_with("val_") {
            return Err(Error::argument(
                "monitor",
                "a figure of training, since `save_freq` is set",
                &self.monitor,
            ));
        }
        let (path, endings) = (self.path(|_| Ok(1.0))?, [".keras", ".json", WEIGHTS]);
        let unknown = || Error::file(&self.filepath, format_args!("the name must end in one of {endings:?}"));
        endings
            .iter()
            .any(|ending| path.to_string_lossy().ends_with(ending))
            .then_some(())
            .ok_or_else(unknown)
    }

    fn on_train_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if is_due(&mut self.state.steps, self.save_freq) { self.save(run, run.step() + 1) } else { Ok(()) }
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.save_freq.is_none() { self.save(run, run.step()) } else { Ok(()) }
    }

    fn writes_files(&self) -> bool {
        true
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.keep("ModelCheckpoint best", &mut self.state.best)?;
        snapshot.keep("ModelCheckpoint steps", &mut self.state.steps)
    }
}
