//! Losses for targets that are distributions over classes.

use quadrel_core_tensor::{Error, Result, Shape, Tensor};

use super::{Loss, Reduction, known_as, loss};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::{EPSILON, Targets, targets};

loss! {
    /// For targets that are one-hot, or any distribution over the classes.
    CategoricalCrossentropy {
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// How far to move the targets toward uniform, from 0 to 1.
        label_smoothing: f32 = 0.0,
        /// The axis of the classes.
        axis: isize = -1,
    }
}

impl Loss for CategoricalCrossentropy {
    known_as!("categorical_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (y_true, y_pred) = distributions(y_true, y_pred, self.axis, self.label_smoothing)?;
        let log_p = match logits(&y_pred, self.from_logits) {
            Some(logits) => logits.log_softmax(-1),
            None => clipped(&y_pred).log(),
        };
        Ok(-(y_true * log_p).sum(-1))
    }

    fn targets(&self, _: Option<&Shape>) -> Targets {
        Targets::Probabilities
    }
}

loss! {
    /// [`CategoricalCrossentropy`] that attends less to what is nearly right (Lin and others, 2017).
    CategoricalFocalCrossentropy {
        /// What scales the losses: `[a]` for all classes, or `[a, b, ..]` for each.
        alpha: Vec<f32> as impl Into<Vec<f32>> = vec![0.25],
        /// The power of the error that scales each loss. 0 gives the plain cross-entropy.
        gamma: f32 = 2.0,
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// How far to move the targets toward uniform, from 0 to 1.
        label_smoothing: f32 = 0.0,
        /// The axis of the classes.
        axis: isize = -1,
    }
}

impl Loss for CategoricalFocalCrossentropy {
    known_as!("categorical_focal_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (y_true, y_pred) = distributions(y_true, y_pred, self.axis, self.label_smoothing)?;
        Ok((y_true * focal(&y_pred, &self.alpha, self.gamma, self.from_logits)?).sum(-1))
    }

    fn targets(&self, _: Option<&Shape>) -> Targets {
        Targets::Probabilities
    }
}

loss! {
    /// The Kullback-Leibler divergence of the predicted distribution from the targets', along the last axis.
    KLDivergence {}
}

impl Loss for KLDivergence {
    known_as!("kl_divergence");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (y_true, y_pred) =
            (targets::dense(y_true, y_pred)?.clip(EPSILON, 1.0), y_pred.clip(EPSILON, 1.0));
        Ok(((&y_true / y_pred).log() * y_true).sum(-1))
    }
}

/// The smoothed targets and the predictions, with the classes last.
fn distributions(y_true: &Tensor, y_pred: &Tensor, axis: isize, smoothing: f32) -> Result<(Tensor, Tensor)> {
    let moved = targets::axis_last(y_pred, axis)?;
    let classes = targets::classes(&moved)?;
    Ok((smoothed(targets::axis_last(&targets::one_hot(y_true, y_pred)?, axis)?, smoothing, classes)?, moved))
}

/// The focal loss that each class would have if it were the right one.
pub(super) fn focal(y_pred: &Tensor, alpha: &[f32], gamma: f32, from_logits: bool) -> Result<Tensor> {
    in_range("gamma", gamma, NOT_NEGATIVE)?;
    alpha.iter().try_for_each(|&alpha| in_range("alpha", alpha, NOT_NEGATIVE))?;
    if ![1, y_pred.dim(-1)].contains(&alpha.len()) {
        let wanted = format_args!("one number, or one for each of {} classes", y_pred.dim(-1));
        return Err(Error::argument("alpha", wanted, alpha.len()));
    }
    let p = clipped(&if from_logits { y_pred.softmax(-1) } else { y_pred.clone() });
    Ok(-(1.0 - &p).pow(gamma) * p.log() * Tensor::new(alpha, y_pred.device()))
}

pub(super) fn logits(y_pred: &Tensor, from_logits: bool) -> Option<Tensor> {
    y_pred.softmax_logits().or_else(|| from_logits.then(|| y_pred.clone()))
}

pub(super) fn clipped(probabilities: &Tensor) -> Tensor {
    (probabilities / probabilities.sum_keep_dims(-1)).clip(EPSILON, 1.0 - EPSILON)
}

pub(super) fn smoothed(y_true: Tensor, smoothing: f32, classes: usize) -> Result<Tensor> {
    in_range("label_smoothing", smoothing, 0.0..=1.0)?;
    Ok(if smoothing == 0.0 { y_true } else { y_true * (1.0 - smoothing) + smoothing / classes as f32 })
}
