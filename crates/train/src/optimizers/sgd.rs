use quadrel_core_tensor::{Error, Result, Tensor};

use super::rule::rule;
use super::{Parameter, Step, UpdateRule};
use crate::options::in_range;
use crate::schedules::LearningRate;

rule! {
    /// Gradient descent, optionally with momentum.
    SGD(0.01) {
        /// The share of the last step that carries over, from 0 to 1.
        momentum: f32 = 0.0,
        /// Whether to look ahead along the momentum.
        nesterov: bool = false,
    }
}

impl UpdateRule for SGD {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(usize::from(self.momentum > 0.0), 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let descent = gradient * &step.learning_rate;
        let [velocity] = slots else { return weight - descent };
        *velocity = (&*velocity * self.momentum - &descent).flush_subnormals();
        if self.nesterov { weight + (&*velocity * self.momentum - descent) } else { weight + &*velocity }
    }

    fn validate(&self) -> Result<()> {
        if self.nesterov && self.momentum == 0.0 {
            return Err(Error::argument("momentum", "more than 0, since `nesterov` is set", 0));
        }
        in_range("momentum", self.momentum, 0.0..=1.0)
    }
}
