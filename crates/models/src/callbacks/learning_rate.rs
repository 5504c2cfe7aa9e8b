//! Callbacks that set the learning rate between epochs. Both log it as `learning_rate`.

use quadrel_core_tensor::Result;
use quadrel_train::metrics::Mode;
use quadrel_train::{in_range, options};

use super::monitor::{self, Reading};
use super::{Callback, Run};
use crate::Snapshot;

/// Sets the learning rate before each epoch.
pub struct LearningRateScheduler<F>(F);

impl<F: FnMut(usize, f32) -> f32> LearningRateScheduler<F> {
    /// `schedule` maps the epoch, counting from 0, and the current rate to the next.
    pub fn new(schedule: F) -> Self {
        Self(schedule)
    }
}

impl<F: FnMut(usize, f32) -> f32> Callback for LearningRateScheduler<F> {
    fn on_epoch_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.optimizer().set_learning_rate((self.0)(run.epoch(), run.optimizer().learning_rate()?))
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.log("learning_rate", run.optimizer().learning_rate()?)
    }
}

options! {
    /// Lowers the learning rate when a figure has stopped improving.
    ReduceLROnPlateau() {
        /// The figure's name.
        monitor: String as &str = String::from("val_loss"),
        /// What the rate is multiplied by.
        factor: f32 = 0.1,
        /// How many epochs may pass without an improvement.
        patience: usize = 10,
        /// Which values are the good ones. Without it, the figure's metric says.
        mode: Option<Mode> as Mode = None,
        /// The least change that is an improvement.
        min_delta: f32 = 1e-4,
        /// How many epochs after a reduction do not count toward the next.
        cooldown: usize = 0,
        /// The lowest rate.
        min_lr: f32 = 0.0,
    }
    keeps Plateau
}

#[derive(Clone, Debug, Default)]
struct Plateau {
    best: Option<f32>,
    waited: usize,
    cooling: usize,
}

impl ReduceLROnPlateau {
    /// The best value of the last run.
    pub fn best(&self) -> Option<f32> {
        self.state.best
    }
}

impl Callback for ReduceLROnPlateau {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.state = Plateau::default();
        in_range("factor", self.factor, 0.0..1.0)?;
        in_range("min_lr", self.min_lr, 0.0..f32::INFINITY)?;
        monitor::validate(self.min_delta)?;
        // A rate that follows a schedule is refused now, and not at the first plateau.
        run.optimizer().set_learning_rate(run.optimizer().learning_rate()?)
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let rate = run.optimizer().learning_rate()?;
        run.log("learning_rate", rate)?;
        let Some(reading) = Reading::of(run, &self.monitor, self.mode, self.min_delta)? else {
            return Ok(());
        };
        let Plateau { best, waited, cooling } = &mut self.state;
        *cooling = cooling.saturating_sub(1);
        if reading.beats(*best) {
            (*best, *waited) = (Some(reading.value), 0);
        } else if *cooling == 0 {
            *waited += 1;
            if *waited >= self.patience && rate > self.min_lr {
                (*cooling, *waited) = (self.cooldown, 0);
                run.optimizer().set_learning_rate((rate * self.factor).max(self.min_lr))?;
            }
        }
        Ok(())
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let Plateau { best, waited, cooling } = &mut self.state;
        snapshot.keep("ReduceLROnPlateau best", best)?;
        snapshot.keep("ReduceLROnPlateau waited", waited)?;
        snapshot.keep("ReduceLROnPlateau cooling", cooling)
    }
}
