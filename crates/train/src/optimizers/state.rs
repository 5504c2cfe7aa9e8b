//! The variables that an optimizer keeps.

use std::collections::hash_map::Entry;

use quadrel_core_tensor::{Device, Result, Tensor, Variable, VariableId};
use rustc_hash::FxHashMap;

use super::loss_scaling::{LossScaling, Scaler};
use super::settings::Settings;
use super::{Parameter, UpdateRule};
use crate::schedules::LearningRate;

pub(super) struct State {
    pub learning_rate: LearningRate,
    pub loss_scaling: Option<LossScaling>,
    /// Created with the first weight's slots, on its device.
    pub scalars: Option<Scalars>,
    pub weights: FxHashMap<VariableId, Kept>,
    /// Whether each weight and its average have changed places.
    pub swapped: bool,
}

/// What an optimizer keeps for all weights together.
pub struct Scalars {
    /// Counts the steps that only accumulate too.
    pub steps: Variable,
    /// `None` with a schedule.
    pub learning_rate: Option<Variable>,
    /// See [`UpdateRule::shared`].
    pub shared: Vec<Variable>,
    /// Present with [`LossScaling`].
    pub scaler: Option<Scaler>,
}

/// What an optimizer keeps for one weight.
pub struct Kept {
    /// Sorts the weights in the order in which they were first seen.
    position: usize,
    /// Its moving average.
    pub average: Option<Variable>,
    /// The sum of its gradients since the last update.
    pub accumulator: Option<Variable>,
    /// See [`UpdateRule::slots`].
    pub slots: Vec<Variable>,
}

impl Scalars {
    pub(super) fn map(&self, mut change: impl FnMut(&Variable) -> Variable) -> Self {
        Self {
            steps: change(&self.steps),
            learning_rate: self.learning_rate.as_ref().map(&mut change),
            scaler: self
                .scaler
                .as_ref()
                .map(|it| Scaler { good_steps: change(&it.good_steps), scale: change(&it.scale) }),
            shared: self.shared.iter().map(change).collect(),
        }
    }
}

impl Kept {
    pub(super) fn map(&self, mut change: impl FnMut(&Variable) -> Variable) -> Self {
        let [average, accumulator] =
            [&self.average, &self.accumulator].map(|it| it.as_ref().map(&mut change));
        Self { position: self.position, average, accumulator, slots: self.slots.iter().map(change).collect() }
    }
}

impl State {
    pub fn new(learning_rate: LearningRate) -> Self {
        Self {
            learning_rate,
            loss_scaling: None,
            scalars: None,
            weights: FxHashMap::default(),
            swapped: false,
        }
    }

    /// Creates the scalars, unless they exist.
    pub fn build_on(&mut self, device: &Device, rule: &dyn UpdateRule) -> Result<()> {
        if self.scalars.is_none() {
            let scalar = |value: f32| Variable::new(&Tensor::new(value, device));
            self.scalars = Some(Scalars {
                learning_rate: match self.learning_rate {
                    LearningRate::Constant(rate) => Some(scalar(rate)?),
                    LearningRate::Schedule(_) => None,
                },
                steps: Variable::new(&Tensor::new(0, device))?,
                shared: rule.shared().into_iter().map(scalar).collect::<Result<_>>()?,
                scaler: None,
            });
        }
        if let (Some(scaling), Some(Scalars { scaler: scaler @ None, .. })) =
            (self.loss_scaling, &mut self.scalars)
        {
            *scaler = Some(scaling.start(device)?);
        }
        Ok(())
    }

    /// Creates what is missing for these weights.
    pub fn build(
        &mut self,
        weights: &[impl Parameter],
        rule: &dyn UpdateRule,
        settings: &Settings,
    ) -> Result<()> {
        weights.first().map_or(Ok(()), |first| self.build_on(first.variable().device(), rule))?;
        let next = self.weights.values().map(|kept| kept.position + 1).max().unwrap_or(0);
        for (position, weight) in (next..).zip(weights) {
            let variable = weight.variable();
            let Entry::Vacant(entry) = self.weights.entry(variable.id()) else { continue };
            let zeros = |_| Variable::new(&Tensor::zeros(variable.shape(), variable.device()));
            entry.insert(Kept {
                position,
                // Not zeros, since a weight may be unfrozen long after the first step.
                average: settings.use_ema.then(|| Variable::new(&variable.value())).transpose()?,
                accumulator: settings.accumulated_steps().map(zeros).transpose()?,
                slots: rule.slots(weight).iter().map(Variable::new).collect::<Result<_>>()?,
            });
        }
        Ok(())
    }

    pub fn variables(&self, interleaved: usize) -> Vec<Variable> {
        let Some(Scalars { steps, learning_rate, shared, scaler }) = &self.scalars else { return Vec::new() };
        let mut weights: Vec<_> = self.weights.values().collect();
        weights.sort_by_key(|kept| kept.position);
        let variables =
            scaler.iter().flat_map(|it| [&it.good_steps, &it.scale]).chain([steps]).chain(learning_rate);
        let variables = variables.chain(weights.iter().flat_map(|kept| &kept.average));
        let variables = variables.chain(weights.iter().flat_map(|kept| &kept.accumulator));
        let mut slots: Vec<_> = weights.iter().flat_map(|kept| kept.slots.iter().enumerate()).collect();
        slots.sort_by_key(|&(kind, _)| (kind + 1).saturating_sub(interleaved));
        variables.chain(slots.into_iter().map(|(_, slot)| slot)).chain(shared).map(Variable::share).collect()
    }

    pub fn fork(
        &self,
        weights: &[(VariableId, VariableId)],
        copy: &mut impl FnMut(&Variable) -> Variable,
    ) -> Self {
        let scalars = self.scalars.as_ref().map(|scalars| scalars.map(&mut *copy));
        let forked =
            |(old, new): &(VariableId, VariableId)| Some((*new, self.weights.get(old)?.map(&mut *copy)));
        let weights = weights.iter().filter_map(forked).collect();
        Self { learning_rate: self.learning_rate.clone(), scalars, weights, ..*self }
    }

    /// Each of these weights that has an average, with it.
    pub fn averaged<'a>(
        &'a self,
        weights: &'a [impl Parameter],
    ) -> impl Iterator<Item = (&'a Variable, &'a Variable)> {
        let variables = weights.iter().map(Parameter::variable);
        variables.filter_map(|weight| Some((weight, self.weights.get(&weight.id())?.average.as_ref()?)))
    }
}
