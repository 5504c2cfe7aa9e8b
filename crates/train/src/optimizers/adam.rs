use quadrel_core_tensor::{Result, Tensor};

use super::{Step, UpdateRule, in_range};

/// Adam (Kingma and Ba, 2014), with `epsilon` added before the bias correction, as Keras does.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    learning_rate: f32,
    beta_1: f32,
    beta_2: f32,
    epsilon: f32,
    amsgrad: bool,
}

/// A learning rate of 0.001.
impl Default for Adam {
    fn default() -> Self {
        Self::new(1e-3)
    }
}

impl Adam {
    /// Adam with Keras's defaults.
    pub fn new(learning_rate: f32) -> Self {
        Self { learning_rate, beta_1: 0.9, beta_2: 0.999, epsilon: 1e-7, amsgrad: false }
    }

    /// The decay of the mean gradient, by default 0.9.
    pub fn beta_1(self, beta_1: f32) -> Self {
        Self { beta_1, ..self }
    }

    /// The decay of the mean squared gradient, by default 0.999.
    pub fn beta_2(self, beta_2: f32) -> Self {
        Self { beta_2, ..self }
    }

    /// What keeps the division finite, by default 1e-7.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Whether to divide by the largest mean square so far (Reddi, Kale and Kumar, 2018).
    pub fn amsgrad(self, amsgrad: bool) -> Self {
        Self { amsgrad, ..self }
    }
}

impl UpdateRule for Adam {
    fn learning_rate(&self) -> f32 {
        self.learning_rate
    }

    fn slots(&self) -> usize {
        2 + usize::from(self.amsgrad)
    }

    fn validate(&self) -> Result<()> {
        in_range("beta_1", self.beta_1, 0.0..1.0)?;
        in_range("beta_2", self.beta_2, 0.0..1.0)?;
        in_range("epsilon", self.epsilon, f32::MIN_POSITIVE..f32::INFINITY)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square, largest @ ..] = slots else { unreachable!("Adam has two slots or three") };
        let unbiased = |beta: f32| -(&step.number * beta.ln()).expm1();
        let rate = &step.learning_rate * unbiased(self.beta_2).sqrt() / unbiased(self.beta_1);

        *mean = ((gradient - &*mean) * (1.0 - self.beta_1) + &*mean).flush_subnormals();
        *square = ((gradient.square() - &*square) * (1.0 - self.beta_2) + &*square).flush_subnormals();
        let mut scale = &*square;
        if let [largest] = largest {
            *largest = largest.maximum(scale);
            scale = largest;
        }
        weight - &*mean / (scale.sqrt() + self.epsilon) * rate
    }
}
