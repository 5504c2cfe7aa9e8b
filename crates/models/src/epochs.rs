//! The loop of `fit`.

use quadrel_core_tensor::Result;

use crate::History;
use crate::callbacks::{Callback, Run};
use crate::class_weights::ClassWeights;
use crate::evaluate::evaluate;
use crate::feed::Feed;
use crate::fit::in_validation;
use crate::progress::Progress;
use crate::totals::Totals;

pub struct Epochs<'a, 'c> {
    pub run: Run<'a>,
    pub feed: Feed<'a>,
    pub validation: Option<Feed<'a>>,
    pub class_weights: Option<ClassWeights>,
    pub callbacks: Vec<Box<dyn Callback + 'c>>,
    pub verbose: bool,
}

impl<'c> Epochs<'_, 'c> {
    pub fn run(mut self) -> Result<History> {
        let history = self.all_epochs();
        // However it ends, the averages are not left in the weights' place.
        let restored = self.run.swap_in_averages(false);
        history.and_then(|history| restored.map(|()| history))
    }

    fn all_epochs(&mut self) -> Result<History> {
        let (model, optimizer) = (self.run.model(), self.run.optimizer());
        let mut history = History { initial_epoch: self.run.epochs.start, ..History::default() };
        if !self.callbacks.is_empty() {
            optimizer.build_on(model.device())?;
        }
        self.notify(Callback::on_train_begin)?;
        for epoch in self.run.epochs.clone() {
            if self.run.stopping {
                break;
            }
            self.epoch(epoch)?;
            history.epochs.extend(self.run.finished.clone());
        }
        if optimizer.uses_ema() && !history.epochs.is_empty() {
            optimizer.finalize_variable_values(&model.trainable_variables())?;
        }
        self.notify(Callback::on_train_end).map(|()| history)
    }

    fn epoch(&mut self, epoch: usize) -> Result<()> {
        let (model, training) = (self.run.model(), self.run.training);
        (self.run.epoch, self.run.step) = (epoch, 0);
        self.notify(Callback::on_epoch_begin)?;
        if self.run.stopping {
            self.run.finished = None;
            return Ok(());
        }
        (self.run.totals, self.run.finished) = (Totals::default(), None);
        let mut progress =
            self.verbose.then(|| Progress::start(epoch, self.run.epochs.end, self.feed.steps()));

        while !self.run.stopping
            && let Some(mut batch) = self.feed.next_of_epoch(self.run.step)?
        {
            self.class_weights.iter().try_for_each(|weights| weights.add_to(&mut batch))?;
            self.notify(Callback::on_train_batch_begin)?;
            self.run.totals.add(training.trainer.run(model, &batch.borrowed())?, batch.rows)?;
            self.notify(Callback::on_train_batch_end)?;
            self.run.step += 1;
            if let Some(progress) = &mut progress {
                progress.advance(self.run.step, || self.run.logs())?;
            }
        }

        let mut logs = self.run.logs()?;
        if self.run.validates_now() {
            self.notify(Callback::on_test_begin)?;
            if let Some(feed) = &mut self.validation {
                logs.add_validation(&evaluate(model, &training.tester, feed).map_err(in_validation)?);
            }
            self.run.finished = Some(logs.clone());
            self.notify(Callback::on_test_end)?;
        }
        if let Some(progress) = progress {
            progress.finish(self.run.step, &logs);
        }
        self.run.finished.get_or_insert(logs);
        self.notify(Callback::on_epoch_end)
    }

    #[inline]
    fn notify(&mut self, hook: fn(&mut (dyn Callback + 'c), &mut Run<'_>) -> Result<()>) -> Result<()> {
        self.callbacks.iter_mut().try_for_each(|callback| hook(&mut **callback, &mut self.run))
    }
}
