use quadrel_core_tensor::{Result, Tensor};

use crate::Weighting;
use crate::weighting::product;

/// How the weighted losses of a batch become one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reduction {
    /// Their sum over the number that are not masked. Keras also calls it `mean`.
    #[default]
    SumOverBatchSize,
    /// Their sum over the sum of the weights.
    MeanWithSampleWeight,
    /// Their sum.
    Sum,
    /// They stay as they are, for a loop of your own.
    None,
}

impl Reduction {
    /// Reduces `losses`, leaving out those that the mask or `counted` is false for.
    pub fn apply(self, losses: Tensor, weighting: Weighting<'_>, counted: Option<&Tensor>) -> Result<Tensor> {
        let losses = weighting.spread(losses);
        let mask = weighting.mask_for(losses.shape(), counted)?;
        let Some(weights) = product(weighting.weights_for(losses.shape())?, mask.clone()) else {
            return Ok(match self {
                Self::SumOverBatchSize | Self::MeanWithSampleWeight => losses.mean(..),
                Self::Sum => losses.sum(..),
                Self::None => losses,
            });
        };
        let weighted = losses * &weights;
        let over = |count: Tensor| {
            let empty = count.equal(0.0);
            weighted.sum(..) * empty.select(0.0, 1.0 / empty.select(1.0, count))
        };
        Ok(match (self, mask) {
            (Self::SumOverBatchSize, Some(mask)) => over(mask.broadcast_to(weighted.shape()).sum(..)),
            (Self::SumOverBatchSize, None) => weighted.mean(..),
            (Self::MeanWithSampleWeight, _) => over(weights.sum(..)),
            (Self::Sum, _) => weighted.sum(..),
            (Self::None, _) => weighted,
        })
    }

    /// What [`apply`](Self::apply) divides the weighted sum by. Those of a batch's parts add up to its own, where it
    /// takes a mean.
    pub fn divisor(
        self,
        losses: &Tensor,
        weighting: Weighting<'_>,
        counted: Option<&Tensor>,
    ) -> Result<Tensor> {
        let losses = weighting.spread(losses.clone());
        let (shape, device) = (losses.shape(), losses.device());
        let mask = weighting.mask_for(shape, counted)?;
        let counts = match self {
            Self::SumOverBatchSize => mask.map(|mask| mask.broadcast_to(shape)),
            Self::MeanWithSampleWeight => product(weighting.weights_for(shape)?, mask),
            Self::Sum | Self::None => return Ok(Tensor::ones([], device)),
        };
        Ok(counts.map_or_else(|| Tensor::full([], shape.count() as f32, device), |counts| counts.sum(..)))
    }
}
