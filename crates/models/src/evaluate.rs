use quadrel_core_tensor::{Result, Tensor};
use quadrel_layers::Tensors;
use quadrel_train::data::{Batch, Dataset};

use crate::batches::Samples;
use crate::feed::{Feed, Options, Source, owned};
use crate::totals::Totals;
use crate::training::Runner;
use crate::{Logs, Model};

/// Evaluating. Several threads may do so at once.
impl Model {
    /// The loss and metrics over all samples.
    pub fn evaluate(&self, x: impl Tensors, y: impl Tensors) -> Result<Logs> {
        self.evaluate_with(x, y).run()
    }

    /// Like [`evaluate`](Self::evaluate), with options: `model.evaluate_with(&x, &y).batch_size(8).run()?`.
    pub fn evaluate_with(&self, x: impl Tensors, y: impl Tensors) -> Evaluate<'_> {
        Evaluate { model: self, source: Source::tensors(x, y), options: Options::default() }
    }

    /// Likewise, on batches of `(x, y)` or `(x, y, sample_weight)`.
    pub fn evaluate_dataset(&self, dataset: &Dataset<impl Batch>) -> Evaluate<'_> {
        Evaluate { model: self, source: Source::dataset(dataset), options: Options::default() }
    }
}

/// The options of [`Model::evaluate_with`]. Nothing happens until [`run`](Self::run).
#[must_use = "call `run` to evaluate"]
pub struct Evaluate<'a> {
    model: &'a Model,
    source: Source,
    options: Options,
}

impl Evaluate<'_> {
    /// The rows of each batch, which are taken in order. By default it is chosen for speed, or is 32 where the
    /// loss depends on it.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.options.batch_size = Some(batch_size);
        self
    }

    /// A weight for each sample or each step: one tensor for all targets, or one for each.
    pub fn sample_weight(mut self, sample_weight: impl Tensors) -> Self {
        self.options.sample_weight = owned(sample_weight);
        self
    }

    /// Stops after this many batches.
    pub fn steps(mut self, steps: usize) -> Self {
        self.options.steps = Some(steps);
        self
    }

    /// Evaluates.
    pub fn run(self) -> Result<Logs> {
        let tester = &self.model.training("evaluate")?.tester;
        let mut feed = Feed::open(self.model, &self.source, &self.options, Some(tester), "steps")?;
        evaluate(tester, &mut feed, |totals, batch| totals.add(tester.run(self.model, batch)?, batch.rows))
    }
}

/// `step` adds the `tester`'s measures of a batch to the totals.
pub(crate) fn evaluate(
    tester: &Runner,
    feed: &mut Feed<'_>,
    step: impl Fn(&mut Totals, &Samples<&Tensor>) -> Result<()>,
) -> Result<Logs> {
    let mut totals = Totals::default();
    feed.for_each(|batch| step(&mut totals, batch))?;
    totals.logs(&tester.findings().figures)
}
