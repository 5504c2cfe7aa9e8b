//! Confusion counts at many thresholds at once. The device keeps a histogram of how many thresholds each
//! prediction exceeds, so the cost of a step does not grow with their number.

use quadrel_core_tensor::{DType, Result, Tensor};

use super::ratio;
use crate::options::in_range;
use crate::weighting::product;
use crate::{Weighting, targets};

/// What a prediction must exceed to count as positive.
pub enum Thresholds<'a> {
    Listed(&'a [f32]),
    /// This many, evenly from 0 to 1.
    Even(usize),
}

/// Predictions, with what is true of each.
pub struct Verdicts {
    pub y_pred: Tensor,
    truth: Tensor,
    weights: Tensor,
}

/// The weights of the four outcomes at one threshold.
#[derive(Clone, Copy)]
pub struct Confusion {
    pub true_positives: f64,
    pub false_positives: f64,
    pub true_negatives: f64,
    pub false_negatives: f64,
}

impl Confusion {
    pub fn precision(&self) -> f64 {
        ratio(self.true_positives, self.true_positives + self.false_positives)
    }

    pub fn recall(&self) -> f64 {
        ratio(self.true_positives, self.true_positives + self.false_negatives)
    }

    pub fn specificity(&self) -> f64 {
        ratio(self.true_negatives, self.true_negatives + self.false_positives)
    }
}

impl Verdicts {
    /// They have a last axis of labels, even if `y_pred` has none.
    pub fn new(
        y_true: &Tensor,
        y_pred: &Tensor,
        weighting: Weighting<'_>,
        label_weights: &[f32],
    ) -> Result<Self> {
        let y_pred = if y_pred.rank() < 2 { y_pred.reshape([-1, 1]) } else { y_pred.clone() };
        let by_label = (!label_weights.is_empty()).then(|| Tensor::new(label_weights, y_pred.device()));
        let weights = product(weighting.weights_for(y_pred.shape())?, by_label);
        let weights =
            weights.map_or_else(|| y_pred.ones_like(), |weights| weights.broadcast_to(y_pred.shape()));
        Ok(Self { truth: targets::dense(y_true, &y_pred)?.not_equal(0.0), weights, y_pred })
    }

    /// Only those for one label, if one is given.
    pub fn of_class(self, class_id: Option<usize>) -> Result<Self> {
        let Some(class) = class_id else { return Ok(self) };
        in_range("class_id", class, ..self.y_pred.dim(-1))?;
        let pick = |all: &Tensor| all.reshape([-1, all.dim(-1) as isize]).slice((.., class..=class));
        Ok(Self { y_pred: pick(&self.y_pred), truth: pick(&self.truth), weights: pick(&self.weights) })
    }
}

impl Thresholds<'_> {
    fn len(&self) -> usize {
        match *self {
            Self::Listed(thresholds) => thresholds.len(),
            Self::Even(count) => count,
        }
    }

    /// The weight of the false and the true samples that exceed each number of thresholds, for each label apart or
    /// for all together.
    pub fn histogram(&self, verdicts: &Verdicts, each_label: bool) -> Result<Tensor> {
        let Verdicts { y_pred, truth, weights } = verdicts;
        let device = y_pred.device();
        let exceeded = match *self {
            Self::Listed(thresholds) => {
                y_pred.expand_dims(-1).greater(Tensor::new(thresholds, device)).sum(-1)
            }
            Self::Even(count) => {
                in_range("num_thresholds", count, 2..=1 << 20)?;
                (y_pred.clip(0.0, 1.0) * (count - 1) as f32).ceil().cast(DType::I32)
            }
        };
        let (labels, bins) = (if each_label { y_pred.dim(-1) } else { 1 }, 2 * (self.len() + 1));
        let bin = exceeded * 2 + truth.cast(DType::I32) + Tensor::arange(labels, device) * bins as i32;
        Ok(Tensor::zeros([labels * bins], device).scatter_add(&bin.flatten(), &weights.flatten(), 0))
    }

    /// For each label of a summed histogram, the outcomes when 0, 1, 2 and so on up to all of the thresholds
    /// must be exceeded.
    pub fn outcomes(&self, totals: &[f64]) -> impl Iterator<Item = Vec<Confusion>> {
        totals.chunks(2 * (self.len() + 1)).map(|histogram| {
            let bins = histogram.as_chunks::<2>().0;
            let running = |sum: &mut [f64; 2], bin: &[f64; 2]| {
                *sum = [sum[0] + bin[0], sum[1] + bin[1]];
                Some(*sum)
            };
            let below = [[0.0; 2]].iter().chain(bins).scan([0.0; 2], running);
            let above: Vec<_> = bins.iter().rev().scan([0.0; 2], running).collect();
            let outcome = |([true_negatives, false_negatives], [false_positives, true_positives]): (
                [f64; 2],
                [f64; 2],
            )| {
                Confusion { true_positives, false_positives, true_negatives, false_negatives }
            };
            below.zip(above.into_iter().rev()).map(outcome).collect()
        })
    }
}

pub fn validate(thresholds: &[f32]) -> Result<()> {
    thresholds.iter().try_for_each(|&threshold| in_range("thresholds", threshold, 0.0..=1.0))
}
