//! Metrics of the whole trade-off between the two kinds of mistake.

use quadrel_core_tensor::{Error, Result, Tensor};

use super::thresholds::{self, Confusion, Thresholds, Verdicts};
use super::{Metric, ratio, score, weighted_mean};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::{Weighting, options};

/// What [`AUC`] is the area under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// Recall against the rate of false positives.
    ROC,
    /// Precision against recall.
    PR,
}

/// The height that [`AUC`] takes between two thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SummationMethod {
    /// The line between them, or for [`Curve::PR`] the curve of Davis and Goadrich (2006).
    Interpolation,
    /// The lower end.
    Minoring,
    /// The higher end.
    Majoring,
}

options! {
    /// The area under a curve that is sampled at thresholds.
    AUC() {
        /// How many thresholds are spread evenly from 0 to 1.
        num_thresholds: usize = 200,
        /// The curve.
        curve: Curve = Curve::ROC,
        /// The height between two thresholds.
        summation_method: SummationMethod = SummationMethod::Interpolation,
        /// Thresholds to use instead of the even ones.
        thresholds: Vec<f32> as impl Into<Vec<f32>> = Vec::new(),
        /// Whether to average an area for each label, instead of pooling the labels.
        multi_label: bool = false,
        /// A weight for each label.
        label_weights: Vec<f32> as impl Into<Vec<f32>> = Vec::new(),
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
    }
}

impl Metric for AUC {
    score!("auc");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        thresholds::validate(&self.thresholds)?;
        self.label_weights.iter().try_for_each(|&weight| in_range("label_weights", weight, NOT_NEGATIVE))?;
        let labels = if y_pred.rank() < 2 { 1 } else { y_pred.dim(-1) };
        if ![0, labels].contains(&self.label_weights.len()) {
            let wanted = format_args!("one for each of {labels} labels");
            return Err(Error::argument("label_weights", wanted, self.label_weights.len()));
        }
        let y_pred = if self.from_logits { y_pred.sigmoid() } else { y_pred.clone() };
        let pooled_weights = if self.multi_label { &[][..] } else { &self.label_weights };
        self.sampled_at()
            .histogram(&Verdicts::new(y_true, &y_pred, weighting, pooled_weights)?, self.multi_label)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        let thresholds = self.sampled_at();
        let areas = thresholds.outcomes(totals).map(|mut points| {
            // The curve runs from where all are positive to where none is.
            if self.thresholds.is_empty() {
                points.remove(1);
            } else {
                let Confusion { true_positives, false_positives, .. } = points[0];
                let (true_negatives, false_negatives) = (false_positives, true_positives);
                points.push(Confusion {
                    true_positives: 0.0,
                    false_positives: 0.0,
                    true_negatives,
                    false_negatives,
                });
            }
            points.windows(2).map(|pair| self.area_between(&pair[0], &pair[1])).sum()
        });
        let weights = self.label_weights.iter().filter(|_| self.multi_label).map(|&weight| weight.into());
        vec![weighted_mean(areas.zip(weights.chain(std::iter::repeat(1.0))))]
    }
}

impl AUC {
    fn sampled_at(&self) -> Thresholds<'_> {
        if self.thresholds.is_empty() {
            Thresholds::Even(self.num_thresholds)
        } else {
            Thresholds::Listed(&self.thresholds)
        }
    }

    fn area_between(&self, low: &Confusion, high: &Confusion) -> f64 {
        let [(right, a), (left, b)] = [low, high].map(|at| match self.curve {
            Curve::ROC => (ratio(at.false_positives, at.false_positives + at.true_negatives), at.recall()),
            Curve::PR => (at.recall(), at.precision()),
        });
        match (self.summation_method, self.curve) {
            (SummationMethod::Minoring, _) => (right - left) * a.min(b),
            (SummationMethod::Majoring, _) => (right - left) * a.max(b),
            (SummationMethod::Interpolation, Curve::ROC) => (right - left) * (a + b) / 2.0,
            // True positives are taken to be linear in the predicted positives, and their ratio is integrated.
            (SummationMethod::Interpolation, Curve::PR) => {
                let [more, fewer] = [low, high].map(|at| at.true_positives + at.false_positives);
                let gained = low.true_positives - high.true_positives;
                let slope = ratio(gained, more - fewer);
                let bend = if fewer > 0.0 {
                    (high.true_positives - slope * fewer) * (more / fewer).ln()
                } else {
                    0.0
                };
                ratio(slope * (gained + bend), high.true_positives + high.false_negatives)
            }
        }
    }
}

macro_rules! operating_points {
    ($($(#[$doc:meta])* $type:ident($least:ident): $name:literal, $maximized:ident while $held:ident;)*) => {$(
        options! {
            $(#[$doc])*
            $type($least: f32) {
                /// How many thresholds are spread evenly from 0 to 1.
                num_thresholds: usize = 200,
                /// The only label along the last axis that counts.
                class_id: Option<usize> as usize = None,
            }
        }

        impl Metric for $type {
            score!($name);

            fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
                in_range(stringify!($least), self.$least, 0.0..=1.0)?;
                let verdicts = Verdicts::new(y_true, y_pred, weighting, &[])?.of_class(self.class_id)?;
                Thresholds::Even(self.num_thresholds).histogram(&verdicts, false)
            }

            fn result(&self, totals: &[f64]) -> Vec<f64> {
                let thresholds = Thresholds::Even(self.num_thresholds);
                let points = thresholds.outcomes(totals).flatten().skip(1);
                let feasible = points.filter(|at| at.$held() as f32 >= self.$least);
                vec![feasible.map(|at| at.$maximized()).fold(0.0, f64::max)]
            }
        }
    )*};
}

operating_points! {
    /// The best precision at any threshold with at least this recall.
    PrecisionAtRecall(recall): "precision_at_recall", precision while recall;
    /// The best recall at any threshold with at least this precision.
    RecallAtPrecision(precision): "recall_at_precision", recall while precision;
    /// The best recall at any threshold with at least this specificity.
    SensitivityAtSpecificity(specificity): "sensitivity_at_specificity", recall while specificity;
    /// The best specificity at any threshold with at least this recall.
    SpecificityAtSensitivity(sensitivity): "specificity_at_sensitivity", specificity while recall;
}
