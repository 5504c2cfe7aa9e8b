//! The two usual steps, as several programs with a sum over the ranks between them.

use std::mem;

use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::{Portion, Replica};
use crate::batches::Samples;
use crate::step::{self, BatchStep};
use crate::totals::Totals;
use crate::training::{Findings, Runner};
use crate::{Model, Training};

/// Tells a runner's programs apart. A whole step is 0.
#[derive(Clone, Copy)]
enum Phase {
    Count = 1,
    Measure,
    Update,
}

impl Phase {
    fn variant(self) -> u64 {
        (self as u64) << 60
    }
}

/// Both steps take this rank's shard and the `findings` of its feed, and add the whole batch's measures to `totals`.
impl Replica<'_> {
    pub fn train(
        self,
        model: &Model,
        training: &Training,
        findings: &Findings,
        batch: &Samples<&Tensor>,
        totals: &mut Totals,
    ) -> Result<()> {
        let mut measures = self.measure(model, &training.trainer, findings, batch, step::gradients)?;
        let gradients: Outputs = measures.drain(1 + findings.figures.len()..).collect();
        let gradients: Vec<_> = gradients.iter().collect();
        training.trainer.replayer.call_variant(Phase::Update.variant(), &gradients, |gradients| {
            let gradients: Vec<_> = gradients.iter().copied().cloned().collect();
            training.optimizer.apply(&model.trainable_weights(), &gradients).map(|()| Outputs::new())
        })?;
        totals.add_on_host(&measures, batch.global_rows)
    }

    pub fn test(
        self,
        model: &Model,
        training: &Training,
        findings: &Findings,
        batch: &Samples<&Tensor>,
        totals: &mut Totals,
    ) -> Result<()> {
        let function = |step: &mut BatchStep<'_>| Ok((step::test(step)?, Vec::new()));
        let measures = self.measure(model, &training.tester, findings, batch, function)?;
        totals.add_on_host(&measures, batch.global_rows)
    }

    /// The sums over the ranks of the measures, and then of what `function` gives beside the loss.
    fn measure(
        self,
        model: &Model,
        runner: &Runner,
        findings: &Findings,
        batch: &Samples<&Tensor>,
        function: impl FnOnce(&mut BatchStep<'_>) -> Result<(Tensor, Vec<Tensor>)>,
    ) -> Result<Outputs> {
        self.expect_batch(batch.global_rows)?;
        let fractions = self.fractions(model, runner, findings, batch)?;
        let fractions = Tensor::from_slice(&fractions, [fractions.len()], model.device())?;
        let arguments: Vec<_> = batch.tensors.iter().copied().chain([&fractions]).collect();

        let variant = Phase::Measure.variant() | batch.layout.variant();
        let own = runner.replayer.call_variant(variant, &arguments, |arguments| {
            let (&fractions, tensors) = arguments.split_last().expect("the fractions come last");
            let mut extra = Vec::new();
            let measures = runner.trace(model, batch, tensors, |step| {
                step.portion = Portion::Fractions(fractions.clone());
                let loss;
                (loss, extra) = function(step)?;
                Ok(loss)
            })?;
            Ok(measures.into_iter().chain(extra).collect())
        })?;

        let mut values = self.contribution(&own, batch)?;
        self.reducer.sum(&mut values)?;
        let mut rest = &values[..];
        let summed = |like: &Tensor| {
            let values = rest.split_off(..like.count()).expect("a sum keeps the length");
            Tensor::from_slice(values, like.shape(), model.device())
        };
        own.iter().map(summed).collect()
    }

    /// See [`Portion::Fractions`].
    fn fractions(
        self,
        model: &Model,
        runner: &Runner,
        findings: &Findings,
        batch: &Samples<&Tensor>,
    ) -> Result<Vec<f32>> {
        if !findings.depends_on_batches {
            return Ok(vec![batch.rows as f32 / batch.global_rows as f32; 1 + findings.targets.len()]);
        }
        // No count depends on an output's values, so little of the forward pass is left in this program.
        let variant = Phase::Count.variant() | batch.layout.variant();
        let counts = runner.replayer.call_variant(variant, &batch.tensors, |tensors| {
            let mut counted = Portion::Whole;
            BatchStep::run(model, tensors, batch.layout, |step| {
                step.portion = Portion::Counting(vec![Tensor::full([], batch.rows as f32, model.device())]);
                step::test(step).inspect(|_| counted = mem::take(&mut step.portion))
            })?;
            let Portion::Counting(counts) = counted else { unreachable!("a step keeps its kind of portion") };
            Ok(counts.into())
        })?;
        let own = self.contribution(&counts, batch)?;
        let mut totals = own.clone();
        self.reducer.sum(&mut totals)?;
        Ok(own
            .into_iter()
            .zip(totals)
            .map(|(own, total)| if total == 0.0 { 0.0 } else { own / total })
            .collect())
    }

    /// What this rank adds to the sum of these tensors, as one message.
    fn contribution(self, tensors: &[Tensor], batch: &Samples<&Tensor>) -> Result<Vec<f32>> {
        let len = tensors.iter().map(Tensor::count).sum();
        if self.shard().is_idle(batch.global_rows) {
            return Ok(vec![0.0; len]);
        }
        let mut values = Vec::with_capacity(len);
        tensors.iter().try_for_each(|tensor| tensor.read(|part| values.extend_from_slice(part)))?;
        Ok(values)
    }
}
