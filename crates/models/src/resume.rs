//! Takes a run's snapshot, and resumes from one.

use quadrel_core_tensor::{Device, Result, Rng, Variable};
use quadrel_layers::Part;
use quadrel_train::optimizers::{LossScaling, Optimizer};
use quadrel_train::schedules::LearningRate;

use crate::epochs::Epochs;
use crate::{Model, Snapshot};

impl Epochs<'_, '_> {
    /// Everything that changes in a run. `place` is the epoch and the step that come next.
    pub fn remember(&mut self, snapshot: &mut Snapshot, place: &mut (usize, usize)) -> Result<()> {
        // Where the data differ, that shows before the model has changed.
        self.feed.remember(snapshot)?;
        self.validation.iter_mut().try_for_each(|feed| feed.remember(snapshot))?;
        snapshot.keep("place", place)?;
        snapshot.keep("stopping", &mut self.run.stopping)?;
        snapshot.keep("logs", &mut self.run.finished)?;
        snapshot.keep("history", &mut self.history.epochs)?;
        snapshot.keep("initial epoch", &mut self.history.initial_epoch)?;
        self.run.totals.remember(snapshot)?;

        let (model, optimizer) = (self.run.model(), self.run.optimizer());
        let weights: Vec<_> = model.weights().into_iter().map(|it| (it.path, it.variable)).collect();
        let variables: Vec<_> = weights.iter().map(|(_, variable)| variable.share()).collect();
        // Only the flag matters, since the values on both sides follow.
        let mut swapped = optimizer.averages_are_swapped_in();
        snapshot.keep("averages swapped in", &mut swapped)?;
        self.run.swap_in_averages(swapped)?;
        snapshot.keep_variables("weights", &variables)?;
        remember_optimizer(snapshot, optimizer, &weights)?;
        remember_loss_scale(snapshot, optimizer, model.device())?;
        remember_layers(snapshot, model)?;
        self.callbacks.iter_mut().try_for_each(|callback| callback.remember(snapshot))
    }
}

fn remember_optimizer(
    snapshot: &mut Snapshot,
    optimizer: &Optimizer,
    weights: &[(String, Variable)],
) -> Result<()> {
    let mut has_state: Vec<_> = weights.iter().map(|(_, it)| optimizer.kept_for(it).is_some()).collect();
    snapshot.keep("weights with optimizer state", &mut has_state)?;
    let mut variables = Vec::new();
    for (weight, _) in weights.iter().zip(has_state).filter(|&(_, has_state)| has_state) {
        if snapshot.is_restoring() {
            optimizer.build(std::slice::from_ref(weight))?;
        }
        let kept = optimizer.kept_for(&weight.1).into_iter();
        variables.extend(kept.flat_map(|it| it.slots.into_iter().chain(it.average).chain(it.accumulator)));
    }
    variables.extend(optimizer.scalars().into_iter().flat_map(|it| it.shared.into_iter().chain([it.steps])));
    snapshot.keep_variables("optimizer variables", &variables)?;

    if let LearningRate::Constant(mut rate) = optimizer.current_rate() {
        snapshot.keep("learning rate", &mut rate)?;
        optimizer.set_learning_rate(rate)?;
    }
    Ok(())
}

fn remember_loss_scale(snapshot: &mut Snapshot, optimizer: &Optimizer, device: &Device) -> Result<()> {
    let scaler = || optimizer.scalars().and_then(|it| it.scaler).map(|it| [it.scale, it.good_steps]);
    let mut scales = scaler().is_some();
    snapshot.keep("scales its loss", &mut scales)?;
    if !scales {
        return Ok(());
    }
    // A step of the user's turns it on only when it first runs.
    if optimizer.loss_scaling().is_none() {
        optimizer.set_loss_scaling(LossScaling::default())?;
    }
    optimizer.build_on(device)?;
    scaler().map_or(Ok(()), |variables| snapshot.keep_variables("loss scale", &variables))
}

/// Their generators, and the states that they carry from batch to batch. Either may not exist yet.
fn remember_layers(snapshot: &mut Snapshot, model: &Model) -> Result<()> {
    let mut values = Vec::new();
    model.walk(&mut |_, _, part| match part {
        Part::Randomness(randomness) => values.push(randomness.rng().map(Rng::state).map(Variable::value)),
        Part::State(state) => values.push(state.variable().map(Variable::value)),
        _ => {}
    });
    snapshot.expect("generators and states", values.len())?;
    snapshot.keep("layers", &mut values)?;
    if !snapshot.is_restoring() {
        return Ok(());
    }
    let (mut values, mut results) = (values.into_iter(), Vec::new());
    model.walk(&mut |_, _, part| match part {
        Part::Randomness(randomness) => {
            results.extend(values.next().flatten().map(|it| randomness.restore(&it)))
        }
        Part::State(state) => results.extend(values.next().flatten().map(|it| state.set(&it))),
        _ => {}
    });
    results.into_iter().collect()
}
