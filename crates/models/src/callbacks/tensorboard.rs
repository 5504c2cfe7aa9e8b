use std::path::PathBuf;

use quadrel_core_tensor::{DType, Result};
use quadrel_train::options;

use super::events::{EventFile, histogram, scalar};
use super::{Callback, Run};
use crate::Snapshot;

options! {
    /// Writes each epoch's figures for `tensorboard --logdir`, to the runs `train` and `validation` as Keras does.
    TensorBoard(log_dir: PathBuf as impl Into<PathBuf>) {
        /// Also writes a histogram of each weight once in this many epochs, or never for 0.
        histogram_freq: usize = 0,
        /// Also writes the epoch's figures so far once in this many steps, or never for 0.
        update_freq: usize = 0,
    }
    keeps Writers
}

#[derive(Clone, Debug, Default)]
struct Writers {
    train: Option<EventFile>,
    validation: Option<EventFile>,
    /// Counted across epochs and across calls of `fit`.
    steps: usize,
}

impl Callback for TensorBoard {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        let create = |name: &str| EventFile::create(&self.log_dir.join(name));
        let validation = run.validation_freq.map(|_| create("validation")).transpose()?;
        self.state = Writers {
            train: Some(create("train")?),
            validation,
            steps: run.optimizer().iterations()? as usize,
        };
        Ok(())
    }

    fn on_train_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.state.steps += 1;
        let Some(file) =
            self.state.train.as_ref().filter(|_| self.state.steps.is_multiple_of(self.update_freq))
        else {
            return Ok(());
        };
        file.add(
            self.state.steps,
            run.logs()?.iter().map(|(name, value)| scalar(format!("batch_{name}"), value)),
        )
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let (Writers { train, validation, .. }, mut logs) = (&self.state, run.logs()?);
        logs.set(
            "learning_rate",
            logs.get("learning_rate").map_or_else(|| run.optimizer().learning_rate(), Ok)?,
        );
        let (mut trained, mut validated) = (Vec::new(), Vec::new());
        for (name, value) in logs.iter() {
            match name.strip_prefix("val_").filter(|_| validation.is_some()) {
                Some(name) => validated.push(scalar(format!("epoch_{name}"), value)),
                None => trained.push(scalar(format!("epoch_{name}"), value)),
            }
        }
        if self.histogram_freq > 0 && run.epoch().is_multiple_of(self.histogram_freq) {
            for weight in run.model().weights() {
                let values = weight.variable.value().cast(DType::F32);
                trained.push(values.read(|values| histogram(format!("{}/histogram", weight.path), values))?);
            }
        }
        let files = train.iter().zip([trained]).chain(validation.iter().zip([validated]));
        files
            .filter(|(_, values)| !values.is_empty())
            .try_for_each(|(file, values)| file.add(run.epoch(), values))
    }

    fn writes_files(&self) -> bool {
        true
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.keep("TensorBoard steps", &mut self.state.steps)
    }
}
