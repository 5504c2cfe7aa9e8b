use std::sync::{Arc, OnceLock};

use quadrel_core_tensor::{Result, Rng, Tensor, Variable};

/// A module's weight. It starts empty, and [`Call::weight`](crate::Call::weight) fills it on first use.
#[derive(Debug)]
pub struct Weight(pub(crate) Arc<WeightCell>);

#[derive(Debug)]
pub(crate) struct WeightCell {
    pub variable: OnceLock<Variable>,
    pub learned: bool,
}

/// A weight that optimizers update.
impl Default for Weight {
    fn default() -> Self {
        Self::with(None, true)
    }
}

impl Weight {
    /// A weight that optimizers leave alone, such as a running mean.
    pub fn non_trainable() -> Self {
        Self::with(None, false)
    }

    /// A trainable weight that starts as `value` instead of being initialized.
    pub fn new(value: &Tensor) -> Result<Self> {
        Ok(Self::with(Some(Variable::new(value)?), true))
    }

    /// The same weight, for another layer to hold. That ties the two, whether or not it has a value yet.
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Its variable, once it has been built.
    pub fn variable(&self) -> Option<&Variable> {
        self.0.variable.get()
    }

    pub(crate) fn with(variable: Option<Variable>, learned: bool) -> Self {
        Self(Arc::new(WeightCell { variable: variable.map(OnceLock::from).unwrap_or_default(), learned }))
    }

    /// Tells it from other weights for as long as it lives.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// A module's random generator. It starts empty, and [`Call::rng`](crate::Call::rng) seeds it on first use.
///
/// A clone makes the same draws as its source, independently.
#[derive(Debug, Default)]
pub struct Randomness(pub(crate) OnceLock<Rng>);
