use quadrel_core_tensor::{Error, Result};
use quadrel_train::options;

use super::{Callback, Run};
use crate::Snapshot;

options! {
    /// Ends training at the first step whose loss is NaN or infinite. Every step then waits for the device.
    TerminateOnNaN() {
        /// Whether `fit` then returns an error instead of its history.
        raise_error: bool = false,
    }
    keeps Option<(usize, usize)>
}

impl TerminateOnNaN {
    /// The epoch and the step at which it ended the last run, if it did.
    pub fn stopped_at(&self) -> Option<(usize, usize)> {
        self.state
    }
}

impl Callback for TerminateOnNaN {
    fn on_train_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let (loss, epoch, step) = (run.logs()?.loss, run.epoch(), run.step());
        self.state = (!loss.is_finite()).then_some((epoch, step));
        match self.state {
            Some(_) if self.raise_error => {
                return Err(Error::op(
                    "fit",
                    format_args!("the loss is {loss} in step {step} of epoch {epoch}"),
                ));
            }
            Some(_) => run.stop_training(),
            None => {}
        }
        Ok(())
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.keep("TerminateOnNaN", &mut self.state)
    }
}
