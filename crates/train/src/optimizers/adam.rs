use quadrel_core_tensor::{Result, Tensor};

use super::rule::{rule, track, validate_moments};
use super::{Parameter, Step, UpdateRule};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Adam (Kingma and Ba, 2014), with `epsilon` added before the bias correction, as Keras does.
    Adam(0.001) {
        /// The decay of the mean gradient.
        beta_1: f32 = 0.9,
        /// The decay of the mean squared gradient.
        beta_2: f32 = 0.999,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
        /// Whether to divide by the largest mean square so far (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
    }
}

impl UpdateRule for Adam {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(2 + usize::from(self.amsgrad), 0.0)
    }

    fn interleaved_slots(&self) -> usize {
        2
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square, largest @ ..] = slots else { unreachable!("Adam has two slots or three") };
        let rate = &step.learning_rate * step.bias_correction(self.beta_2).sqrt()
            / step.bias_correction(self.beta_1);
        track(mean, gradient, self.beta_1);
        track(square, &gradient.square(), self.beta_2);
        let mut scale = &*square;
        if let [largest] = largest {
            *largest = largest.maximum(scale);
            scale = largest;
        }
        weight - &*mean / (scale.sqrt() + self.epsilon) * rate
    }

    fn validate(&self) -> Result<()> {
        validate_moments(self.beta_1, self.beta_2, self.epsilon)
    }
}

rule! {
    /// [`Adam`] with weight decay that bypasses the moments (Loshchilov and Hutter, 2019).
    AdamW(0.001) {
        /// Each step shrinks each weight by this share times the learning rate.
        weight_decay: f32 = 0.004,
        /// The decay of the mean gradient.
        beta_1: f32 = 0.9,
        /// The decay of the mean squared gradient.
        beta_2: f32 = 0.999,
        /// What keeps the division finite.
        epsilon: f32 = 1e-7,
        /// Whether to divide by the largest mean square so far (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
    }
}

impl UpdateRule for AdamW {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        self.adam().slots(weight)
    }

    fn interleaved_slots(&self) -> usize {
        2
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        self.adam().update(step, weight, gradient, slots)
    }

    fn validate(&self) -> Result<()> {
        in_range("weight_decay", self.weight_decay, NOT_NEGATIVE)?;
        self.adam().validate()
    }

    fn decay_of(&self, _: &dyn Parameter, asked: Option<f32>) -> Option<f32> {
        asked.or(Some(self.weight_decay))
    }
}

impl AdamW {
    fn adam(&self) -> Adam {
        let Self { beta_1, beta_2, epsilon, amsgrad, .. } = *self;
        Adam { learning_rate: self.learning_rate(), beta_1, beta_2, epsilon, amsgrad }
    }
}
