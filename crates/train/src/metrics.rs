//! What training reports.

use quadrel_core_tensor::{DType, Result, Tensor};

use crate::targets;

/// A figure computed over a whole data set from statistics that add up across batches.
pub trait Metric: Send + Sync + 'static {
    /// Its name in logs.
    fn name(&self) -> &str;

    /// A vector of floats for one batch, of the same length for every batch.
    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor>;

    /// The figure, from the sum of those vectors.
    fn result(&self, totals: &[f64]) -> f64;
}

/// The share of predictions that are right.
///
/// As in Keras, the shapes decide what that means: a single output unit is compared with 0.5, and otherwise
/// the largest output is compared with a class index or a one-hot label.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accuracy;

impl Metric for Accuracy {
    fn name(&self) -> &str {
        "accuracy"
    }

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let right = if y_pred.rank() < 2 || y_pred.dim(-1) == 1 {
            y_pred.greater(0.5).cast(DType::F32).equal(targets::dense(y_true, y_pred)?)
        } else if y_true.shape() == y_pred.shape() {
            y_pred.argmax(-1).equal(y_true.argmax(-1))
        } else {
            y_pred.argmax(-1).equal(targets::sparse(y_true, y_pred)?)
        };
        Tensor::stack(
            [right.cast(DType::F32).sum(..), Tensor::full([], right.count() as f32, right.device())],
            0,
        )
    }

    fn result(&self, totals: &[f64]) -> f64 {
        totals[0] / totals[1]
    }
}
