//! Losses for targets that are class indices.

use std::ops::Bound::Excluded;

use quadrel_core_tensor::{DType, Result, Shape, Tensor};

use super::categorical::{clipped, focal, logits};
use super::{Loss, Reduction, known_as, loss};
use crate::options::in_range;
use crate::{Targets, targets};

loss! {
    /// For targets that are class indices.
    SparseCategoricalCrossentropy {
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// A label whose samples are left out, such as -1 for padding or 255 for void pixels.
        ignore_class: Option<i32> as i32 = None,
        /// How far to move the targets toward uniform, from 0 to 1.
        label_smoothing: f32 = 0.0,
        /// The axis of the classes.
        axis: isize = -1,
    }
}

impl Loss for SparseCategoricalCrossentropy {
    known_as!("sparse_categorical_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (labels, y_pred) = labelled(y_true, y_pred, self.axis, self.ignore_class)?;
        let (classes, logits) = (y_pred.dim(-1), logits(&y_pred, self.from_logits));
        let log_p = logits.as_ref().map_or_else(|| clipped(&y_pred).log(), |logits| logits.log_softmax(-1));
        let losses = -pick(&log_p, &labels);
        Ok(match logits {
            _ if self.label_smoothing != 0.0 => {
                in_range("label_smoothing", self.label_smoothing, 0.0..=1.0)?;
                losses * (1.0 - self.label_smoothing) - log_p.mean(-1) * self.label_smoothing
            }
            // The closed form is one fused pass, where the chain rule would scatter and then reduce.
            Some(logits) => losses.custom_gradient([&logits], move |dy| {
                [(log_p.exp() - labels.one_hot(classes)) * dy.expand_dims(-1)]
            }),
            None => losses,
        })
    }

    fn counted(&self, y_true: &Tensor, losses: &Tensor) -> Option<Tensor> {
        counted(y_true, losses, self.ignore_class)
    }

    fn targets(&self, output: Option<&Shape>) -> Targets {
        classes_along(self.axis, output, self.ignore_class)
    }
}

loss! {
    /// [`CategoricalFocalCrossentropy`](super::CategoricalFocalCrossentropy) for targets that are class indices.
    SparseCategoricalFocalCrossentropy {
        /// What scales the losses: `[a]` for all classes, or `[a, b, ..]` for each.
        alpha: Vec<f32> as impl Into<Vec<f32>> = vec![0.25],
        /// The power of the error that scales each loss. 0 gives the plain cross-entropy.
        gamma: f32 = 2.0,
        /// Whether the predictions are logits instead of probabilities.
        from_logits: bool = false,
        /// A label whose samples are left out, such as -1 for padding or 255 for void pixels.
        ignore_class: Option<i32> as i32 = None,
        /// The axis of the classes.
        axis: isize = -1,
    }
}

impl Loss for SparseCategoricalFocalCrossentropy {
    known_as!("sparse_categorical_focal_crossentropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (labels, y_pred) = labelled(y_true, y_pred, self.axis, self.ignore_class)?;
        Ok(pick(&focal(&y_pred, &self.alpha, self.gamma, self.from_logits)?, &labels))
    }

    fn counted(&self, y_true: &Tensor, losses: &Tensor) -> Option<Tensor> {
        counted(y_true, losses, self.ignore_class)
    }

    fn targets(&self, output: Option<&Shape>) -> Targets {
        classes_along(self.axis, output, self.ignore_class)
    }
}

loss! {
    /// `(1 - p^q) / q` of the right class's probability, for labels that may be wrong (Zhang and Sabuncu, 2018).
    CategoricalGeneralizedCrossEntropy {
        /// Near 0 it is the cross-entropy, and near 1 the absolute error.
        q: f32 = 0.5,
    }
}

impl Loss for CategoricalGeneralizedCrossEntropy {
    known_as!("categorical_generalized_cross_entropy");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("q", self.q, (Excluded(0.0), Excluded(1.0)))?;
        let (labels, y_pred) = labelled(y_true, y_pred, -1, None)?;
        Ok((1.0 - pick(&y_pred, &labels).maximum(f32::MIN_POSITIVE).pow(self.q)) / self.q)
    }

    fn targets(&self, output: Option<&Shape>) -> Targets {
        classes_along(-1, output, None)
    }
}

/// The labels, with class 0 for the ignored ones, and the predictions with the classes last.
fn labelled(y_true: &Tensor, y_pred: &Tensor, axis: isize, ignored: Option<i32>) -> Result<(Tensor, Tensor)> {
    let y_true =
        if y_true.rank() == y_pred.rank() { targets::axis_last(y_true, axis)? } else { y_true.clone() };
    let y_pred = targets::axis_last(y_pred, axis)?;
    targets::classes(&y_pred)?;
    let labels = targets::sparse(&y_true, &y_pred)?;
    Ok((ignored.map_or_else(|| labels.clone(), |ignored| labels.equal(ignored).select(0, &labels)), y_pred))
}

fn pick(values: &Tensor, labels: &Tensor) -> Tensor {
    values.take_along_axis(&labels.expand_dims(-1), -1).squeeze(-1)
}

fn counted(y_true: &Tensor, losses: &Tensor, ignored: Option<i32>) -> Option<Tensor> {
    ignored.map(|ignored| y_true.cast(DType::I32).reshape(losses.shape()).not_equal(ignored))
}

pub(super) fn classes_along(axis: isize, output: Option<&Shape>, ignored: Option<i32>) -> Targets {
    Targets::Classes { count: output.and_then(|shape| Some(shape[targets::resolve(axis, shape)?])), ignored }
}
