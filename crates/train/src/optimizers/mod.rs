//! An [`UpdateRule`] is the formula, and an [`Optimizer`] holds its state.

mod adam;
mod sgd;

use std::collections::hash_map::Entry;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_core_tensor::{
    DType, Device, Error, Result, Tape, Tensor, Variable, VariableId, checked, untraced,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::adam::Adam;
pub use self::sgd::SGD;

/// How one weight moves, given its gradient.
pub trait UpdateRule: Send + Sync + 'static {
    /// The learning rate to start with.
    fn learning_rate(&self) -> f32;

    /// How many tensors it keeps for each weight. They have the weight's shape, and start at zero.
    fn slots(&self) -> usize;

    /// Checks its options.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// The weight's next value. The slots' next values replace them in `slots`.
    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor;
}

/// The scalars of one step. They are tensors, so a replayed step sees them change.
#[non_exhaustive]
pub struct Step {
    /// The current learning rate.
    pub learning_rate: Tensor,
    /// 1.0 on the first step.
    pub number: Tensor,
}

/// An update rule and its state. `compile` makes one from a rule; a custom loop uses one directly.
///
/// State belongs to each weight's identity, not to its position, so one optimizer can serve several models.
pub struct Optimizer {
    rule: Arc<dyn UpdateRule>,
    state: Mutex<State>,
}

struct State {
    learning_rate: f32,
    /// Created by the first step, on the weights' device.
    counters: Option<Counters>,
    slots: FxHashMap<VariableId, Vec<Variable>>,
}

struct Counters {
    learning_rate: Variable,
    iterations: Variable,
}

impl<R: UpdateRule> From<R> for Optimizer {
    fn from(rule: R) -> Self {
        Self::new(rule)
    }
}

impl Optimizer {
    /// An optimizer that has taken no step.
    pub fn new(rule: impl UpdateRule) -> Self {
        let state =
            State { learning_rate: rule.learning_rate(), counters: None, slots: FxHashMap::default() };
        Self { rule: Arc::new(rule), state: Mutex::new(state) }
    }

    /// Checks the rule's options.
    pub fn validate(&self) -> Result<()> {
        validate_learning_rate(self.learning_rate())?;
        self.rule.validate()
    }

    /// Takes one step down the gradient of `loss`, and returns the loss from before it.
    pub fn minimize(&self, weights: &[Variable], loss: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let tape = Tape::start();
        let loss = loss()?;
        self.apply(weights, &tape.gradients(&loss, weights)?)?;
        Ok(loss)
    }

    /// Takes one step, with one gradient for each weight. After an error, nothing has changed.
    pub fn apply(&self, weights: &[Variable], gradients: &[Tensor]) -> Result<()> {
        self.validate()?;
        validate_gradients(weights, gradients)?;
        let Some(first) = weights.first() else { return Ok(()) };

        let state = &mut *self.state.lock();
        untraced(|| state.build(weights, self.rule.slots(), first.device()))?;
        let Counters { learning_rate, iterations } = state.counters.as_ref().expect("they were just built");
        let assignments = checked(|| {
            let number = iterations.value() + 1;
            let step = Step { learning_rate: learning_rate.value(), number: number.cast(DType::F32) };
            let mut assignments = vec![(iterations, number)];
            for (weight, gradient) in weights.iter().zip(gradients) {
                let slots = &state.slots[&weight.id()];
                let mut values: Vec<_> = slots.iter().map(Variable::value).collect();
                assignments.push((weight, self.rule.update(&step, &weight.value(), gradient, &mut values)));
                assignments.extend(slots.iter().zip(values));
            }
            Ok(assignments)
        })?;
        assignments.iter().try_for_each(|(_, value)| value.check())?;
        assignments.iter().try_for_each(|(variable, value)| variable.assign(value))
    }

    /// The current learning rate.
    pub fn learning_rate(&self) -> f32 {
        self.state.lock().learning_rate
    }

