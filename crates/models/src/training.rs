//! What `compile` gives a model, and the two steps that use it.

use std::sync::Arc;

use quadrel_core_tensor::{Device, Error, Outputs, Replayer, Result, Tape, Tensor, infer_specs};
use quadrel_layers::{Cloner, Layer};
use quadrel_train::losses::Loss;
use quadrel_train::metrics::Metric;
use quadrel_train::optimizers::Optimizer;

use crate::Logs;
use crate::batches::Samples;

/// A model's optimizer, loss and metrics. [`compile`](crate::Model::compile) returns it, to add metrics to.
pub struct Training {
    pub(crate) optimizer: Optimizer,
    loss: Arc<dyn Loss>,
    metrics: Vec<Arc<dyn Metric>>,
    pub(crate) trainer: Replayer,
    pub(crate) tester: Replayer,
}

impl Training {
    /// Reports this metric too.
    pub fn metric(&mut self, metric: impl Metric) -> &mut Self {
        self.metrics.push(Arc::new(metric));
        self.trainer.clear();
        self.tester.clear();
        self
    }

    pub(crate) fn new(optimizer: Optimizer, loss: Arc<dyn Loss>) -> Self {
        Self {
            optimizer,
            loss,
            metrics: Vec::new(),
            trainer: Replayer::default(),
            tester: Replayer::default(),
        }
    }

    /// The same state, for the weights that `cloner` has copied.
    pub(crate) fn fork(&self, cloner: &mut Cloner) -> Self {
        let weights: Vec<_> = cloner.variable_ids().collect();
        let optimizer = self.optimizer.fork(weights, |variable| cloner.variable(variable));
        Self { metrics: self.metrics.clone(), ..Self::new(optimizer, Arc::clone(&self.loss)) }
    }

    /// Forward, backward, update and metrics, as one program. `batch` starts with this many `inputs`.
    #[inline]
    pub(crate) fn train_step(&self, model: &Layer, batch: &[&Tensor], inputs: usize) -> Result<Outputs> {
        self.trainer.call(batch, |batch| {
            let tape = Tape::start();
            let measures = self.measure(model, batch, inputs, true)?;
            let weights = model.trainable_variables();
            self.optimizer.apply(&weights, &tape.gradients(&measures[0], &weights)?)?;
            Ok(measures)
        })
    }

    pub(crate) fn test_step(&self, model: &Layer, batch: &[&Tensor], inputs: usize) -> Result<Outputs> {
        self.tester.call(batch, |batch| {
            // It lets the loss find the logits, as it does in training.
            let _tape = Tape::start();
            self.measure(model, batch, inputs, false)
        })
    }

    /// The loss, summed over the outputs, and then the statistics of each metric for each output.
    fn measure(&self, model: &Layer, batch: &[&Tensor], inputs: usize, training: bool) -> Result<Outputs> {
        let (x, y) = batch.split_at(inputs);
        let outputs = model.call(x, training)?;
        if outputs.len() != y.len() {
            return Err(Error::argument(
                "y",
                format_args!("one tensor for each of {} outputs", outputs.len()),
                y.len(),
            ));
        }
        let mut measures = Outputs::from(self.loss.compute(y[0], &outputs[0])?);
        for (y, output) in y.iter().zip(&outputs).skip(1) {
            measures[0] += self.loss.compute(y, output)?;
        }
        for (y, output) in y.iter().zip(&outputs) {
            for metric in &self.metrics {
                measures.push(metric.statistics(y, output)?);
            }
        }
        Ok(measures)
    }

    /// Checks the shapes and all the targets of a data set, so that no mistake turns up in mid-epoch.
    pub(crate) fn check(&self, model: &Layer, samples: &Samples<'_>, device: &Device) -> Result<()> {
        let specs: Vec<_> = samples.tensors.iter().map(|tensor| tensor.spec().clone()).collect();
        infer_specs(&specs, device, |batch| self.measure(model, batch, samples.inputs, false))?;
        let outputs = model.build(&specs[..samples.inputs], device)?;
        let mut targets = samples.targets().iter().zip(outputs);
        targets.try_for_each(|(y, output)| self.loss.check_targets(y, output.shape.last().copied()))
    }

    /// What can be checked of one batch's targets without tracing the model.
    #[inline]
    pub(crate) fn check_targets(&self, samples: &Samples<'_>) -> Result<()> {
        samples.targets().iter().try_for_each(|y| self.loss.check_targets(y, None))
    }

    /// The logs of one step.
    #[inline]
    pub(crate) fn logs(&self, measures: &[Tensor]) -> Result<Logs> {
        let statistics = measures[1..].iter().map(widened).collect::<Result<Vec<_>>>()?;
        Ok(self.named(measures[0].to_scalar()?, &statistics))
    }

    fn named(&self, loss: f32, statistics: &[Vec<f64>]) -> Logs {
        let figure = |(index, totals): (usize, &Vec<f64>)| {
            let (output, metric) = (index / self.metrics.len(), &self.metrics[index % self.metrics.len()]);
            let several = statistics.len() > self.metrics.len();
            let name =
                if several { format!("output_{output}_{}", metric.name()) } else { metric.name().into() };
            (name, metric.result(totals) as f32)
        };
        Logs { loss, others: statistics.iter().enumerate().map(figure).collect() }
    }
}

fn widened(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.read(|values: &[f32]| values.iter().copied().map(f64::from).collect())
}

/// Adds up the measures of many steps: on the device for a while, so that no step waits for a readback, and
/// then in `f64`, so that a long epoch loses no precision.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    /// The sum over `steps` steps of `rows_each` rows.
    pending: Outputs,
    steps: usize,
    rows_each: usize,
    rows: usize,
    /// The loss times its rows, then the metrics' statistics.
    settled: Vec<Vec<f64>>,
}

impl Totals {
    const MAX_PENDING_STEPS: usize = 256;

    pub fn add(&mut self, measures: Outputs, rows: usize) -> Result<()> {
        if rows != self.rows_each || self.steps == Self::MAX_PENDING_STEPS {
            self.settle()?;
            self.pending = measures;
        } else {
            self.pending.iter_mut().zip(measures).for_each(|(sum, measure)| *sum += measure);
        }
        (self.steps, self.rows_each) = (self.steps + 1, rows);
        Ok(())
    }

    /// It works on a copy, so that the final figures do not depend on when a progress bar looked.
    pub fn logs(&self, training: &Training) -> Result<Logs> {
        let mut totals = self.clone();
        totals.settle()?;
        Ok(training.named((totals.settled[0][0] / totals.rows as f64) as f32, &totals.settled[1..]))
    }

    fn settle(&mut self) -> Result<()> {
        self.settled.resize(self.settled.len().max(self.pending.len()), Vec::new());
        for (index, (pending, settled)) in self.pending.drain(..).zip(&mut self.settled).enumerate() {
            let weight = if index == 0 { self.rows_each as f64 } else { 1.0 };
            settled.resize(pending.count(), 0.0);
            settled.iter_mut().zip(widened(&pending)?).for_each(|(total, value)| *total += value * weight);
        }
        self.rows += std::mem::take(&mut self.steps) * self.rows_each;
        Ok(())
    }
}
