//! Losses for the directions of vectors.

use quadrel_core_tensor::{Error, Result, Tensor};

use super::{Loss, Reduction, known_as, loss};
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};
use crate::{EPSILON, targets};

loss! {
    /// Minus the cosine of the angle between target and prediction. As a metric it is the cosine itself.
    CosineSimilarity {
        /// The axis of the vectors.
        axis: isize = -1,
    }
}

impl Loss for CosineSimilarity {
    known_as!("cosine_similarity");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let unit = |y: &Tensor| {
            let y = targets::axis_last(y, self.axis)?;
            Ok::<_, Error>(y.square().sum_keep_dims(-1).maximum(EPSILON * EPSILON).rsqrt() * y)
        };
        Ok(-(unit(&targets::dense(y_true, y_pred)?)? * unit(y_pred)?).sum(-1))
    }

    fn negates_a_score(&self) -> bool {
        true
    }
}

loss! {
    /// Draws a batch's unit embeddings together where their labels are equal, and apart elsewhere (Sun and
    /// others, 2020).
    Circle {
        /// The scale of the similarities.
        gamma: f32 = 80.0,
        /// The distance below which a pair with one label is close enough.
        margin: f32 = 0.4,
        /// Whether a sample does not pair with itself.
        remove_diagonal: bool = true,
    }
}

impl Loss for Circle {
    known_as!("circle");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        in_range("gamma", self.gamma, POSITIVE)?;
        in_range("margin", self.margin, NOT_NEGATIVE)?;
        if y_pred.rank() != 2 {
            return Err(Error::argument("output", "embeddings, f32[batch, features]", y_pred.spec()));
        }
        let (labels, rows) =
            (targets::sparse(y_true, y_pred)?, Tensor::arange(y_pred.dim(0), y_pred.device()));
        let alike = labels.expand_dims(1).equal(&labels);
        let pairs =
            if self.remove_diagonal { rows.expand_dims(1).not_equal(&rows) & &alike } else { alike.clone() };

        let distance = (1.0 - y_pred.matmul_transposed(y_pred, false, true)).relu();
        let pull = (&distance + self.margin) * (&distance - self.margin);
        let push = (1.0 + self.margin - &distance).relu() * (1.0 - self.margin - &distance);
        // A finite floor keeps the gradient of a sample with no pair at zero.
        let worst = |among: Tensor, scores: Tensor| among.select(scores * self.gamma, -1e30).logsumexp(1);
        Ok((worst(pairs, pull) + worst(!alike, push)).softplus())
    }

    fn counted(&self, _: &Tensor, losses: &Tensor) -> Option<Tensor> {
        Some(losses.stop_gradient().greater(0.0))
    }
}
