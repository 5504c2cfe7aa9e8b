use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track};
use super::{Parameter, Step, UpdateRule};
use crate::options::{POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Divides each gradient by the root of its recent mean square.
    RMSprop(0.001) {
        /// The decay of the mean squared gradient.
        rho: f32 = 0.9,
        /// The share of the last step that carries over.
        momentum: f32 = 0.0,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
        /// Whether to divide by the standard deviation instead.
        centered: bool = false,
    }
}

impl UpdateRule for RMSprop {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(1 + usize::from(self.momentum > 0.0) + usize::from(self.centered), 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [square, others @ ..] = slots else { unreachable!("RMSprop has at least one slot") };
        let (velocity, mean) = others.split_at_mut(usize::from(self.momentum > 0.0));
        track(square, &gradient.square(), self.rho);
        let mut spread = square.clone();
        if let [mean] = mean {
            track(mean, gradient, self.rho);
            // Rounding can leave the variance of a steady gradient below zero.
            spread = (spread - mean.square()).relu();
        }
        let descent = gradient * &step.learning_rate / (spread + self.epsilon).sqrt();
        let [velocity] = velocity else { return weight - descent };
        *velocity = (&*velocity * self.momentum + descent).flush_subnormals();
        weight - &*velocity
    }

    fn interleaved_slots(&self) -> usize {
        1
    }

    fn validate(&self) -> Result<()> {
        in_range("rho", self.rho, 0.0..=1.0)?;
        in_range("momentum", self.momentum, 0.0..=1.0)?;
        in_range("epsilon", self.epsilon, POSITIVE)
    }
}
