//! The loop of `fit`.

use quadrel_core_tensor::{Error, Result};

use crate::callbacks::{Callback, Run};
use crate::class_weights::ClassWeights;
use crate::evaluate::evaluate;
use crate::feed::Feed;
use crate::fit::in_validation;
use crate::progress::Progress;
use crate::totals::Totals;
use crate::{History, Logs, Snapshot};

pub struct Epochs<'a, 'c> {
    pub run: Run<'a>,
    pub feed: Feed<'a>,
    pub validation: Option<Feed<'a>>,
    pub class_weights: Option<ClassWeights>,
    pub callbacks: Vec<Box<dyn Callback + 'c>>,
    pub verbose: bool,
    pub history: History,
}

impl<'c> Epochs<'_, 'c> {
    pub fn run(mut self) -> Result<History> {
        let ended = self.all_epochs();
        // However it ends, the averages are not left in the weights' place.
        let restored = self.run.swap_in_averages(false);
        ended.and(restored).map(|()| self.history)
    }

    fn all_epochs(&mut self) -> Result<()> {
        let (model, optimizer) = (self.run.model(), self.run.optimizer());
        if !self.callbacks.is_empty() || self.run.replica.is_some() {
            optimizer.build_on(model.device())?;
        }
        self.notify(Callback::on_train_begin)?;
        let (first, mut step) = self.resume()?;
        for epoch in first..self.run.epochs.end {
            if self.run.stops()? {
                break;
            }
            self.epoch(epoch, std::mem::take(&mut step))?;
            self.history.epochs.extend(self.run.finished.clone());
            let snapshot = self.wanted_snapshot((epoch + 1, 0))?;
            self.run.deliver(snapshot)?;
        }
        if optimizer.uses_ema() && !self.history.epochs.is_empty() {
            optimizer.finalize_variable_values(&model.trainable_variables())?;
        }
        self.notify(Callback::on_train_end)?;
        self.run.align_weights()?;
        // No rank succeeds unless all do.
        self.run.stops().map(drop)
    }

    /// The epoch and the step to begin with.
    fn resume(&mut self) -> Result<(usize, usize)> {
        let mut place = (self.run.epochs.start, 0);
        let joining = self.run.replica.map(|replica| (replica, self.feed.input_specs()));
        if let Some((path, mut snapshot)) = self.run.resumed.take() {
            let refused = |error| {
                Error::file(&path, format_args!("cannot resume, so delete it to start afresh: {error}"))
            };
            self.remember(&mut snapshot, &mut place).map_err(refused)?;
        }
        if let Some((replica, inputs)) = joining {
            replica.join(self.run.model(), &inputs, |snapshot| self.remember(snapshot, &mut place))?;
        }
        Ok(place)
    }

    #[inline]
    fn wanted_snapshot(&mut self, mut place: (usize, usize)) -> Result<Option<Snapshot>> {
        if self.run.receivers.is_empty() {
            return Ok(None);
        }
        let mut snapshot = Snapshot::new(self.run.model().device());
        self.remember(&mut snapshot, &mut place).map(|()| Some(snapshot))
    }

    fn epoch(&mut self, epoch: usize, first_step: usize) -> Result<()> {
        let (model, training) = (self.run.model(), self.run.training);
        (self.run.epoch, self.run.step) = (epoch, first_step);
        if first_step == 0 {
            self.notify(Callback::on_epoch_begin)?;
            (self.run.totals, self.run.finished) = (Totals::default(), None);
        }
        if self.run.stops()? {
            return Ok(());
        }
        let mut progress =
            self.verbose.then(|| Progress::start(epoch, self.run.epochs.end, self.feed.steps()));

        while !self.run.stops()? {
            // One that is asked for after an epoch's last step, or before its first, waits for its end.
            let snapshot =
                if self.run.step > 0 { self.wanted_snapshot((epoch, self.run.step))? } else { None };
            let Some(mut batch) = self.feed.next_of_epoch(self.run.step)? else { break };
            self.run.deliver(snapshot)?;
            self.class_weights.iter().try_for_each(|weights| weights.add_to(&mut batch))?;
            self.notify(Callback::on_train_batch_begin)?;
            let (totals, batch) = (&mut self.run.totals, batch.borrowed());
            match self.run.replica {
                None => totals.add(training.trainer.run(model, &batch)?, batch.rows)?,
                Some(replica) => replica.train(model, training, &self.feed.findings, &batch, totals)?,
            }
            self.notify(Callback::on_train_batch_end)?;
            self.run.step += 1;
            if let Some(progress) = &mut progress {
                progress.advance(self.run.step, || self.run.logs())?;
            }
        }

        self.run.align_weights()?;
        let mut logs = self.run.logs()?;
        if self.run.validates_now() {
            self.notify(Callback::on_test_begin)?;
            self.validate(&mut logs).map_err(in_validation)?;
            self.run.finished = Some(logs.clone());
            self.notify(Callback::on_test_end)?;
        }
        if let Some(progress) = progress {
            progress.finish(self.run.step, &logs);
        }
        self.run.finished.get_or_insert(logs);
        self.notify(Callback::on_epoch_end)
    }

    fn validate(&mut self, logs: &mut Logs) -> Result<()> {
        let Some(feed) = &mut self.validation else { return Ok(()) };
        let (model, training, findings) = (self.run.model(), self.run.training, feed.findings.clone());
        logs.add_validation(&evaluate(&training.tester, feed, |totals, batch| match self.run.replica {
            None => totals.add(training.tester.run(model, batch)?, batch.rows),
            Some(replica) => replica.test(model, training, &findings, batch, totals),
        })?);
        Ok(())
    }

    #[inline]
    fn notify(&mut self, hook: fn(&mut (dyn Callback + 'c), &mut Run<'_>) -> Result<()>) -> Result<()> {
        self.callbacks.iter_mut().try_for_each(|callback| hook(&mut **callback, &mut self.run))
    }
}
