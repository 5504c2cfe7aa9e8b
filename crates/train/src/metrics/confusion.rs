//! Metrics of yes-or-no decisions, with one figure for each threshold.

use quadrel_core_tensor::{Result, Tensor};

use super::thresholds::{self, Confusion, Thresholds, Verdicts};
use super::{Metric, Mode};
use crate::options::in_range;
use crate::{Weighting, options};

macro_rules! confusion_metrics {
    ($($(#[$doc:meta])* $type:ident: $name:literal, $mode:ident, $figure:expr;)*) => {$(
        options! {
            $(#[$doc])*
            $type() {
                /// What a prediction must exceed to be positive. Without any that is 0.5, or nothing with `top_k`.
                thresholds: Vec<f32> as impl Into<Vec<f32>> = Vec::new(),
                /// Only this many of each sample's highest predictions can be positive.
                top_k: Option<usize> as usize = None,
                /// The only label along the last axis that counts.
                class_id: Option<usize> as usize = None,
            }
        }

        impl Metric for $type {
            fn name(&self) -> &str {
                $name
            }

            fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
                thresholds::validate(&self.thresholds)?;
                let verdicts = best_of(Verdicts::new(y_true, y_pred, weighting, &[])?, self.top_k)?;
                Thresholds::Listed(or_default(&self.thresholds, self.top_k))
                    .histogram(&verdicts.of_class(self.class_id)?, false)
            }

            fn result(&self, totals: &[f64]) -> Vec<f64> {
                at_each(or_default(&self.thresholds, self.top_k), totals, $figure)
            }

            fn mode(&self) -> Option<Mode> {
                Some(Mode::$mode)
            }
        }
    )*};
}

confusion_metrics! {
    /// The share of positive predictions that are right.
    Precision: "precision", Max, Confusion::precision;
    /// The share of positive targets that are found.
    Recall: "recall", Max, Confusion::recall;
    /// How many positive targets are found.
    TruePositives: "true_positives", Max, |it| it.true_positives;
    /// How many negative targets are taken for positive.
    FalsePositives: "false_positives", Min, |it| it.false_positives;
    /// How many negative targets are taken for negative.
    TrueNegatives: "true_negatives", Max, |it| it.true_negatives;
    /// How many positive targets are missed.
    FalseNegatives: "false_negatives", Min, |it| it.false_negatives;
}

fn or_default(thresholds: &[f32], top_k: Option<usize>) -> &[f32] {
    match (thresholds, top_k) {
        ([], None) => &[0.5],
        ([], Some(_)) => &[f32::MIN],
        _ => thresholds,
    }
}

fn best_of(mut verdicts: Verdicts, top_k: Option<usize>) -> Result<Verdicts> {
    if let Some(k) = top_k {
        let (y_pred, labels) = (&verdicts.y_pred, verdicts.y_pred.dim(-1));
        in_range("top_k", k, 1..=labels)?;
        verdicts.y_pred = y_pred.top_k(k).1.one_hot(labels).any(-2).select(y_pred, f32::MIN);
    }
    Ok(verdicts)
}

fn at_each(thresholds: &[f32], totals: &[f64], figure: fn(&Confusion) -> f64) -> Vec<f64> {
    let outcomes: Vec<_> = Thresholds::Listed(thresholds).outcomes(totals).flatten().collect();
    let rank = |threshold: &f32| thresholds.iter().filter(|&other| other < threshold).count();
    thresholds.iter().map(|threshold| figure(&outcomes[rank(threshold) + 1])).collect()
}
