//! Scales a shard's losses so that those of all ranks add up to the whole batch's.

use quadrel_core_tensor::{Result, Tensor};
use quadrel_train::Weighting;
use quadrel_train::losses::Reduction;

/// How much of its batch a step has.
#[derive(Default)]
pub enum Portion {
    #[default]
    Whole,
    /// A shard whose fractions are not known yet. This collects what they are of: its rows, and then each loss's divisor.
    Counting(Vec<Tensor>),
    /// A shard, with a vector of its fractions in that order.
    Fractions(Tensor),
}

impl Portion {
    /// [`Reduction::apply`] for the loss with this index.
    pub fn reduce(
        &mut self,
        index: usize,
        reduction: Reduction,
        losses: Tensor,
        weighting: Weighting<'_>,
        counted: Option<&Tensor>,
    ) -> Result<Tensor> {
        if let Self::Counting(counts) = self {
            // One figure for the whole shard has no divisor, and counts for its rows.
            let divisor = (losses.rank() > 0).then(|| reduction.divisor(&losses, weighting, counted));
            counts.push(divisor.transpose()?.unwrap_or_else(|| counts[0].clone()));
        }
        let value = reduction.apply(losses, weighting, counted)?;
        Ok(if reduction == Reduction::Sum { value } else { self.scale(value, 1 + index) })
    }

    /// Its part of a loss that a layer added.
    pub fn added(&self, loss: &Tensor) -> Tensor {
        self.scale(loss.clone(), 0)
    }

    fn scale(&self, value: Tensor, fraction: usize) -> Tensor {
        match self {
            Self::Fractions(fractions) => value * fractions.slice(fraction),
            Self::Whole | Self::Counting(_) => value,
        }
    }
}
