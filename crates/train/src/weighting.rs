//! How much each value counts in a loss or a metric.

use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor};

/// The weights of a batch's values. Each lines up with their leading axes: one for each sample, or for each step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weighting<'a> {
    /// What each value is multiplied by.
    pub sample_weight: Option<&'a Tensor>,
    /// False for the values to leave out, such as those of padding.
    pub mask: Option<&'a Tensor>,
}

impl<'a> Weighting<'a> {
    /// Sample weights and no mask.
    pub fn new(sample_weight: &'a Tensor) -> Self {
        Self { sample_weight: Some(sample_weight), mask: None }
    }

    /// The sample weights, as floats that broadcast against values of this shape.
    pub fn weights_for(self, shape: &Shape) -> Result<Option<Tensor>> {
        self.sample_weight.map(|weights| aligned("sample_weight", weights, shape)).transpose()
    }

    /// Likewise the mask, as ones and zeros, together with another.
    pub(crate) fn mask_for(self, shape: &Shape, other: Option<&Tensor>) -> Result<Option<Tensor>> {
        let [mask, other] =
            [self.mask, other].map(|mask| mask.map(|mask| aligned("mask", mask, shape)).transpose());
        Ok(product(mask?, other?))
    }

    /// `values` times the sample weights.
    pub(crate) fn weigh(self, values: Tensor) -> Result<Tensor> {
        Ok(match self.weights_for(values.shape())? {
            Some(weights) => values * weights,
            None => values,
        })
    }

    /// Gives a figure of the whole batch, such as an overlap, to each of its weighted samples.
    pub(crate) fn spread(self, values: Tensor) -> Tensor {
        match self.sample_weight.or(self.mask) {
            Some(weights) if values.rank() == 0 => values.broadcast_to(weights.shape()),
            _ => values,
        }
    }
}

/// `None` stands for all ones.
pub fn product(a: Option<Tensor>, b: Option<Tensor>) -> Option<Tensor> {
    a.into_iter().chain(b).reduce(|a, b| a * b)
}

fn aligned(argument: &str, weights: &Tensor, shape: &Shape) -> Result<Tensor> {
    let own = |axis: usize| weights.shape().get(axis).copied().unwrap_or(1);
    let fits = |axis: usize| own(axis) == 1 || shape.get(axis) == Some(&own(axis));
    if !(0..weights.rank()).all(fits) {
        let wanted = format_args!("the shape of the values, {shape}, or of their first axes");
        return Err(Error::argument(argument, wanted, weights.shape()));
    }
    Ok(weights.cast(DType::F32).reshape((0..shape.rank()).map(own)))
}
