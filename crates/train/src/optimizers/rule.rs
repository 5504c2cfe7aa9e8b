//! What a formula is given and gives back, and the pieces that several formulas share.

use std::any::Any;

use quadrel_core_tensor::{Result, Tensor, Variable};

use crate::options::{POSITIVE, in_range};
use crate::schedules::LearningRate;

/// How one weight moves, given its gradient. Clipping, decay, accumulation, averaging and constraints are done
/// around it.
pub trait UpdateRule: Any + Send + Sync {
    /// The learning rate to start with.
    fn learning_rate(&self) -> LearningRate;

    /// The first values of the tensors that it keeps for a weight.
    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor>;

    /// The weight's next value. The slots' next values replace them in `slots`.
    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor;

    /// Checks its options.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// How fast a weight decays, given what [`weight_decay`](super::IntoOptimizer::weight_decay) asked for.
    fn decay_of(&self, _weight: &dyn Parameter, asked: Option<f32>) -> Option<f32> {
        asked
    }

    /// How many of a weight's slots Keras lists together. Each further kind follows for all weights.
    fn interleaved_slots(&self) -> usize {
        usize::MAX
    }

    /// The first values of the scalars that it keeps for all weights together.
    fn shared(&self) -> Vec<f32> {
        Vec::new()
    }

    /// Moves [`Step::shared`] on, before any weight is updated.
    fn advance(&self, _step: &mut Step) {}
}

/// The scalars of one step. They are tensors, so a replayed step sees them change.
#[non_exhaustive]
pub struct Step {
    /// The current learning rate.
    pub learning_rate: Tensor,
    /// 1.0 on the first step.
    pub number: Tensor,
    /// See [`UpdateRule::shared`].
    pub shared: Vec<Tensor>,
}

impl Step {
    /// `1 - beta^number`: the weight that a moving average which began at zero has gathered.
    pub fn bias_correction(&self, beta: f32) -> Tensor {
        -(&self.number * beta.ln()).expm1()
    }
}

/// What an optimizer moves: a variable, or a path and a variable for the options that go by name.
pub trait Parameter {
    /// The variable.
    fn variable(&self) -> &Variable;

    /// Such as `encoder/dense/kernel`.
    fn path(&self) -> Option<&str> {
        None
    }

    /// This many slots of its shape, filled with `value`.
    fn filled(&self, slots: usize, value: f32) -> Vec<Tensor> {
        (0..slots).map(|_| Tensor::full(self.variable().shape(), value, self.variable().device())).collect()
    }
}

impl Parameter for Variable {
    fn variable(&self) -> &Variable {
        self
    }
}

impl Parameter for (String, Variable) {
    fn variable(&self) -> &Variable {
        &self.1
    }

    fn path(&self) -> Option<&str> {
        Some(&self.0)
    }
}

/// Declares a rule whose `new` takes the learning rate, and whose `default` has Keras's.
macro_rules! rule {
    ($(#[$doc:meta])* $name:ident($rate:literal) $options:tt) => {
        $crate::options! {
            $(#[$doc])*
            $name(
                learning_rate: $crate::schedules::LearningRate as impl Into<$crate::schedules::LearningRate>
            ) $options
        }

        #[doc = concat!("A learning rate of ", $rate, ".")]
        impl Default for $name {
            fn default() -> Self {
                Self::new($rate)
            }
        }
    };
}
pub(super) use rule;

/// Moves a moving average, of which the share `decay` stays, toward `value`.
pub fn track(average: &mut Tensor, value: &Tensor, decay: f32) {
    *average = ((value - &*average) * (1.0 - decay) + &*average).flush_subnormals();
}

pub(super) fn norm(x: &Tensor) -> Tensor {
    x.square().sum(..).sqrt()
}

pub(super) fn validate_moments(beta_1: f32, beta_2: f32, epsilon: f32) -> Result<()> {
    in_range("beta_1", beta_1, 0.0..1.0)?;
    in_range("beta_2", beta_2, 0.0..1.0)?;
    in_range("epsilon", epsilon, POSITIVE)
}
