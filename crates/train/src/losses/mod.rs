//! What training minimizes. Each loss is also a [`Metric`](crate::metrics::Metric).
//!
//! As in Keras, a cross-entropy that follows a softmax or a sigmoid is computed from the logits, so it stays
//! accurate when a probability rounds to 0 or 1. Other probabilities are clipped at 1e-7.

mod binary;
mod categorical;
mod ctc;
mod hinge;
mod overlap;
mod reduction;
mod regression;
mod similarity;
mod sparse;

use std::any::Any;

use quadrel_core_tensor::{Result, Shape, Tensor, checked};

pub use self::binary::{BinaryCrossentropy, BinaryFocalCrossentropy};
pub use self::categorical::{CategoricalCrossentropy, CategoricalFocalCrossentropy, KLDivergence};
pub use self::ctc::CTC;
pub use self::hinge::{CategoricalHinge, Hinge, SquaredHinge};
pub use self::overlap::{Dice, Tversky};
pub use self::reduction::Reduction;
pub use self::regression::{
    Huber, LogCosh, MeanAbsoluteError, MeanAbsolutePercentageError, MeanSquaredError,
    MeanSquaredLogarithmicError, Poisson,
};
pub use self::similarity::{Circle, CosineSimilarity};
pub use self::sparse::{
    CategoricalGeneralizedCrossEntropy, SparseCategoricalCrossentropy, SparseCategoricalFocalCrossentropy,
};
use crate::{Targets, Weighting};

pub(crate) const UNNAMED: &str = "lambda";

/// A measure of how wrong predictions are. A closure `|y_true, y_pred| -> Result<Tensor>` is one too.
pub trait Loss: Any + Send + Sync {
    /// The loss of each sample, or of each step of each sample.
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor>;

    /// Its name in logs, when it serves as a metric.
    fn metric_name(&self) -> &str {
        UNNAMED
    }

    /// How a batch's losses become one number.
    fn reduces_by(&self) -> Reduction {
        Reduction::default()
    }

    /// Which of the `losses` count, if not all do.
    fn counted(&self, _y_true: &Tensor, _losses: &Tensor) -> Option<Tensor> {
        None
    }

    /// The targets that it takes, which are checked before any weight moves. `output` is the predictions' shape,
    /// where that is known.
    fn targets(&self, _output: Option<&Shape>) -> Targets {
        Targets::Any
    }

    /// Whether it is a score with the sign changed. As a metric it then reports the score.
    fn negates_a_score(&self) -> bool {
        false
    }

    /// The loss of a batch.
    fn compute(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        self.compute_weighted(y_true, y_pred, Weighting::default())
    }

    /// The loss of a batch with sample weights or a mask.
    fn compute_weighted(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        checked(|| {
            let losses = self.per_sample(y_true, y_pred)?;
            let counted = self.counted(y_true, &losses);
            self.reduces_by().apply(losses, weighting, counted.as_ref())
        })
    }
}

impl<F: Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static> Loss for F {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        self(y_true, y_pred)
    }
}

/// Declares a loss with these options and `reduction`.
macro_rules! loss {
    ($(#[$doc:meta])* $name:ident { $($options:tt)* }) => {
        $crate::options! {
            $(#[$doc])*
            $name() {
                $($options)*
                /// How a batch's losses become one number.
                reduction: $crate::losses::Reduction = Reduction::SumOverBatchSize,
            }
        }
    };
}

/// The methods of [`Loss`] that are alike for all that [`loss`] declares.
macro_rules! known_as {
    ($name:literal) => {
        fn metric_name(&self) -> &str {
            $name
        }

        fn reduces_by(&self) -> Reduction {
            self.reduction
        }
    };
}
use {known_as, loss};

/// An output of rank 1 has one feature for each sample already.
fn mean_over_features(losses: Tensor) -> Tensor {
    if losses.rank() > 1 { losses.mean(-1) } else { losses }
}
