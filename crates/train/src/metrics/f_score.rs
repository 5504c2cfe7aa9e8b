//! Harmonic means of precision and recall.

use quadrel_core_tensor::{DType, Error, Result, Tensor};

use super::{Metric, feature_sums, ratio, score, weighted_mean};
use crate::options::{POSITIVE, in_range};
use crate::{Weighting, options, targets};

/// How the scores of several classes or outputs become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Averaging {
    /// They stay apart.
    None,
    /// Their counts are pooled.
    Micro,
    /// Their plain mean.
    Macro,
    /// Their mean, weighted by how often each class occurs, or by each output's variance.
    Weighted,
}

impl Averaging {
    /// `score` maps the sums of one class to its score and its weight.
    pub(super) fn apply<const N: usize>(
        self,
        totals: &[f64],
        score: impl Fn(&[f64; N]) -> (f64, f64),
    ) -> Vec<f64> {
        let classes = totals.as_chunks().0;
        let scores = classes.iter().map(&score);
        match self {
            Self::None => scores.map(|(score, _)| score).collect(),
            Self::Micro => vec![score(&std::array::from_fn(|sum| classes.iter().map(|it| it[sum]).sum())).0],
            Self::Macro => vec![weighted_mean(scores.map(|(score, _)| (score, 1.0)))],
            Self::Weighted => vec![weighted_mean(scores)],
        }
    }
}

options! {
    /// The F-score of each class along the last axis. The targets are one-hot or multi-hot, or class indices.
    FBetaScore() {
        /// How the classes' scores become one.
        average: Averaging = Averaging::None,
        /// How many times as much recall matters as precision.
        beta: f32 = 1.0,
        /// What a prediction must exceed to be positive. Without it, each sample's highest one is.
        threshold: Option<f32> as f32 = None,
    }
}

impl Metric for FBetaScore {
    score!("fbeta_score");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        in_range("beta", self.beta, POSITIVE)?;
        let classes = if y_pred.rank() > 1 { y_pred.dim(-1) } else { 1 };
        let positive = match self.threshold {
            Some(threshold) => {
                in_range("threshold", threshold, 0.0..=1.0).map(|()| y_pred.greater(threshold))?
            }
            None if classes > 1 => {
                y_pred.greater_equal(y_pred.max_keep_dims(-1)) & y_pred.abs().greater(1e-9)
            }
            None => {
                return Err(Error::argument(
                    "threshold",
                    "one such as 0.5, since a single unit is always the highest",
                    "none",
                ));
            }
        };
        let y_true = match targets::sparse(y_true, y_pred) {
            Ok(labels) if classes > 1 => labels.one_hot(classes),
            _ => targets::dense(y_true, y_pred)?,
        };
        let positive = positive.cast(DType::F32);
        feature_sums([&positive * &y_true, positive, y_true], weighting)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        let square = f64::from(self.beta).powi(2);
        self.average.apply(totals, |&[found, predicted, actual]| {
            (ratio((1.0 + square) * found, square * actual + predicted), actual)
        })
    }
}

options! {
    /// [`FBetaScore`] with precision and recall mattering alike.
    F1Score() {
        /// How the classes' scores become one.
        average: Averaging = Averaging::None,
        /// What a prediction must exceed to be positive. Without it, each sample's highest one is.
        threshold: Option<f32> as f32 = None,
    }
}

impl F1Score {
    fn general(&self) -> FBetaScore {
        FBetaScore { average: self.average, beta: 1.0, threshold: self.threshold }
    }
}

impl Metric for F1Score {
    score!("f1_score");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        self.general().statistics(y_true, y_pred, weighting)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        self.general().result(totals)
    }
}
