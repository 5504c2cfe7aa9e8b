use quadrel_core_tensor::{Result, Tensor};

use super::rule::{norm, rule, track, validate_moments};
use super::{Parameter, Step, UpdateRule};
use crate::schedules::LearningRate;

rule! {
    /// Adam, with each weight's step scaled to that weight's norm (You and others, 2019).
    Lamb(0.001) {
        /// The decay of the mean gradient.
        beta_1: f32 = 0.9,
        /// The decay of the mean squared gradient.
        beta_2: f32 = 0.999,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for Lamb {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(2, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square] = slots else { unreachable!("Lamb has two slots") };
        track(mean, gradient, self.beta_1);
        track(square, &gradient.square(), self.beta_2);
        let descent = &*mean
            / step.bias_correction(self.beta_1)
            / ((&*square / step.bias_correction(self.beta_2)).sqrt() + self.epsilon);
        let (size, length) = (norm(weight), norm(&descent));
        let trust = (size.greater(0.0) & length.greater(0.0)).select(size / length, 1.0);
        weight - descent * (trust * &step.learning_rate)
    }

    fn validate(&self) -> Result<()> {
        validate_moments(self.beta_1, self.beta_2, self.epsilon)
    }
}
