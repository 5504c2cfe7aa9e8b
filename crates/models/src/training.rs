//! What `compile` gives a model, and how its two steps are run.

use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_core_tensor::{Outputs, Replayer, Result, Tensor, infer_specs};
use quadrel_layers::{Cloner, Tensors};
use quadrel_train::metrics::Metric;
use quadrel_train::optimizers::Optimizer;
use quadrel_train::{Objectives, Targets};

use crate::batches::{Layout, Samples};
use crate::step::{self, BatchStep};
use crate::totals::{Figure, logs_of};
use crate::{Logs, Model};

type StepFunction = dyn Fn(&mut BatchStep<'_>) -> Result<Tensor> + Send + Sync;

/// A model's optimizer, losses and metrics. [`compile`](crate::Model::compile) returns it, to add to.
pub struct Training {
    pub(crate) optimizer: Optimizer,
    pub(crate) objectives: Objectives,
    pub(crate) trainer: Runner,
    pub(crate) tester: Runner,
}

/// A step and its compiled forms.
pub(crate) struct Runner {
    function: Arc<StepFunction>,
    /// False for a step of the user's, which may read the batch in any way.
    is_usual: bool,
    pub replayer: Replayer,
    /// What the last trace was given, and found.
    known: Mutex<(Layout, Arc<Findings>)>,
}

/// What only tracing a step tells.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub figures: Vec<Figure>,
    /// What each target may hold.
    pub targets: Vec<Targets>,
    /// Whether the loss of a data set changes with how it is cut into batches.
    pub depends_on_batches: bool,
}

impl Training {
    /// Reports this metric too, for every output.
    pub fn metric(&mut self, metric: impl Metric) -> &mut Self {
        self.objectives.common.metrics.push(Arc::new(metric));
        self.changed()
    }

    /// Like [`metric`](Self::metric), weighted by the sample or class weights.
    pub fn weighted_metric(&mut self, metric: impl Metric) -> &mut Self {
        self.objectives.common.weighted_metrics.push(Arc::new(metric));
        self.changed()
    }

