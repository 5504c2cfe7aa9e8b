use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track};
use super::{Parameter, Step, UpdateRule};
use crate::options::{POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Adadelta (Zeiler, 2012). The paper has a learning rate of 1.
    Adadelta(0.001) {
        /// The decay of both mean squares.
        rho: f32 = 0.95,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for Adadelta {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(2, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [gradients, moves] = slots else { unreachable!("Adadelta has two slots") };
        let root = |square: &Tensor| (square + self.epsilon).sqrt();
        track(gradients, &gradient.square(), self.rho);
        let descent = root(moves) * gradient / root(gradients);
        track(moves, &descent.square(), self.rho);
        weight - descent * &step.learning_rate
    }

    fn validate(&self) -> Result<()> {
        in_range("rho", self.rho, 0.0..=1.0)?;
        in_range("epsilon", self.epsilon, POSITIVE)
    }
}
