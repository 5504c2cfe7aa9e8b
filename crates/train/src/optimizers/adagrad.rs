use quadrel_core_tensor::{Result, Tensor};

use super::rule::rule;
use super::{Parameter, Step, UpdateRule};
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Divides each gradient by the root of the sum of all its squares so far (Duchi, Hazan and Singer, 2011).
    Adagrad(0.001) {
        /// What the sum of squared gradients starts at.
        initial_accumulator_value: f32 = 0.1,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for Adagrad {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(1, self.initial_accumulator_value)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        slots[0] += gradient.square();
        weight - gradient * &step.learning_rate / (&slots[0] + self.epsilon).sqrt()
    }

    fn validate(&self) -> Result<()> {
        in_range("initial_accumulator_value", self.initial_accumulator_value, NOT_NEGATIVE)?;
        in_range("epsilon", self.epsilon, POSITIVE)
    }
}
