//! From the tensors that steps give to logs.

use std::mem;
use std::sync::Arc;

use quadrel_core_tensor::{Error, Outputs, Result, Tensor};
use quadrel_train::metrics::{Metric, Mode};

use crate::{Logs, Snapshot};

/// What one of a step's measures after the loss stands for.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    /// With one, the measure is a vector of its statistics. Without, it is a scalar to average over the rows.
    pub metric: Option<Arc<dyn Metric>>,
    pub mode: Option<Mode>,
}

/// The logs of one step.
#[inline]
pub fn logs_of(measures: &[Tensor], figures: &[Figure]) -> Result<Logs> {
    let others = measures[1..].iter().map(widened).collect::<Result<Vec<_>>>()?;
    Ok(named(measures[0].to_scalar()?, &others, 1, figures))
}

fn named(loss: f32, totals: &[Vec<f64>], rows: usize, figures: &[Figure]) -> Logs {
    let mut others = Vec::new();
    for (Figure { name, metric, .. }, totals) in figures.iter().zip(totals) {
        let values =
            metric.as_ref().map_or_else(|| vec![totals[0] / rows as f64], |metric| metric.result(totals));
        others.push((name.clone(), (values.iter().sum::<f64>() / values.len() as f64) as f32));
        if values.len() > 1 {
            others.extend(
                values.iter().enumerate().map(|(index, &value)| (format!("{name}[{index}]"), value as f32)),
            );
        }
    }
    Logs { loss, others }
}

fn widened(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.read(|values: &[f32]| values.iter().copied().map(f64::from).collect())
}

/// Adds up the measures of many steps in `f64`, so that a long epoch loses no precision. On a GPU they are first added
/// there for a while, so that no step waits for a readback.
#[derive(Clone, Default)]
pub struct Totals {
    /// The sum over `steps` steps of `rows_each` rows.
    pending: Outputs,
    steps: usize,
    rows_each: usize,
    rows: usize,
    /// Scalars are multiplied by their rows.
    settled: Vec<Vec<f64>>,
}

impl Totals {
    const MAX_PENDING_STEPS: usize = 256;

    #[inline]
    pub fn add(&mut self, measures: Outputs, rows: usize) -> Result<()> {
        if measures[0].device().is_host() {
            return self.absorb(&measures, 1, rows);
        }
        if self.steps > 0 && !self.pending.iter().map(Tensor::spec).eq(measures.iter().map(Tensor::spec)) {
            return Err(unlike_batches());
        }
        if rows != self.rows_each || self.steps == Self::MAX_PENDING_STEPS {
            self.settle()?;
            self.pending = measures;
        } else {
            self.pending.iter_mut().zip(measures).for_each(|(sum, measure)| *sum += measure);
        }
        (self.steps, self.rows_each) = (self.steps + 1, rows);
        Ok(())
    }

    /// For measures that came from the host. Their totals then have the same bits whatever the device.
    pub fn add_on_host(&mut self, measures: &[Tensor], rows: usize) -> Result<()> {
        self.absorb(measures, 1, rows)
    }

    /// It works on a copy, so that the final figures do not depend on when a progress bar looked.
    pub fn logs(&self, figures: &[Figure]) -> Result<Logs> {
        let mut totals = self.clone();
        totals.settle()?;
        let [loss, others @ ..] = &totals.settled[..] else {
            return Err(Error::op("logs", "no step has been taken yet"));
        };
        Ok(named((loss[0] / totals.rows as f64) as f32, others, totals.rows, figures))
    }

    pub fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let mut pending = self.pending.to_vec();
        snapshot.keep("pending totals", &mut pending)?;
        self.pending = pending.into();
        snapshot.keep("settled totals", &mut self.settled)?;
        [&mut self.steps, &mut self.rows_each, &mut self.rows]
            .into_iter()
            .try_for_each(|it| snapshot.keep("totalled", it))
    }

    fn settle(&mut self) -> Result<()> {
        let (pending, steps) = (mem::take(&mut self.pending), mem::take(&mut self.steps));
        if steps > 0 { self.absorb(&pending, steps, self.rows_each) } else { Ok(()) }
    }

    /// Adds the sums over some steps of equal rows to the settled figures.
    #[inline]
    fn absorb(&mut self, sums: &[Tensor], steps: usize, rows_each: usize) -> Result<()> {
        if self.settled.is_empty() {
            self.settled = sums.iter().map(|sum| vec![0.0; sum.count()]).collect();
        }
        if !self.settled.iter().map(Vec::len).eq(sums.iter().map(Tensor::count)) {
            return Err(unlike_batches());
        }
        for (sum, totals) in sums.iter().zip(&mut self.settled) {
            let weight = if sum.rank() == 0 { rows_each as f64 } else { 1.0 };
            sum.read(|values: &[f32]| {
                totals.iter_mut().zip(values).for_each(|(total, &value)| *total += f64::from(value) * weight);
            })?;
        }
        self.rows += steps * rows_each;
        Ok(())
    }
}

fn unlike_batches() -> Error {
    Error::op("metrics", "every batch must give the same figures, with as many statistics")
}
