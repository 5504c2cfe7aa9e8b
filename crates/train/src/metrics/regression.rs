//! Metrics for numbers that are not simply the mean of a loss.

use quadrel_core_tensor::{Error, Result, Tensor};

use super::{Averaging, Metric, Mode, feature_sums, mean, mean_score, mean_statistics, ratio, score};
use crate::{EPSILON, Weighting, options, targets};

options! {
    /// The root of the mean squared difference.
    RootMeanSquaredError() {}
}

impl Metric for RootMeanSquaredError {
    fn name(&self) -> &str {
        "root_mean_squared_error"
    }

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        let squares = (y_pred - targets::dense(y_true, y_pred)?).square();
        mean_statistics(squares, Weighting { mask: None, ..weighting }, None)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        mean(totals).into_iter().map(f64::sqrt).collect()
    }

    fn mode(&self) -> Option<Mode> {
        Some(Mode::Min)
    }
}

options! {
    /// The share of the targets' variance that the predictions explain, for each output along the last axis.
    R2Score() {
        /// How the outputs' scores become one. Keras calls `Macro` uniform, and `Weighted` variance-weighted.
        class_aggregation: Averaging = Averaging::Macro,
        /// The number of inputs to adjust the score for, if there are more samples than that.
        num_regressors: usize = 0,
    }
}

impl Metric for R2Score {
    score!("r2_score");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        if self.class_aggregation == Averaging::Micro {
            return Err(Error::argument("class_aggregation", "`None`, `Macro` or `Weighted`", "`Micro`"));
        }
        let y = targets::dense(y_true, y_pred)?;
        let weighs = weighting.weigh(y.ones_like())?.not_equal(0.0);
        let samples = feature_sums([weighs.select(1.0, 0.0)], Weighting::default())?;
        Tensor::concat(
            [samples, feature_sums([y.ones_like(), y.square(), (y_pred - &y).square(), y], weighting)?],
            1,
        )
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        self.class_aggregation.apply(totals, |&[samples, weight, squares, errors, sum]| {
            let variance = squares - sum * ratio(sum, weight);
            let unexplained = if variance == 0.0 { f64::from(errors != 0.0) } else { errors / variance };
            let freedom = samples - 1.0 - self.num_regressors as f64;
            (1.0 - unexplained * if freedom > 0.0 { (samples - 1.0) / freedom } else { 1.0 }, variance)
        })
    }
}

options! {
    /// The mean over samples of the correlation between target and prediction.
    PearsonCorrelation() {
        /// The axis along which they are correlated.
        axis: isize = -1,
    }
}

mean_score!(PearsonCorrelation: "pearson_correlation", ConcordanceCorrelation: "concordance_correlation");

impl PearsonCorrelation {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let standardized = |y: &Tensor| {
            targets::axis_last(y, self.axis).map(|y| (&y - y.mean_keep_dims(-1)) / y.std_keep_dims(-1))
        };
        Ok((standardized(&targets::dense(y_true, y_pred)?)? * standardized(y_pred)?).mean(-1))
    }
}

options! {
    /// Like [`PearsonCorrelation`], and lower where the means or the scales differ (Lin, 1989).
    ConcordanceCorrelation() {
        /// The axis along which they are correlated.
        axis: isize = -1,
    }
}

impl ConcordanceCorrelation {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let y_true = targets::axis_last(&targets::dense(y_true, y_pred)?, self.axis)?;
        let y_pred = targets::axis_last(y_pred, self.axis)?;
        let [a, b] = [&y_true, &y_pred].map(|y| y - y.mean_keep_dims(-1));
        let spread = (a.square() + b.square()).mean(-1) + (y_true - y_pred).mean(-1).square();
        Ok((a * b).mean(-1) * 2.0 / (spread + EPSILON))
    }
}
