use std::sync::{Arc, OnceLock};

use quadrel_core_tensor::{DType, Device, Result, Rng, Shape, Spec, Tensor, Variable};

use crate::quantization::Scaling;
use crate::{Config, Configurable, Constraint, Init, Regularizer};

/// A module's weight. It starts empty, and [`Call::weight`](crate::Call::weight) fills it on first use.
///
/// Of several initializers, regularizers or constraints on weights that are tied, the first counts.
#[derive(Debug)]
pub struct Weight {
    pub(crate) cell: Arc<WeightCell>,
    pub(crate) initializer: Option<Init>,
    pub(crate) regularizer: Option<Arc<dyn Regularizer>>,
    pub(crate) constraint: Option<Arc<dyn Constraint>>,
}

#[derive(Debug)]
pub(crate) struct WeightCell {
    pub variable: OnceLock<Variable>,
    pub learned: bool,
    /// Set by the first layer that can use it quantized.
    pub scaling: OnceLock<Scaling>,
    /// Present if it is quantized.
    pub scales: OnceLock<Weight>,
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

    /// How it gets its first value, in place of the default that its module gives to `Call::weight`.
    pub fn initializer(self, initializer: Init) -> Self {
        Self { initializer: Some(initializer), ..self }
    }

    /// A penalty on its value, which is added to the loss unless it is frozen.
    pub fn regularizer(self, regularizer: impl Regularizer) -> Self {
        Self { regularizer: Some(Arc::new(regularizer)), ..self }
    }

    /// What optimizers make it meet after each update.
    pub fn constraint(self, constraint: impl Constraint) -> Self {
        Self { constraint: Some(Arc::new(constraint)), ..self }
    }

    /// The same weight, for another layer to hold. That ties the two, whether or not it has a value yet.
    pub fn share(&self) -> Self {
        self.with_cell(Arc::clone(&self.cell))
    }

    /// `other`, with this weight's options wherever it has none.
    pub fn tied_to(self, other: Self) -> Self {
        Self {
            cell: other.cell,
            initializer: other.initializer.or(self.initializer),
            regularizer: other.regularizer.or(self.regularizer),
            constraint: other.constraint.or(self.constraint),
        }
    }

    /// Its variable, once it has been built.
    pub fn variable(&self) -> Option<&Variable> {
        self.cell.variable.get()
    }

    /// False for one made by [`non_trainable`](Self::non_trainable), or quantized.
    pub fn is_learned(&self) -> bool {
        self.cell.learned && !self.is_quantized()
    }

    /// Whether its variable holds `i8` codes.
    pub fn is_quantized(&self) -> bool {
        self.scales().is_some()
    }

    /// What its codes are divided by, if it is quantized. Its layer lists them after it, as `{name}_scale`.
    pub fn scales(&self) -> Option<&Self> {
        self.cell.scales.get()
    }

    /// Like [`reserve`](Self::reserve), as codes with scales of that shape.
    pub fn reserve_codes(&self, shape: &Shape, scales: &Shape, device: &Device) {
        self.cell.variable.get_or_init(|| {
            self.cell.scales.get_or_init(Self::non_trainable).reserve(scales, device);
            Variable::unfilled(Spec::new(shape, DType::I8), device)
        });
    }

    /// Builds it with this shape and no value, unless it is built. The value must be assigned before it is used.
    pub fn reserve(&self, shape: &Shape, device: &Device) -> &Variable {
        self.cell.variable.get_or_init(|| Variable::unfilled(Spec::new(shape, DType::F32), device))
    }

    pub(crate) fn with(variable: Option<Variable>, learned: bool) -> Self {
        let (variable, (scaling, scales)) =
            (variable.map(OnceLock::from).unwrap_or_default(), Default::default());
        let cell = WeightCell { variable, learned, scaling, scales };
        Self { cell: Arc::new(cell), initializer: None, regularizer: None, constraint: None }
    }

    /// The same options on another value.
    pub(crate) fn with_cell(&self, cell: Arc<WeightCell>) -> Self {
        let (regularizer, constraint) = (self.regularizer.clone(), self.constraint.clone());
        Self { cell, initializer: self.initializer.clone(), regularizer, constraint }
    }

    /// Gives it this value, which builds it if need be.
    pub(crate) fn assign(&self, value: &Tensor) -> Result<()> {
        let first = Variable::new(value)?;
        self.cell.variable.get_or_init(|| first).assign(value)
    }

    /// Whether its regularizer and its constraint suit this shape.
    pub(crate) fn check_options(&self, shape: &Shape) -> Result<()> {
        self.regularizer.iter().try_for_each(|regularizer| regularizer.check(shape))?;
        self.constraint.iter().try_for_each(|constraint| constraint.check(shape))
    }

    /// Hands its constraint to its variable, which is all that an optimizer sees.
    pub(crate) fn constrain(&self, variable: &Variable) {
        if let Some(constraint) = self.constraint.clone().filter(|_| !variable.has_constraint()) {
            variable.set_constraint(move |value| constraint.project(value));
        }
    }

    /// Tells it and those tied to it from other weights, for as long as it lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.cell).addr()
    }
}

/// A module's random generator. It starts empty, and [`Call::rng`](crate::Call::rng) seeds it on first use.
///
/// A clone makes the same draws as its source, independently.
#[derive(Debug, Default)]
pub struct Randomness {
    pub(crate) rng: OnceLock<Rng>,
    pub(crate) seed: Option<u64>,
}

impl Randomness {
    /// One that starts from this seed, instead of one from its model.
    pub fn seeded(seed: u64) -> Self {
        Self { rng: OnceLock::new(), seed: Some(seed) }
    }

    pub(crate) fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Its generator, once it has been seeded.
    pub fn rng(&self) -> Option<&Rng> {
        self.rng.get()
    }

    /// Makes it go on from the value that some generator's [`state`](Rng::state) had.
    pub fn restore(&self, state: &Tensor) -> Result<()> {
        let fresh = Rng::new(0, state.device())?;
        self.rng.get_or_init(|| fresh).state().assign(state)
    }
}

impl Configurable for Randomness {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        Ok(config.take("seed")?.map(Self::seeded).unwrap_or_default())
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        config.put_some("seed", &self.seed)
    }
}