    /// Replaces what `fit` and `train_on_batch` do with a batch. `step` updates the weights and returns the
    /// loss, and is traced like any function. Clones of the model share whatever it captures.
    pub fn train_step(
        &mut self,
        step: impl Fn(&mut BatchStep<'_>) -> Result<Tensor> + Send + Sync + 'static,
    ) -> &mut Self {
        (self.trainer.function, self.trainer.is_usual) = (Arc::new(step), false);
        self.changed()
    }

    /// Likewise for `evaluate`, `test_on_batch` and validation.
    pub fn test_step(
        &mut self,
        step: impl Fn(&mut BatchStep<'_>) -> Result<Tensor> + Send + Sync + 'static,
    ) -> &mut Self {
        (self.tester.function, self.tester.is_usual) = (Arc::new(step), false);
        self.changed()
    }

    /// The losses and metrics.
    pub fn objectives(&self) -> &Objectives {
        &self.objectives
    }

    /// Whether [`train_step`](Self::train_step) or [`test_step`](Self::test_step) has replaced a step.
    pub fn has_own_steps(&self) -> bool {
        !(self.trainer.is_usual && self.tester.is_usual)
    }

    pub(crate) fn new(optimizer: Optimizer, objectives: Objectives) -> Self {
        let (trainer, tester) =
            (Runner::new(Arc::new(step::train), true), Runner::new(Arc::new(step::test), true));
        Self { optimizer, objectives, trainer, tester }
    }

    /// The same state, for the weights that `cloner` has copied.
    pub(crate) fn fork(&self, cloner: &mut Cloner) -> Self {
        let weights: Vec<_> = cloner.variable_ids().collect();
        let optimizer = self.optimizer.fork(&weights, |variable| cloner.variable(variable));
        let [trainer, tester] =
            [&self.trainer, &self.tester].map(|it| Runner::new(Arc::clone(&it.function), it.is_usual));
        Self { optimizer, objectives: self.objectives.clone(), trainer, tester }
    }

    fn changed(&mut self) -> &mut Self {
        for runner in [&mut self.trainer, &mut self.tester] {
            runner.replayer.clear();
            runner.known = Mutex::default();
        }
        self
    }
}

impl Runner {
    fn new(function: Arc<StepFunction>, is_usual: bool) -> Self {
        Self { function, is_usual, replayer: Replayer::default(), known: Mutex::default() }
    }

    /// One step, as one program. It gives the loss and then the measures of its [`figures`](Findings::figures).
    #[inline]
    pub fn run(&self, model: &Model, samples: &Samples<&Tensor>) -> Result<Outputs> {
        self.replayer.call_variant(samples.layout.variant(), &samples.tensors, |batch| {
            self.trace(model, samples, batch, &*self.function)
        })
    }

    /// Runs `function` on `batch`, which stands for `samples` in a trace, and keeps what that finds.
    pub fn trace(
        &self,
        model: &Model,
        samples: &Samples<&Tensor>,
        batch: &[&Tensor],
        function: impl FnOnce(&mut BatchStep<'_>) -> Result<Tensor>,
    ) -> Result<Outputs> {
        let (measures, findings) = BatchStep::run(model, batch, samples.layout, function)?;
        self.check_targets(samples, findings.targets.iter().copied())?;
        *self.known.lock() = (samples.layout, Arc::new(findings));
        Ok(measures)
    }

    #[inline]
    pub fn findings(&self) -> Arc<Findings> {
        Arc::clone(&self.known.lock().1)
    }

    /// Checks the shapes of batches of these sizes, and all the targets, so that no mistake turns up in mid-epoch.
    pub fn check(
        &self,
        model: &Model,
        samples: &Samples<&Tensor>,
        batch_sizes: &[usize],
    ) -> Result<Findings> {
        let mut findings = Findings::default();
        if !self.is_usual {
            return Ok(findings);
        }
        let mut trace = |rows: usize| {
            infer_specs(&samples.specs(rows), model.device(), |batch| {
                BatchStep::run(model, batch, samples.layout, step::test).map(|(measures, found)| {
                    findings = found;
                    measures
                })
            })
        };
        for (index, &rows) in batch_sizes.iter().enumerate().filter(|&(_, &rows)| rows > 0) {
            match trace(rows) {
                // The same mistake, told with the shapes that the caller knows.
                Err(error) if index == 0 => return trace(samples.rows).and(Err(error)),
                traced => traced?,
            };
        }
        self.check_targets(samples, findings.targets.iter().copied()).map(|()| findings)
    }

    #[inline]
    fn check_targets(
        &self,
        samples: &Samples<&Tensor>,
        targets: impl Iterator<Item = Targets>,
    ) -> Result<()> {
        samples
            .targets()
            .iter()
            .zip(targets.filter(|_| self.is_usual))
            .try_for_each(|(y, targets)| targets.check(y))
    }

    #[inline]
    fn on_batch(&self, model: &Model, parts: [&[&Tensor]; 3]) -> Result<Logs> {
        let samples = Samples::new(parts, model.device())?;
        // The model may have gained classes since the last trace.
        let (layout, findings) = self.known.lock().clone();
        let known = findings.targets.iter().filter(|_| layout == samples.layout);
        let checked = self.check_targets(&samples, known.map(|it| it.without_count()));
        match checked.and_then(|()| self.run(model, &samples)) {
            Ok(measures) if measures.len() == 1 => logs_of(&measures, &[]),
            Ok(measures) => logs_of(&measures, &self.findings().figures),
            // The full check knows that a stray index was a label, and in which row.
            Err(error) => self.check(model, &samples, &[samples.rows]).and(Err(error)),
        }
    }
}

/// Single steps. Each returns that batch's own loss and metrics.
impl Model {
    /// Takes one optimizer step, and returns the batch's loss and metrics from before it. After an error the
    /// weights are as they were.
    pub fn train_on_batch(&mut self, x: impl Tensors, y: impl Tensors) -> Result<Logs> {
        self.training("train_on_batch")?.trainer.on_batch(self, [&x.list(), &y.list(), &[]])
    }

    /// Like [`train_on_batch`](Self::train_on_batch), with sample weights.
    pub fn train_on_weighted_batch(
        &mut self,
        x: impl Tensors,
        y: impl Tensors,
        sample_weight: impl Tensors,
    ) -> Result<Logs> {
        self.training("train_on_batch")?.trainer.on_batch(self, [&x.list(), &y.list(), &sample_weight.list()])
    }

    /// The loss and metrics of one batch.
    pub fn test_on_batch(&self, x: impl Tensors, y: impl Tensors) -> Result<Logs> {
        self.training("test_on_batch")?.tester.on_batch(self, [&x.list(), &y.list(), &[]])
    }

    /// Like [`test_on_batch`](Self::test_on_batch), with sample weights.
    pub fn test_on_weighted_batch(
        &self,
        x: impl Tensors,
        y: impl Tensors,
        sample_weight: impl Tensors,
    ) -> Result<Logs> {
        self.training("test_on_batch")?.tester.on_batch(self, [&x.list(), &y.list(), &sample_weight.list()])
    }
}
