//! An optimizer's variables, in the order in which each library lists them.

use std::any::Any;

use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor, Variable};
use quadrel_models::Model;
use quadrel_train::optimizers::{Adafactor, Ftrl, Optimizer, RMSprop, SGD};
use quadrel_train::saving::Scalars;
use quadrel_train::schedules::LearningRate;

use crate::Dialect;
use crate::architecture::Outline;
use crate::weights::KerasWeight;

/// What the names of a `LossScaleOptimizer`'s own scalars start with.
pub const LOSS_SCALE: &str = "loss_scale_";

/// What one array of a file is.
enum Place {
    Variable(Variable),
    /// TF.js sums the gradients where Keras sums the steps, which are the gradients times this.
    Velocity(Variable, f32),
    LearningRate(Variable),
    /// A slot that the library keeps without using it, with the shape that it must have if it is written.
    Unused(Shape),
}

/// How a library lists the state. Its default is Keras 3's way.
#[derive(Clone, Copy, Default)]
struct Order {
    /// Every weight's first slot comes before any weight's second, and the shared scalars come first.
    by_kind: bool,
    sorted_by_name: bool,
    no_steps: bool,
    no_rate: bool,
    no_shared: bool,
    /// Adafactor has them for weights that it does not factor.
    no_scalar_slots: bool,
    /// The last kind of slot is one that the options leave unused.
    spare_slots: bool,
    /// The four scalars of a `LossScaleOptimizer` come first.
    loss_scaled: bool,
    sums_gradients: bool,
}

impl Order {
    /// The ways in which this dialect may have listed it, the likeliest first.
    fn candidates(dialect: Dialect, is_legacy: bool) -> Vec<Self> {
        type Variation = fn(Order) -> Order;
        let spare: Variation = |it| Self { spare_slots: true, ..it };
        let old = Self { by_kind: true, no_rate: true, ..Self::default() };
        let (first, variations): (_, &[Variation]) = match dialect {
            Dialect::Keras3(_) => (Self::default(), &[|it| Self { loss_scaled: true, ..it }]),
            Dialect::TfJs(_) => (Self { sums_gradients: true, ..old }, &[spare]),
            Dialect::Keras2(version) if is_legacy => (
                Self { sorted_by_name: version < [2, 0, 6], ..old },
                &[
                    spare,
                    |it| Self { no_steps: true, ..it },
                    |it| Self { no_shared: true, ..it },
                    |it| Self { sorted_by_name: !it.sorted_by_name, ..it },
                ],
            ),
            Dialect::Keras2(_) => {
                (Self { no_rate: true, no_shared: true, no_scalar_slots: true, ..Self::default() }, &[spare])
            }
        };
        variations
            .iter()
            .fold(vec![first], |all, vary| all.iter().copied().chain(all.iter().copied().map(vary)).collect())
    }

    /// Each array with a name for it. With no `weights`, those of an optimizer that has taken no step.
    fn places(self, optimizer: &Optimizer, mut weights: Vec<&KerasWeight>) -> Vec<(String, Place)> {
        let Some(Scalars { steps, learning_rate, shared, scaler }) = optimizer.scalars() else {
            return Vec::new();
        };
        if self.sorted_by_name {
            weights.sort_by_cached_key(|weight| format!("{}:0", weight.name));
        }
        let shared = shared.into_iter().filter(|_| !self.no_shared && !weights.is_empty());
        let mut shared: Vec<_> =
            shared.enumerate().map(|(at, it)| (format!("shared_{at}"), Place::Variable(it))).collect();

        let mut places = Vec::new();
        if self.loss_scaled {
            let own = scaler.map(|it| [it.good_steps, it.scale].map(Place::Variable));
            let unused = || [(); 2].map(|()| Place::Unused(Shape::default()));
            let scalars = unused().into_iter().chain(own.unwrap_or_else(unused));
            places.extend(scalars.enumerate().map(|(at, place)| (format!("{LOSS_SCALE}{at}"), place)));
        }
        places.extend((!self.no_steps).then(|| ("iter".into(), Place::Variable(steps))));
        places.extend(
            learning_rate
                .filter(|_| !self.no_rate)
                .map(|it| ("learning_rate".into(), Place::LearningRate(it))),
        );
        if self.by_kind {
            places.append(&mut shared);
        }
        places.extend(self.of_weights(optimizer, &weights));
        places.extend(shared);
        places
    }

