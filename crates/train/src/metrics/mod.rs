//! What training reports. Every [`Loss`], and so every closure that is one, is a metric too.
//!
//! As in Keras, losses and accuracies leave masked steps out, and the other metrics go by the sample
//! weights alone.

mod accuracy;
mod auc;
mod confusion;
mod f_score;
mod iou;
mod regression;
mod thresholds;

use std::any::Any;
use std::sync::Arc;

use quadrel_core_tensor::{DType, Result, Tensor, checked};

pub use self::accuracy::{
    Accuracy, BinaryAccuracy, CategoricalAccuracy, ExactAccuracy, SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy, TopKCategoricalAccuracy,
};
pub use self::auc::{
    AUC, Curve, PrecisionAtRecall, RecallAtPrecision, SensitivityAtSpecificity, SpecificityAtSensitivity,
    SummationMethod,
};
pub use self::confusion::{FalseNegatives, FalsePositives, Precision, Recall, TrueNegatives, TruePositives};
pub use self::f_score::{Averaging, F1Score, FBetaScore};
pub use self::iou::{BinaryIoU, IoU, MeanIoU};
pub use self::regression::{ConcordanceCorrelation, PearsonCorrelation, R2Score, RootMeanSquaredError};
use crate::Weighting;
use crate::losses::Loss;
use crate::weighting::product;

/// A figure computed over a whole data set from statistics that add up across batches.
pub trait Metric: Any + Send + Sync {
    /// Its name in logs.
    fn name(&self) -> &str;

    /// Floats for one batch, as many for every batch.
    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor>;

    /// The figure, or one for each class or threshold, from the sum of those statistics.
    fn result(&self, totals: &[f64]) -> Vec<f64>;

    /// Whether it should rise or fall, if that is known.
    fn mode(&self) -> Option<Mode> {
        None
    }

    /// [`result`](Self::result), for statistics that a loop of your own has added up on the device.
    fn read_result(&self, totals: &Tensor) -> Result<Vec<f64>> {
        totals.read(|totals: &[f32]| self.result(&totals.iter().copied().map(f64::from).collect::<Vec<_>>()))
    }

    /// The result for one batch.
    fn measure(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Vec<f64>> {
        self.read_result(&checked(|| self.statistics(y_true, y_pred, weighting))?)
    }

    /// The same metric under another name.
    fn named(self, name: &str) -> Named
    where
        Self: Sized,
    {
        Named { metric: Arc::new(self), name: name.into() }
    }
}

/// Which values of a figure are the good ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Low ones.
    Min,
    /// High ones.
    Max,
}

/// What [`Metric::named`] gives.
#[derive(Clone)]
pub struct Named {
    /// What it computes.
    pub metric: Arc<dyn Metric>,
    /// Its name in logs.
    pub name: String,
}

impl Metric for Named {
    fn name(&self) -> &str {
        &self.name
    }

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        self.metric.statistics(y_true, y_pred, weighting)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        self.metric.result(totals)
    }

    fn mode(&self) -> Option<Mode> {
        self.metric.mode()
    }
}

/// The weighted mean of each sample's loss, whatever the loss's own reduction.
impl<L: Loss> Metric for L {
    fn name(&self) -> &str {
        self.metric_name()
    }

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        let losses = self.per_sample(y_true, y_pred)?;
        let counted = self.counted(y_true, &losses);
        mean_statistics(if self.negates_a_score() { -losses } else { losses }, weighting, counted.as_ref())
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        mean(totals)
    }

    fn mode(&self) -> Option<Mode> {
        // A closure may as well compute a score.
        let is_known = self.metric_name() != crate::losses::UNNAMED;
        is_known.then(|| if self.negates_a_score() { Mode::Max } else { Mode::Min })
    }
}

/// The methods of a [`Metric`] that should rise.
macro_rules! score {
    ($name:literal) => {
        fn name(&self) -> &str {
            $name
        }

        fn mode(&self) -> Option<$crate::metrics::Mode> {
            Some($crate::metrics::Mode::Max)
        }
    };
}

/// Implements a score that is the mean of what its `per_sample` method gives.
macro_rules! mean_score {
    ($($type:ident: $name:literal),*) => {$(
        impl $crate::metrics::Metric for $type {
            $crate::metrics::score!($name);

            fn statistics(
                &self,
                y_true: &Tensor,
                y_pred: &Tensor,
                weighting: $crate::Weighting<'_>,
            ) -> Result<Tensor> {
                $crate::metrics::mean_statistics(self.per_sample(y_true, y_pred)?, weighting, None)
            }

            fn result(&self, totals: &[f64]) -> Vec<f64> {
                $crate::metrics::mean(totals)
            }
        }
    )*};
}
use {mean_score, score};

/// The weighted sum of `values` and the sum of the weights. A sample weighs the same however many steps it has.
fn mean_statistics(values: Tensor, weighting: Weighting<'_>, counted: Option<&Tensor>) -> Result<Tensor> {
    let values = weighting.spread(values.cast(DType::F32));
    let shape = values.shape();
    let sums = match product(weighting.weights_for(shape)?, weighting.mask_for(shape, counted)?) {
        Some(weights) => [(&values * &weights).sum(..), weights.broadcast_to(shape).sum(..)],
        None => [values.sum(..), Tensor::full([], values.count() as f32, values.device())],
    };
    Ok(Tensor::stack(sums, 0)? / shape.iter().skip(1).product::<usize>().max(1) as f32)
}

fn mean(totals: &[f64]) -> Vec<f64> {
    vec![ratio(totals[0], totals[1])]
}

/// 0 where there is nothing to divide by.
fn ratio(numerator: f64, denominator: f64) -> f64 {
    if denominator == 0.0 { 0.0 } else { numerator / denominator }
}

/// The mean of the first of each pair, weighted by the second.
fn weighted_mean(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, total) =
        pairs.fold((0.0, 0.0), |(sum, total), (value, weight)| (sum + value * weight, total + weight));
    ratio(sum, total)
}

/// Each term's weighted sum over all axes but the last, as `[features, terms]`.
fn feature_sums<const N: usize>(terms: [Tensor; N], weighting: Weighting<'_>) -> Result<Tensor> {
    let sum = |term: Tensor| {
        let features = if term.rank() > 1 { term.dim(-1) } else { 1 };
        Ok(weighting.weigh(term)?.reshape([-1, features as isize]).sum(0))
    };
    Tensor::stack(terms.map(sum).into_iter().collect::<Result<Vec<_>>>()?, 1)
}
