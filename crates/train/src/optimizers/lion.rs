use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track};
use super::{Parameter, Step, UpdateRule};
use crate::options::{POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Moves each element by the learning rate, against the sign of its momentum (Chen and others, 2023).
    Lion(0.001) {
        /// The momentum's share in the direction of a step.
        beta_1: f32 = 0.9,
        /// The decay of the momentum.
        beta_2: f32 = 0.99,
    }
}

impl UpdateRule for Lion {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(1, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let direction = (&slots[0] * self.beta_1 + gradient * (1.0 - self.beta_1)).sign();
        track(&mut slots[0], gradient, self.beta_2);
        weight - direction * &step.learning_rate
    }

    fn validate(&self) -> Result<()> {
        in_range("beta_1", self.beta_1, POSITIVE)?;
        in_range("beta_1", self.beta_1, ..=1.0)?;
        in_range("beta_2", self.beta_2, 0.0..=1.0)
    }
}
