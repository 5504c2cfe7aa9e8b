//! Cross-entropies for yes-or-no targets.

use quadrel_core_tensor::{Result, Shape, Tensor};

use super::categorical::smoothed;
use super::{Loss, Reduction, known_as, loss, mean_over_features};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::{EPSILON, Targets, targets};

loss! {
    /// For yes-or-no targets, from 0 to 1, of the predictions' shape.
    BinaryCrossentropy {
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// How far to move the targets toward uniform, from 0 to 1.
        label_smoothing: f32 = 0.0,
        /// The axis to take the mean over.
        axis: isize = -1,
    }
}

impl Loss for BinaryCrossentropy {
    known_as!("binary_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let y_true = smoothed(targets::dense(y_true, y_pred)?, self.label_smoothing, 2)?;
        Ok(mean_over_features(targets::axis_last(
            &crossentropy(&y_true, y_pred, self.from_logits),
            self.axis,
        )?))
    }

    fn targets(&self, _: Option<&Shape>) -> Targets {
        Targets::Probabilities
    }
}

loss! {
    /// [`BinaryCrossentropy`] that attends less to what is nearly right (Lin and others, 2017).
    BinaryFocalCrossentropy {
        /// Whether to weigh the classes by `alpha`.
        apply_class_balancing: bool = false,
        /// The weight of class 1, which leaves the rest to class 0.
        alpha: f32 = 0.25,
        /// The power of the error that scales each loss. 0 gives the plain cross-entropy.
        gamma: f32 = 2.0,
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// How far to move the targets toward uniform, from 0 to 1.
        label_smoothing: f32 = 0.0,
        /// The axis to take the mean over.
        axis: isize = -1,
    }
}

impl Loss for BinaryFocalCrossentropy {
    known_as!("binary_focal_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("alpha", self.alpha, 0.0..=1.0)?;
        in_range("gamma", self.gamma, NOT_NEGATIVE)?;
        let y_true = smoothed(targets::dense(y_true, y_pred)?, self.label_smoothing, 2)?;
        let p = if self.from_logits { y_pred.sigmoid() } else { y_pred.clone() };
        // A power below 1 has an infinite slope where the error is exactly zero.
        let error = (&y_true * (1.0 - &p) + (1.0 - &y_true) * p).maximum(f32::MIN_POSITIVE);
        let mut losses = error.pow(self.gamma) * crossentropy(&y_true, y_pred, self.from_logits);
        if self.apply_class_balancing {
            losses *= &y_true * self.alpha + (1.0 - &y_true) * (1.0 - self.alpha);
        }
        Ok(mean_over_features(targets::axis_last(&losses, self.axis)?))
    }

    fn targets(&self, _: Option<&Shape>) -> Targets {
        Targets::Probabilities
    }
}

fn crossentropy(y_true: &Tensor, y_pred: &Tensor, from_logits: bool) -> Tensor {
    let Some(logits) = y_pred.sigmoid_logits().or_else(|| from_logits.then(|| y_pred.clone())) else {
        let p = y_pred.clip(EPSILON, 1.0 - EPSILON);
        return -(y_true * p.log() + (1.0 - y_true) * (1.0 - p).log());
    };
    let positive = logits.stop_gradient().greater(0.0).cast(logits.dtype());
    let magnitude = (&positive * 2.0 - 1.0) * &logits;
    (positive - y_true) * logits + (-magnitude).exp().log1p()
}
