//! The shares of predictions that are right.

use quadrel_core_tensor::{DType, Result, Tensor};

use super::mean_score;
use crate::options::in_range;
use crate::{options, targets};

mean_score! {
    Accuracy: "accuracy",
    ExactAccuracy: "accuracy",
    BinaryAccuracy: "binary_accuracy",
    CategoricalAccuracy: "categorical_accuracy",
    SparseCategoricalAccuracy: "sparse_categorical_accuracy",
    TopKCategoricalAccuracy: "top_k_categorical_accuracy",
    SparseTopKCategoricalAccuracy: "sparse_top_k_categorical_accuracy"
}

/// Keras's `"accuracy"`: binary, categorical or sparse categorical accuracy, as the shapes suggest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accuracy;

impl Accuracy {
    fn per_sample(self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        if y_pred.rank() < 2 || y_pred.dim(-1) == 1 {
            BinaryAccuracy::new().per_sample(y_true, y_pred)
        } else if y_true.shape() == y_pred.shape() {
            CategoricalAccuracy::new().per_sample(y_true, y_pred)
        } else {
            SparseCategoricalAccuracy::new().per_sample(y_true, y_pred)
        }
    }
}

options! {
    /// How often a prediction equals its target. Keras has it as the class `Accuracy`.
    ExactAccuracy() {}
}

impl ExactAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(y_pred.cast(DType::F32).equal(targets::dense(y_true, y_pred)?))
    }
}

options! {
    /// For targets that are 0 or 1.
    BinaryAccuracy() {
        /// A prediction above it means 1.
        threshold: f32 = 0.5,
    }
}

impl BinaryAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("threshold", self.threshold, f32::MIN..=f32::MAX)?;
        Ok(y_pred.greater(self.threshold).cast(DType::F32).equal(targets::dense(y_true, y_pred)?))
    }
}

options! {
    /// For one-hot targets.
    CategoricalAccuracy() {}
}

impl CategoricalAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        SparseCategoricalAccuracy::new().per_sample(&targets::one_hot(y_true, y_pred)?.argmax(-1), y_pred)
    }
}

options! {
    /// For targets that are class indices.
    SparseCategoricalAccuracy() {}
}

impl SparseCategoricalAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        targets::classes(y_pred)?;
        Ok(y_pred.argmax(-1).equal(targets::sparse(y_true, y_pred)?))
    }
}

options! {
    /// How often the one-hot target is among the `k` likeliest classes. Ties count in its favour.
    TopKCategoricalAccuracy() {
        /// How many guesses there are.
        k: usize = 5,
    }
}

impl TopKCategoricalAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let labels = targets::one_hot(y_true, y_pred)?.argmax(-1);
        SparseTopKCategoricalAccuracy::new().k(self.k).per_sample(&labels, y_pred)
    }
}

options! {
    /// [`TopKCategoricalAccuracy`] for targets that are class indices.
    SparseTopKCategoricalAccuracy() {
        /// How many guesses there are.
        k: usize = 5,
    }
}

impl SparseTopKCategoricalAccuracy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("k", self.k, 1..=i32::MAX as usize)?;
        let classes = Tensor::arange(targets::classes(y_pred)?, y_pred.device());
        // A label that is no class, such as an ignored one, is simply missed.
        let is_right = targets::sparse(y_true, y_pred)?.expand_dims(-1).equal(classes);
        let right = is_right.select(y_pred, f32::NEG_INFINITY).max_keep_dims(-1);
        Ok(y_pred.greater(&right).sum(-1).less(self.k as i32) & right.squeeze(-1).greater(f32::NEG_INFINITY))
    }
}
