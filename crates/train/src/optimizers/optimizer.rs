use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_core_tensor::{
    DType, Device, Error, Result, Revision, Tape, Tensor, Variable, VariableId, checked, untraced,
};
use rustc_hash::FxHashSet;

use super::settings::Settings;
use super::state::{Kept, Scalars, State};
use super::{LossScaling, Parameter, UpdateRule};
use crate::schedules::LearningRate;

/// An update rule and its state. `compile` makes one from a rule; a custom loop uses one directly.
///
/// State belongs to each weight's identity, not to its position, so one optimizer can serve several models.
pub struct Optimizer {
    rule: Arc<dyn UpdateRule>,
    settings: Settings,
    state: Mutex<State>,
    /// Of the loss scaling, which traced steps depend on.
    revision: Revision,
}

impl<R: UpdateRule> From<R> for Optimizer {
    fn from(rule: R) -> Self {
        Self::new(rule)
    }
}

impl Optimizer {
    /// An optimizer that has taken no step.
    pub fn new(rule: impl UpdateRule) -> Self {
        let learning_rate = rule.learning_rate();
        Self::from_parts(Arc::new(rule), learning_rate, Settings::default())
    }

    /// Changes the options. What is kept depends on them, so it starts afresh.
    pub(super) fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        let State { learning_rate, loss_scaling, .. } = self.state.into_inner();
        Self { state: Mutex::new(State { loss_scaling, ..State::new(learning_rate) }), ..self }
    }

    /// Checks the options.
    pub fn validate(&self) -> Result<()> {
        self.state.lock().learning_rate.validate()?;
        self.settings.validate()?;
        self.rule.validate()
    }

    /// Creates its variables for these weights, as the first step otherwise would.
    pub fn build(&self, weights: &[impl Parameter]) -> Result<()> {
        self.validate()?;
        untraced(|| checked(|| self.state.lock().build(weights, &*self.rule, &self.settings)))
    }

    /// Creates only the step count and the other scalars.
    pub fn build_on(&self, device: &Device) -> Result<()> {
        untraced(|| self.state.lock().build_on(device, &*self.rule))
    }

    /// Takes one step down the gradient of `loss`, and returns the loss from before it.
    pub fn minimize(
        &self,
        weights: &[impl Parameter],
        loss: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let tape = Tape::start();
        let loss = loss()?;
        self.apply(weights, &self.gradients(tape, &loss, weights)?)?;
        Ok(loss)
    }

    /// Like [`Tape::gradients`], by way of the scaled loss if it has [`LossScaling`].
    pub fn gradients(&self, tape: Tape, loss: &Tensor, weights: &[impl Parameter]) -> Result<Vec<Tensor>> {
        let sources = weights.iter().map(Parameter::variable);
        self.loss_scaling().map_or(Ok(()), |_| self.build_on(loss.device()))?;
        let Some(scaler) = self.scalars().and_then(|it| it.scaler) else {
            return tape.gradients(loss, sources);
        };
        let scale = scaler.scale.value();
        checked(|| Ok(tape.gradients(&(loss * &scale), sources)?.into_iter().map(|it| it / &scale).collect()))
    }

    /// Its loss scaling, if it has any. Training gives it the default if a layer computes in `f16`.
    pub fn loss_scaling(&self) -> Option<LossScaling> {
        self.revision.observe();
        self.state.lock().loss_scaling
    }

    /// Scales the loss in [`minimize`](Self::minimize), [`gradients`](Self::gradients) and `fit`.
    pub fn set_loss_scaling(&self, scaling: LossScaling) -> Result<()> {
        scaling.validate()?;
        let mut state = self.state.lock();
        if state.scalars.as_ref().is_some_and(|it| it.scaler.is_some()) {
            return Err(Error::op("set_loss_scaling", "the optimizer has begun to scale its loss already"));
        }
        state.loss_scaling = Some(scaling);
        self.revision.bump();
        Ok(())
    }

    /// Takes one step, with one gradient for each weight. After an error, nothing has changed.
    pub fn apply(&self, weights: &[impl Parameter], gradients: &[Tensor]) -> Result<()> {
        validate_gradients(weights, gradients)?;
        self.revision.observe();
        self.build(weights)?;
        let state = self.state.lock();
        assign_all(&checked(|| state.next_values(&*self.rule, &self.settings, weights, gradients))?)
    }

    /// The learning rate of the next step. A schedule is computed on the weights' device, so it has an answer only
    /// after the first step or [`build_on`](Self::build_on).
    pub fn learning_rate(&self) -> Result<f32> {
        let state = self.state.lock();
        match (&state.learning_rate, &state.scalars) {
            (LearningRate::Constant(rate), _) => Ok(*rate),
            (_, Some(scalars)) => checked(|| state.rate(scalars))?.to_scalar(),
            (_, None) => {
                Err(Error::op("learning_rate", "a schedule has no device yet; call `build_on` first"))
            }
        }
    }

    /// Changes the learning rate, unless it follows a schedule. Nothing is traced or compiled again.
    pub fn set_learning_rate(&self, learning_rate: f32) -> Result<()> {
        LearningRate::Constant(learning_rate).validate()?;
        let mut state = self.state.lock();
        if let LearningRate::Schedule(_) = state.learning_rate {
            return Err(Error::op(
                "set_learning_rate",
                "the optimizer follows a schedule; give it a number instead",
            ));
        }
        if let Some(variable) = state.scalars.as_ref().and_then(|scalars| scalars.learning_rate.as_ref()) {
            variable.assign(&Tensor::new(learning_rate, variable.device()))?;
        }
        state.learning_rate = learning_rate.into();
        Ok(())
    }

    /// How many updates it has made. Steps that only accumulate gradients do not count.
    pub fn iterations(&self) -> Result<i32> {
        let steps =
            self.state.lock().scalars.as_ref().map_or(Ok(0), |it| it.steps.value().to_scalar::<i32>())?;
        Ok(steps / self.settings.accumulated_steps().unwrap_or(1))
    }

    /// Whether it keeps moving averages of the weights.
    pub fn uses_ema(&self) -> bool {
        self.settings.use_ema
    }

    /// With `true`, these weights and their moving averages change places, as for an evaluation. With `false` they
    /// change back. Asking for what is already so does nothing.
    pub fn swap_in_averages(&self, weights: &[impl Parameter], swapped: bool) -> Result<()> {
        let mut state = self.state.lock();
        if state.swapped != swapped {
            let exchanged = state.averaged(weights).flat_map(|(a, b)| [(a, b.value()), (b, a.value())]);
            assign_all(&exchanged.collect::<Vec<_>>())?;
            state.swapped = swapped;
        }
        Ok(())
    }

    /// Copies the moving averages, if there are any, into these weights. `fit` ends with this.
    pub fn finalize_variable_values(&self, weights: &[impl Parameter]) -> Result<()> {
        self.swap_in_averages(weights, false)?;
        self.state.lock().averaged(weights).try_for_each(|(weight, average)| weight.assign(&average.value()))
    }

    /// A share of each variable that it holds, in Keras's order: those of loss scaling, the step count, a constant learning rate, the
    /// moving averages, the accumulated gradients, the slots, and the rule's shared scalars.
    pub fn variables(&self) -> Vec<Variable> {
        self.state.lock().variables(self.rule.interleaved_slots())
    }

    /// Frees the state of every weight but these.
    pub fn retain(&self, weights: impl IntoIterator<Item = VariableId>) {
        let kept: FxHashSet<_> = weights.into_iter().collect();
        self.state.lock().weights.retain(|weight, _| kept.contains(weight));
    }

    /// An independent optimizer in the same state, for copies of the weights. `weights` pairs each original
    /// with its copy, and `copy` copies a variable.
    pub fn fork(
        &self,
        weights: &[(VariableId, VariableId)],
        mut copy: impl FnMut(&Variable) -> Variable,
    ) -> Self {
        let mut settings = self.settings.clone();
        for spared in &mut settings.undecayed_variables {
            *spared = weights.iter().find(|(old, _)| old == spared).map_or(*spared, |&(_, new)| new);
        }
        let state = Mutex::new(self.state.lock().fork(weights, &mut copy));
        Self { rule: Arc::clone(&self.rule), settings, state, revision: Revision::default() }
    }
}

