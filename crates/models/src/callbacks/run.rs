use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use quadrel_core_tensor::{Error, Result, Tensor};
use quadrel_train::metrics::Mode;
use quadrel_train::optimizers::Optimizer;

use crate::distributed::Replica;
use crate::totals::Totals;
use crate::{Logs, Model, Snapshot, Training};

type Receiver = Box<dyn FnOnce(&BTreeMap<String, Tensor>) -> Result<()>>;

/// A call of `fit`, as a [`Callback`](super::Callback) sees it.
pub struct Run<'a> {
    model: &'a Model,
    pub(crate) training: &'a Training,
    pub(crate) replica: Option<Replica<'a>>,
    pub(crate) epochs: Range<usize>,
    pub(crate) epoch: usize,
    pub(crate) step: usize,
    pub(crate) validation_freq: Option<usize>,
    pub(crate) totals: Totals,
    /// The logs of an epoch, from when its steps are done until the next one's begin.
    pub(crate) finished: Option<Logs>,
    pub(crate) stopping: bool,
    /// Who waits for a snapshot.
    pub(crate) receivers: Vec<Receiver>,
    pub(crate) resumed: Option<(PathBuf, Snapshot)>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        model: &'a Model,
        training: &'a Training,
        replica: Option<Replica<'a>>,
        epochs: Range<usize>,
        validation_freq: Option<usize>,
    ) -> Self {
        let (epoch, totals) = (epochs.start, Totals::default());
        Self {
            model,
            training,
            replica,
            epochs,
            epoch,
            step: 0,
            validation_freq,
            totals,
            finished: None,
            stopping: false,
            receivers: Vec::new(),
            resumed: None,
        }
    }

    /// The model, to predict with, to clone, or to read and set its weights.
    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// Its optimizer.
    pub fn optimizer(&self) -> &'a Optimizer {
        &self.training.optimizer
    }

    /// Which process of a [distributed](crate::Fit::distribute) run this is, counting from 0. In any other run, 0.
    pub fn rank(&self) -> usize {
        self.replica.map_or(0, |replica| replica.reducer.rank())
    }

    /// The epoch, counting from 0.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// The epoch that `fit` will end before, unless it is stopped.
    pub fn epochs(&self) -> usize {
        self.epochs.end
    }

    /// The step within the epoch, counting from 0. Once its steps are done, how many there were.
    pub fn step(&self) -> usize {
        self.step
    }

    /// The figures of the epoch so far, or of the last one between two. In mid-epoch this waits for the device, so
    /// only a callback that asks pays for it.
    pub fn logs(&self) -> Result<Logs> {
        self.finished.clone().map_or_else(|| self.totals.logs(&self.training.trainer.findings().figures), Ok)
    }

    /// Adds a figure to the logs of the epoch that is ending, for later callbacks and for the history.
    pub fn log(&mut self, name: &str, value: f32) -> Result<()> {
        let too_early = || Error::op("log", "figures can be added only once an epoch's steps are done");
        self.finished.as_mut().ok_or_else(too_early).map(|logs| logs.set(name, value))
    }

    /// Ends `fit` after this step. The epoch is still validated and logged.
    pub fn stop_training(&mut self) {
        self.stopping = true;
    }

    /// Gives `receiver` the tensors of a [`Snapshot`], once every callback has seen this step or this epoch.
    pub fn snapshot(&mut self, receiver: impl FnOnce(&BTreeMap<String, Tensor>) -> Result<()> + 'static) {
        self.receivers.push(Box::new(receiver));
    }

    /// In `on_train_begin`, makes the run go on from a [`snapshot`](Self::snapshot). Errors name `origin`.
    pub fn resume(&mut self, snapshot: BTreeMap<String, Tensor>, origin: &Path) {
        self.resumed = Some((origin.into(), Snapshot::restoring(snapshot, self.model.device())));
    }

    #[inline]
    pub(crate) fn deliver(&mut self, snapshot: Option<Snapshot>) -> Result<()> {
        let Some(tensors) = snapshot.map(Snapshot::into_tensors) else { return Ok(()) };
        self.receivers.drain(..).try_for_each(|receiver| receiver(&tensors))
    }

    /// Whether a callback has ended the run, on any rank.
    #[inline]
    pub(crate) fn stops(&mut self) -> Result<bool> {
        if let Some(replica) = self.replica {
            self.stopping = replica.any(self.stopping)?;
        }
        Ok(self.stopping)
    }

    pub(crate) fn align_weights(&self) -> Result<()> {
        self.replica.map_or(Ok(()), |replica| replica.align_weights(self.model))
    }

    pub(crate) fn validates_now(&self) -> bool {
        self.validation_freq.is_some_and(|freq| (self.epoch + 1).is_multiple_of(freq))
    }

    /// Whether a figure should rise or fall, if its metric says.
    pub(crate) fn mode_of(&self, name: &str) -> Option<Mode> {
        let (name, runner) = match name.strip_prefix("val_") {
            Some(name) => (name, &self.training.tester),
            None => (name, &self.training.trainer),
        };
        let name = name.split_once('[').map_or(name, |(name, _)| name);
        let declared =
            runner.findings().figures.iter().find(|figure| figure.name == name).and_then(|it| it.mode);
        declared.or(name.ends_with("loss").then_some(Mode::Min))
    }

    pub(crate) fn swap_in_averages(&self, swapped: bool) -> Result<()> {
        if !self.optimizer().uses_ema() {
            return Ok(());
        }
        self.optimizer().swap_in_averages(
            &self.model.weights().into_iter().map(|it| it.variable).collect::<Vec<_>>(),
            swapped,
        )
    }
}
