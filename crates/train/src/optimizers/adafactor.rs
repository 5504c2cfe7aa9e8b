use quadrel_core_tensor::{Result, Tensor};

use super::rule::rule;
use super::{Parameter, Step, UpdateRule};
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Adafactor (Shazeer and Stern, 2018), which estimates a matrix's mean squares from those of its rows and
    /// columns.
    ///
    /// The learning rate is at most `1 / sqrt(step)`, which in Keras holds whatever `relative_step` says.
    Adafactor(0.001) {
        /// The mean squares move toward each gradient's by the step number to this power.
        beta_2_decay: f32 = -0.8,
        /// What keeps the division finite.
        epsilon_1: f32 = 1e-30,
        /// The least size that a weight is taken to have. Steps are relative to that size.
        epsilon_2: f32 = 1e-3,
        /// The largest root mean square of an update.
        clip_threshold: f32 = 1.0,
    }
}

impl UpdateRule for Adafactor {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        let (shape, device) = (weight.variable().shape(), weight.variable().device());
        let without = |axis: Option<usize>| axis.map_or([].into(), |axis| shape.splice(axis..axis + 1, &[]));
        let rows = shape.rank().checked_sub(2);
        [without(rows.map(|axis| axis + 1)), without(rows), shape.clone()]
            .map(|it| Tensor::zeros(it, device))
            .into()
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [rows, columns, square] = slots else { unreachable!("Adafactor has three slots") };
        let share = step.number.pow(self.beta_2_decay);
        let follow =
            |average: &mut Tensor, value: Tensor| *average = &*average * (1.0 - &share) + value * &share;
        let squared = gradient.square() + self.epsilon_1;
        if weight.rank() < 2 {
            follow(square, squared);
        } else {
            follow(rows, squared.mean(-1));
            follow(columns, squared.mean(-2));
            *square = (&*rows / rows.mean_keep_dims(-1)).expand_dims(-1) * columns.expand_dims(-2);
        }
        let size = |x: &Tensor| x.square().mean(..).sqrt();
        let rate = size(weight).maximum(self.epsilon_2) * step.learning_rate.minimum(step.number.rsqrt());
        // The product of a row's and a column's `epsilon_1` can round to zero.
        let descent = gradient / square.maximum(f32::MIN_POSITIVE).sqrt();
        weight - &descent * (rate / (size(&descent) / self.clip_threshold).maximum(1.0))
    }

    fn validate(&self) -> Result<()> {
        in_range("beta_2_decay", self.beta_2_decay, ..=0.0)?;
        in_range("epsilon_1", self.epsilon_1, POSITIVE)?;
        in_range("epsilon_2", self.epsilon_2, NOT_NEGATIVE)?;
        in_range("clip_threshold", self.clip_threshold, POSITIVE)
    }
}