/// Its parts, for saving and restoring it.
impl Optimizer {
    /// An optimizer that has taken no step.
    pub fn from_parts(rule: Arc<dyn UpdateRule>, learning_rate: LearningRate, settings: Settings) -> Self {
        Self { state: Mutex::new(State::new(learning_rate)), rule, settings, revision: Revision::default() }
    }

    /// Its formula.
    pub fn rule(&self) -> &dyn UpdateRule {
        &*self.rule
    }

    /// The options that all rules share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its schedule, or its rate as it was last set.
    pub fn current_rate(&self) -> LearningRate {
        self.state.lock().learning_rate.clone()
    }

    /// Shares of its scalars, once they exist.
    pub fn scalars(&self) -> Option<Scalars> {
        self.state.lock().scalars.as_ref().map(|scalars| scalars.map(Variable::share))
    }

    /// Shares of what it keeps for a weight, once that exists.
    pub fn kept_for(&self, weight: &Variable) -> Option<Kept> {
        self.state.lock().weights.get(&weight.id()).map(|kept| kept.map(Variable::share))
    }

    /// What [`swap_in_averages`](Self::swap_in_averages) last set.
    pub fn averages_are_swapped_in(&self) -> bool {
        self.state.lock().swapped
    }
}

/// All or none.
fn assign_all(assignments: &[(&Variable, Tensor)]) -> Result<()> {
    for (variable, value) in assignments {
        value.check()?;
        if value.spec() != variable.spec() {
            return Err(Error::argument(
                "update",
                format_args!("a next value like {variable:?}"),
                value.spec(),
            ));
        }
    }
    assignments.iter().try_for_each(|(variable, value)| variable.assign(value))
}

fn validate_gradients(weights: &[impl Parameter], gradients: &[Tensor]) -> Result<()> {
    if gradients.len() != weights.len() {
        let wanted = format_args!("{}, one for each weight", weights.len());
        return Err(Error::argument("gradients", wanted, gradients.len()));
    }
    let mut seen = FxHashSet::default();
    for (index, (weight, gradient)) in weights.iter().map(Parameter::variable).zip(gradients).enumerate() {
        if weight.spec().dtype != DType::F32 {
            return Err(Error::argument(
                format_args!("weights[{index}]"),
                "f32, which small steps do not round away",
                weight.spec(),
            ));
        }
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
