use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track, validate_moments};
use super::{Parameter, Step, UpdateRule};
use crate::schedules::{LearningRate, power};

rule! {
    /// Adam with Nesterov momentum (Dozat, 2016).
    Nadam(0.001) {
        /// The decay of the mean gradient.
        beta_1: f32 = 0.9,
        /// The decay of the mean squared gradient.
        beta_2: f32 = 0.999,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for Nadam {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(2, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square] = slots else { unreachable!("Nadam has two slots") };
        let (product, now, next) =
            (&step.shared[0], self.momentum(&step.number), self.momentum(&(&step.number + 1.0)));
        track(mean, gradient, self.beta_1);
        track(square, &gradient.square(), self.beta_2);
        let ahead = &*mean * (&next / (1.0 - product * &next)) + gradient * ((1.0 - now) / (1.0 - product));
        weight
            - ahead * &step.learning_rate
                / ((&*square / step.bias_correction(self.beta_2)).sqrt() + self.epsilon)
    }

    fn validate(&self) -> Result<()> {
        validate_moments(self.beta_1, self.beta_2, self.epsilon)
    }

    /// The product of every step's momentum.
    fn shared(&self) -> Vec<f32> {
        vec![1.0]
    }

    fn advance(&self, step: &mut Step) {
        step.shared[0] *= self.momentum(&step.number);
    }
}

impl Nadam {
    /// It warms up from half of `beta_1`.
    fn momentum(&self, number: &Tensor) -> Tensor {
        (1.0 - power(0.96, number) * 0.5) * self.beta_1
    }
}
