//! Losses for numbers. Each is a mean over the last axis.

use std::f32::consts::LN_2;

use quadrel_core_tensor::{Result, Tensor};

use super::{Loss, Reduction, known_as, loss, mean_over_features};
use crate::options::{POSITIVE, in_range};
use crate::{EPSILON, targets};

loss! {
    /// The mean of the squared differences.
    MeanSquaredError {}
}

impl Loss for MeanSquaredError {
    known_as!("mean_squared_error");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features((y_pred - targets::dense(y_true, y_pred)?).square()))
    }
}

loss! {
    /// The mean of the distances.
    MeanAbsoluteError {}
}

impl Loss for MeanAbsoluteError {
    known_as!("mean_absolute_error");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features((y_pred - targets::dense(y_true, y_pred)?).abs()))
    }
}

loss! {
    /// The mean of the distances, each in percent of its target.
    MeanAbsolutePercentageError {}
}

impl Loss for MeanAbsolutePercentageError {
    known_as!("mean_absolute_percentage_error");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let y_true = targets::dense(y_true, y_pred)?;
        Ok(mean_over_features((y_pred - &y_true).abs() / y_true.abs().maximum(EPSILON)) * 100.0)
    }
}

loss! {
    /// The mean squared difference of `log(1 + y)`. Negative values count as zero.
    MeanSquaredLogarithmicError {}
}

impl Loss for MeanSquaredLogarithmicError {
    known_as!("mean_squared_logarithmic_error");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let log = |y: &Tensor| y.maximum(EPSILON).log1p();
        Ok(mean_over_features((log(y_pred) - log(&targets::dense(y_true, y_pred)?)).square()))
    }
}

loss! {
    /// Half the squared difference near the target, and a straight line further out.
    Huber {
        /// The distance at which the line begins.
        delta: f32 = 1.0,
    }
}

impl Loss for Huber {
    known_as!("huber_loss");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("delta", self.delta, POSITIVE)?;
        let distance = (y_pred - targets::dense(y_true, y_pred)?).abs();
        let line = (&distance - 0.5 * self.delta) * self.delta;
        Ok(mean_over_features(distance.greater(self.delta).select(line, distance.square() * 0.5)))
    }
}

loss! {
    /// The logarithm of the hyperbolic cosine of the difference: a smooth [`Huber`].
    LogCosh {}
}

impl Loss for LogCosh {
    known_as!("log_cosh");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let error = y_pred - targets::dense(y_true, y_pred)?;
        Ok(mean_over_features((&error * -2.0).softplus() + error - LN_2))
    }
}

loss! {
    /// For targets that are counts, and predictions that are their expected values.
    Poisson {}
}

impl Loss for Poisson {
    known_as!("poisson");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features(y_pred - targets::dense(y_true, y_pred)? * (y_pred + EPSILON).log()))
    }
}
