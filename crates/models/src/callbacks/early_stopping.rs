use quadrel_core_tensor::{Result, Tensor};
use quadrel_train::metrics::Mode;
use quadrel_train::options;

use super::monitor::{self, Reading};
use super::{Callback, Run};
use crate::Snapshot;

options! {
    /// Ends training when a figure has stopped improving.
    EarlyStopping() {
        /// The figure's name.
        monitor: String as &str = String::from("val_loss"),
        /// Which values are the good ones. Without it, the figure's metric says.
        mode: Option<Mode> as Mode = None,
        /// The least change that is an improvement.
        min_delta: f32 = 0.0,
        /// How many epochs may pass without one.
        patience: usize = 0,
        /// A value to beat within `patience` epochs.
        baseline: Option<f32> as f32 = None,
        /// Whether to end with the best epoch's weights. Their snapshot costs one copy, when they are next
        /// written.
        restore_best_weights: bool = false,
        /// The first epoch that counts.
        start_from_epoch: usize = 0,
    }
    keeps Watch
}

#[derive(Clone, Debug, Default)]
struct Watch {
    /// An epoch and its value.
    best: Option<(usize, f32)>,
    best_weights: Option<Vec<Tensor>>,
    waited: usize,
    stopped_epoch: Option<usize>,
}

impl EarlyStopping {
    /// The best value of the last run.
    pub fn best(&self) -> Option<f32> {
        self.state.best.map(|(_, value)| value)
    }

    /// The epoch that had it, counting from 0.
    pub fn best_epoch(&self) -> Option<usize> {
        self.state.best.map(|(epoch, _)| epoch)
    }

    /// The epoch after which it ended the last run, if it did.
    pub fn stopped_epoch(&self) -> Option<usize> {
        self.state.stopped_epoch
    }
}

impl Callback for EarlyStopping {
    fn on_train_begin(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.state = Watch::default();
        monitor::validate(self.min_delta)
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let reading = Reading::of(run, &self.monitor, self.mode, self.min_delta)?;
        let Some(reading) = reading.filter(|_| run.epoch() >= self.start_from_epoch) else { return Ok(()) };
        self.state.waited += 1;
        if reading.beats(self.best()) {
            self.state.best = Some((run.epoch(), reading.value));
            self.state.best_weights =
                self.restore_best_weights.then(|| run.model().get_weights()).transpose()?;
            if reading.beats(self.baseline) {
                self.state.waited = 0;
            }
        } else if self.state.waited >= self.patience && run.epoch() > 0 {
            self.state.stopped_epoch = Some(run.epoch());
            run.stop_training();
        }
        Ok(())
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.state.best_weights.take().map_or(Ok(()), |weights| run.model().set_weights(&weights))
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let Watch { best, best_weights, waited, stopped_epoch } = &mut self.state;
        snapshot.keep("EarlyStopping best", best)?;
        snapshot.keep("EarlyStopping best weights", best_weights)?;
        snapshot.keep("EarlyStopping waited", waited)?;
        snapshot.keep("EarlyStopping stopped epoch", stopped_epoch)
    }
}
