//! Losses that ask for a margin.

use quadrel_core_tensor::{Result, Tensor};

use super::{Loss, Reduction, known_as, loss, mean_over_features};
use crate::targets;

loss! {
    /// How far `y_true * y_pred` falls short of 1. The targets are -1 and 1, or 0 and 1.
    Hinge {}
}

impl Loss for Hinge {
    known_as!("hinge");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features(shortfall(y_true, y_pred)?))
    }
}

loss! {
    /// The square of the shortfall that [`Hinge`] takes.
    SquaredHinge {}
}

impl Loss for SquaredHinge {
    known_as!("squared_hinge");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features(shortfall(y_true, y_pred)?.square()))
    }
}

loss! {
    /// How far the right class's lead over the best other falls short of 1. The targets are one-hot.
    CategoricalHinge {}
}

impl Loss for CategoricalHinge {
    known_as!("categorical_hinge");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let y_true = targets::one_hot(y_true, y_pred)?;
        let (right, best_other) = ((&y_true * y_pred).sum(-1), ((1.0 - y_true) * y_pred).max(-1));
        Ok((best_other - right + 1.0).relu())
    }
}

fn shortfall(y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
    let y_true = targets::dense(y_true, y_pred)?;
    let is_binary = (y_true.equal(0.0) | y_true.equal(1.0)).all(..);
    Ok((1.0 - is_binary.select(&y_true * 2.0 - 1.0, &y_true) * y_pred).relu())
}