    fn of_weights(self, optimizer: &Optimizer, weights: &[&KerasWeight]) -> Vec<(String, Place)> {
        let rule: &dyn Any = optimizer.rule();
        let interleaved = match self.by_kind {
            true if !rule.is::<Ftrl>() => 1,
            _ => optimizer.rule().interleaved_slots(),
        };
        let slot = |variable: Variable| match optimizer.current_rate() {
            LearningRate::Constant(rate) if self.sums_gradients && rule.is::<SGD>() => {
                Place::Velocity(variable, -rate)
            }
            _ => Place::Variable(variable),
        };
        let is_listed =
            |it: &Variable| !(self.no_scalar_slots && rule.is::<Adafactor>() && it.shape().is_empty());

        // Each has the number of its group, within which the weights keep their order.
        let mut places = Vec::new();
        for weight in weights {
            let Some(kept) = optimizer.kept_for(&weight.variable) else { continue };
            let mut add = |group: usize, name: &str, place| {
                places.push((group, (format!("{}/{name}", weight.name), place)))
            };
            kept.average.into_iter().for_each(|it| add(0, "average", Place::Variable(it)));
            kept.accumulator.into_iter().for_each(|it| add(1, "accumulator", Place::Variable(it)));
            for (kind, variable) in kept.slots.into_iter().filter(is_listed).enumerate() {
                add(2 + (kind + 1).saturating_sub(interleaved), &format!("slot_{kind}"), slot(variable));
            }
            if self.spare_slots {
                add(usize::MAX, "unused", Place::Unused(weight.variable.shape().clone()));
            }
        }
        places.sort_by_key(|&(group, _)| group);
        places.into_iter().map(|(_, place)| place).collect()
    }
}

impl Place {
    fn variable(&self) -> Option<&Variable> {
        match self {
            Self::Variable(variable) | Self::Velocity(variable, _) | Self::LearningRate(variable) => {
                Some(variable)
            }
            Self::Unused(_) => None,
        }
    }
}

pub fn read(
    state: &[(String, Tensor)],
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
    is_legacy: bool,
) -> Result<()> {
    let Some(optimizer) = model.optimizer().filter(|_| !state.is_empty()) else { return Ok(()) };
    let orders = Order::candidates(dialect, is_legacy);
    let fitting = |weights: Vec<&KerasWeight>| {
        let mut layouts = orders.iter().map(|order| order.places(optimizer, weights.clone()));
        layouts.find(|places| misfit(places, state).is_none())
    };
    optimizer.build_on(model.device())?;
    let places = match fitting(Vec::new()) {
        Some(places) => places,
        None => {
            build(optimizer, outline)?;
            fitting(outline.trainable().collect()).ok_or_else(|| {
                let problem = misfit(&orders[0].places(optimizer, outline.trainable().collect()), state);
                Error::other(format_args!(
                    "the optimizer's state does not fit: {}",
                    problem.unwrap_or_default()
                ))
            })?
        }
    };
    places.iter().zip(state).try_for_each(|((_, place), (_, value))| match place {
        // Keras 2.0 counts steps in a float.
        Place::Variable(variable) => variable.assign(&value.cast(variable.spec().dtype)),
        Place::Velocity(variable, factor) => variable.assign(&(value.cast(DType::F32) * *factor)),
        Place::LearningRate(_) => optimizer.set_learning_rate(value.cast(DType::F32).to_scalar()?),
        Place::Unused(_) => Ok(()),
    })
}

fn misfit(places: &[(String, Place)], state: &[(String, Tensor)]) -> Option<String> {
    if places.len() != state.len() {
        return Some(format!(
            "it has {} arrays, but the trainable weights need {}",
            state.len(),
            places.len()
        ));
    }
    places.iter().zip(state).find_map(|((own, place), (name, value))| {
        let needed = place.variable().map(Variable::shape).filter(|&shape| shape != value.shape())?;
        Some(format!("`{name}` has shape {}, but `{own}` needs {needed}", value.shape()))
    })
}

fn build(optimizer: &Optimizer, outline: &Outline) -> Result<()> {
    optimizer.build(&outline.trainable().map(|it| (it.path.clone(), it.variable.share())).collect::<Vec<_>>())
}

/// In Keras 3's order or in TF.js's. An optimizer that has taken no step has none to speak of.
pub fn write(optimizer: &Optimizer, outline: &Outline, dialect: Dialect) -> Result<Vec<(String, Tensor)>> {
    optimizer.scalars().map_or(Ok(()), |scalars| optimizer.build_on(scalars.steps.device()))?;
    let mut weights: Vec<_> = outline.trainable().collect();
    if weights.iter().any(|weight| optimizer.kept_for(&weight.variable).is_some()) {
        // Some may have been unfrozen since the last step.
        build(optimizer, outline)?;
    } else {
        weights.clear();
    }
    let mut order = Order::candidates(dialect, false)[0];
    order.loss_scaled = optimizer.loss_scaling().is_some() && !order.sums_gradients;
    // TF.js's RMSProp has a velocity even without momentum.
    let has_one_slot =
        |it: &&KerasWeight| optimizer.kept_for(&it.variable).is_some_and(|kept| kept.slots.len() == 1);
    order.spare_slots = order.sums_gradients
        && (optimizer.rule() as &dyn Any).is::<RMSprop>()
        && weights.iter().all(has_one_slot);

    let places = order.places(optimizer, weights);
    let device = places.iter().find_map(|(_, place)| place.variable()).map(|it| it.device().clone());
    let value = |place: Place| match place {
        Place::Variable(variable) | Place::LearningRate(variable) => Some(variable.value()),
        Place::Velocity(variable, factor) if factor != 0.0 => Some(variable.value() / factor),
        Place::Velocity(variable, _) => Some(variable.value()),
        Place::Unused(shape) => Some(Tensor::zeros(shape, device.as_ref()?)),
    };
    Ok(places.into_iter().filter_map(|(name, place)| Some((name, value(place)?))).collect())
}
