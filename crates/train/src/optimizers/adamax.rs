use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track, validate_moments};
use super::{Parameter, Step, UpdateRule};
use crate::schedules::LearningRate;

rule! {
    /// Adam with the largest recent gradient in place of the root mean square (Kingma and Ba, 2014).
    Adamax(0.001) {
        /// The decay of the mean gradient.
        beta_1: f32 = 0.9,
        /// The decay of the largest gradient.
        beta_2: f32 = 0.999,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for Adamax {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(2, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, largest] = slots else { unreachable!("Adamax has two slots") };
        track(mean, gradient, self.beta_1);
        *largest = (&*largest * self.beta_2).maximum(gradient.abs()).flush_subnormals();
        weight
            - &*mean / (&*largest + self.epsilon) * (&step.learning_rate / step.bias_correction(self.beta_1))
    }

    fn validate(&self) -> Result<()> {
        validate_moments(self.beta_1, self.beta_2, self.epsilon)
    }
}
