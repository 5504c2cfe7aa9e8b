//! Losses for how much two regions overlap, as in segmentation.

use quadrel_core_tensor::{Result, Tensor};

use super::{Loss, Reduction, known_as, loss};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::{EPSILON, targets};

loss! {
    /// One minus twice the overlap over the sum of both areas.
    Dice {
        /// The axes to sum over. With none, the whole batch has one overlap.
        axis: Vec<isize> as impl Into<Vec<isize>> = Vec::new(),
    }
}

impl Loss for Dice {
    known_as!("dice");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let [overlap, wanted, predicted] = areas(y_true, y_pred, &self.axis)?;
        Ok(1.0 - overlap * 2.0 / (wanted + predicted + EPSILON))
    }
}

loss! {
    /// [`Dice`] with a weight for each kind of mistake (Salehi, Erdogmus and Gholipour, 2017).
    Tversky {
        /// The weight of false positives.
        alpha: f32 = 0.5,
        /// The weight of false negatives.
        beta: f32 = 0.5,
        /// The axes to sum over. With none, the whole batch has one overlap.
        axis: Vec<isize> as impl Into<Vec<isize>> = Vec::new(),
    }
}

impl Loss for Tversky {
    known_as!("tversky");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("alpha", self.alpha, NOT_NEGATIVE)?;
        in_range("beta", self.beta, NOT_NEGATIVE)?;
        let [overlap, wanted, predicted] = areas(y_true, y_pred, &self.axis)?;
        let mistakes = (predicted - &overlap) * self.alpha + (wanted - &overlap) * self.beta;
        Ok(1.0 - &overlap / (&overlap + mistakes + EPSILON))
    }
}

/// Those of the overlap, the targets and the predictions.
fn areas(y_true: &Tensor, y_pred: &Tensor, axes: &[isize]) -> Result<[Tensor; 3]> {
    let y_true = targets::dense(y_true, y_pred)?;
    Ok([&(&y_true * y_pred), &y_true, y_pred]
        .map(|it| if axes.is_empty() { it.sum(..) } else { it.sum(axes) }))
}
