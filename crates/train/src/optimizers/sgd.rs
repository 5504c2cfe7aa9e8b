use quadrel_core_tensor::{Error, Result, Tensor};

use super::{Step, UpdateRule, in_range};

/// Gradient descent, optionally with momentum.
#[derive(Clone, Copy, Debug)]
pub struct SGD {
    learning_rate: f32,
    momentum: f32,
    nesterov: bool,
}

/// A learning rate of 0.01.
impl Default for SGD {
    fn default() -> Self {
        Self::new(0.01)
    }
}

impl SGD {
    /// Plain descent.
    pub fn new(learning_rate: f32) -> Self {
        Self { learning_rate, momentum: 0.0, nesterov: false }
    }

    /// The share of the last step that carries over, from 0 to 1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Whether to look ahead along the momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }
}

impl UpdateRule for SGD {
    fn learning_rate(&self) -> f32 {
        self.learning_rate
    }

    fn slots(&self) -> usize {
        usize::from(self.momentum > 0.0)
    }

    fn validate(&self) -> Result<()> {
        if self.nesterov && self.momentum == 0.0 {
            return Err(Error::argument("momentum", "more than 0, since `nesterov` is set", 0));
        }
        in_range("momentum", self.momentum, 0.0..=1.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let descent = gradient * &step.learning_rate;
        let [velocity] = slots else { return weight - descent };
        *velocity = (&*velocity * self.momentum - &descent).flush_subnormals();
        if self.nesterov { weight + (&*velocity * self.momentum - descent) } else { weight + &*velocity }
    }
}
