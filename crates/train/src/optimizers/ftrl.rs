use quadrel_core_tensor::{Result, Tensor};

use super::rule::rule;
use super::{Parameter, Step, UpdateRule};
use crate::options::{NOT_NEGATIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Follow the regularized leader (McMahan and others, 2013), for wide linear models.
    Ftrl(0.001) {
        /// The rate goes with the sum of squared gradients to this power. 0 keeps it fixed.
        learning_rate_power: f32 = -0.5,
        /// What the sum of squared gradients starts at.
        initial_accumulator_value: f32 = 0.1,
        /// What pulls weights to exactly zero.
        l1_regularization_strength: f32 = 0.0,
        /// What steadies the weights.
        l2_regularization_strength: f32 = 0.0,
        /// A penalty on their size.
        l2_shrinkage_regularization_strength: f32 = 0.0,
        /// What keeps the first rates from being too high.
        beta: f32 = 0.0,
    }
}

impl UpdateRule for Ftrl {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        [weight.filled(1, self.initial_accumulator_value), weight.filled(1, 0.0)].concat()
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [squares, linear] = slots else { unreachable!("Ftrl has two slots") };
        let (rate, l1) = (&step.learning_rate, self.l1_regularization_strength);
        let before = squares.pow(-self.learning_rate_power);
        *squares += gradient.square();
        let after = squares.pow(-self.learning_rate_power);
        *linear += gradient + weight * (2.0 * self.l2_shrinkage_regularization_strength)
            - (&after - before) / rate * weight;
        (linear.clip(-l1, l1) - &*linear)
            / ((after + self.beta) / rate + 2.0 * self.l2_regularization_strength)
    }

    fn validate(&self) -> Result<()> {
        in_range("learning_rate_power", self.learning_rate_power, ..=0.0)?;
        in_range("initial_accumulator_value", self.initial_accumulator_value, NOT_NEGATIVE)?;
        in_range("l1_regularization_strength", self.l1_regularization_strength, NOT_NEGATIVE)?;
        in_range("l2_regularization_strength", self.l2_regularization_strength, NOT_NEGATIVE)?;
        in_range(
            "l2_shrinkage_regularization_strength",
            self.l2_shrinkage_regularization_strength,
            NOT_NEGATIVE,
        )?;
        in_range("beta", self.beta, NOT_NEGATIVE)
    }
}