    /// Changes the learning rate. Nothing is traced or compiled again.
    pub fn set_learning_rate(&self, learning_rate: f32) -> Result<()> {
        validate_learning_rate(learning_rate)?;
        let mut state = self.state.lock();
        if let Some(Counters { learning_rate: variable, .. }) = &state.counters {
            variable.assign(&Tensor::new(learning_rate, variable.device()))?;
        }
        state.learning_rate = learning_rate;
        Ok(())
    }

    /// How many steps it has taken.
    pub fn iterations(&self) -> Result<i32> {
        self.state.lock().counters.as_ref().map_or(Ok(0), |counters| counters.iterations.value().to_scalar())
    }

    /// A share of each variable that it holds.
    pub fn variables(&self) -> Vec<Variable> {
        let state = self.state.lock();
        let counters =
            state.counters.iter().flat_map(|counters| [&counters.iterations, &counters.learning_rate]);
        counters.chain(state.slots.values().flatten()).map(Variable::share).collect()
    }

    /// Frees the state of every weight but these.
    pub fn retain(&self, weights: impl IntoIterator<Item = VariableId>) {
        let kept: FxHashSet<_> = weights.into_iter().collect();
        self.state.lock().slots.retain(|weight, _| kept.contains(weight));
    }

    /// An independent optimizer in the same state, for copies of the weights. `weights` pairs each original
    /// with its copy, and `copy` copies a variable.
    pub fn fork(
        &self,
        weights: impl IntoIterator<Item = (VariableId, VariableId)>,
        mut copy: impl FnMut(&Variable) -> Variable,
    ) -> Self {
        let state = self.state.lock();
        let counters = state.counters.as_ref().map(|counters| Counters {
            learning_rate: copy(&counters.learning_rate),
            iterations: copy(&counters.iterations),
        });
        let forked = |(old, new)| Some((new, state.slots.get(&old)?.iter().map(&mut copy).collect()));
        let state = State {
            learning_rate: state.learning_rate,
            counters,
            slots: weights.into_iter().filter_map(forked).collect(),
        };
        Self { rule: Arc::clone(&self.rule), state: Mutex::new(state) }
    }
}

impl State {
    fn build(&mut self, weights: &[Variable], slots: usize, device: &Device) -> Result<()> {
        if self.counters.is_none() {
            let learning_rate = Variable::new(&Tensor::new(self.learning_rate, device))?;
            self.counters =
                Some(Counters { learning_rate, iterations: Variable::new(&Tensor::new(0, device))? });
        }
        for weight in weights {
            if let Entry::Vacant(entry) = self.slots.entry(weight.id()) {
                let zeros =
                    (0..slots).map(|_| Variable::new(&Tensor::zeros(weight.shape(), weight.device())));
                entry.insert(zeros.collect::<Result<_>>()?);
            }
        }
        Ok(())
    }
}

fn validate_gradients(weights: &[Variable], gradients: &[Tensor]) -> Result<()> {
    if gradients.len() != weights.len() {
        return Err(Error::argument(
            "gradients",
            format_args!("{}, one for each weight", weights.len()),
            gradients.len(),
        ));
    }
    let mut seen = FxHashSet::default();
    for (index, (weight, gradient)) in weights.iter().zip(gradients).enumerate() {
        if !seen.insert(weight.id()) {
            return Err(Error::argument(
                "weights",
                "each variable once",
                format_args!("a repeat at index {index}"),
            ));
        }
        if gradient.spec() != weight.spec() {
            return Err(Error::argument(format_args!("gradients[{index}]"), weight.spec(), gradient.spec()));
        }
    }
    Ok(())
}

fn validate_learning_rate(learning_rate: f32) -> Result<()> {
    in_range("learning_rate", learning_rate, 0.0..f32::INFINITY)
}

fn in_range(option: &str, value: f32, range: impl RangeBounds<f32> + Debug) -> Result<()> {
    if range.contains(&value) {
        Ok(())
    } else {
        Err(Error::argument(option, format_args!("a number in {range:?}"), value))
    }
}
