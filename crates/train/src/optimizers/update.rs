//! One step, as tensor code. What depends on the step count is selected, never branched on, so that it replays.

use quadrel_core_tensor::{DType, Error, Result, Tensor, Variable};

use super::settings::Settings;
use super::state::{Scalars, State};
use super::{Parameter, Step, UpdateRule};
use crate::schedules::LearningRate;

impl State {
    /// The next value of every variable that a step changes. The state must have been built for `weights`.
    pub fn next_values<'a>(
        &'a self,
        rule: &dyn UpdateRule,
        settings: &Settings,
        weights: &'a [impl Parameter],
        given: &[Tensor],
    ) -> Result<Vec<(&'a Variable, Tensor)>> {
        let Some(scalars) = self.scalars.as_ref().filter(|_| !weights.is_empty()) else {
            return Ok(Vec::new());
        };
        let kept: Vec<_> = weights.iter().map(|weight| &self.weights[&weight.variable().id()]).collect();
        let steps = scalars.steps.value() + 1;
        let mut next = vec![(&scalars.steps, steps.clone())];

        let (mut gradients, mut number, mut due) = (given.to_vec(), steps.clone(), None);
        if let Some(period) = settings.accumulated_steps() {
            let due = due.insert((&steps % period).equal(0));
            number = (steps - 1) / period + 1;
            for (gradient, accumulator) in
                gradients.iter_mut().zip(kept.iter().flat_map(|it| &it.accumulator))
            {
                let total = accumulator.value() + &*gradient;
                next.push((accumulator, due.select(0.0, &total)));
                *gradient = total / period;
            }
        }
        let when_due = |variable: &'a Variable, value: Tensor| match &due {
            Some(due) => (variable, due.select(value, variable.value())),
            None => (variable, value),
        };
        settings.clip(&mut gradients);

        let shared = scalars.shared.iter().map(Variable::value).collect();
        let mut step = Step { learning_rate: self.rate(scalars)?, number: number.cast(DType::F32), shared };
        rule.advance(&mut step);

        for ((weight, kept), gradient) in weights.iter().zip(kept).zip(&gradients) {
            let (variable, spared) = (weight.variable(), settings.spares(weight)?);
            let mut value = variable.value();
            if let Some(decay) =
                rule.decay_of(weight, settings.weight_decay).filter(|&it| it > 0.0 && !spared)
            {
                value *= 1.0 - &step.learning_rate * decay;
            }
            let mut slots: Vec<_> = kept.slots.iter().map(Variable::value).collect();
            let (_, mut value) = when_due(variable, rule.update(&step, &value, gradient, &mut slots));

            let average = kept.average.as_ref().map(|average| {
                let momentum = number.equal(1).select(0.0, settings.ema_momentum());
                let moved = average.value() * &momentum + &value * (1.0 - momentum);
                if let Some(period) = settings.ema_overwrite_frequency {
                    value = (&number % period as i32).equal(0).select(&moved, &value);
                }
                (average, moved)
            });
            next.push((variable, variable.constrained(value)));
            next.extend(
                kept.slots.iter().zip(slots).map(|(slot, value)| when_due(slot, value)).chain(average),
            );
        }
        next.extend(scalars.shared.iter().zip(step.shared).map(|(scalar, value)| when_due(scalar, value)));
        if let Some((scaling, scaler)) = self.loss_scaling.zip(scalars.scaler.as_ref()) {
            scaling.guard(scaler, given, &mut next);
        }
        Ok(next)
    }

    /// The learning rate of the coming step.
    pub fn rate(&self, scalars: &Scalars) -> Result<Tensor> {
        let rate = match (&self.learning_rate, &scalars.learning_rate) {
            (LearningRate::Schedule(schedule), _) => schedule.at(&scalars.steps.value().cast(DType::F32)),
            (_, variable) => variable.as_ref().expect("a constant rate has a variable").value(),
        };
        if rate.rank() != 0 || !rate.dtype().is_float() {
            return Err(Error::argument(
                "learning_rate",
                "a schedule that gives one float, f32[]",
                rate.spec(),
            ));
        }
        Ok(rate)
    }
}
