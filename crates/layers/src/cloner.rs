use std::sync::{Arc, OnceLock};

use quadrel_core_tensor::{Device, Error, Result, Rng, Tensor, Variable, VariableId};
use rustc_hash::FxHashMap;

use crate::{Layer, LayerId, Part, Randomness, State, Weight};

/// Maps the layers and weights of an original to those of its copy, so that what was shared stays shared.
///
/// Use one cloner for several models to keep the links between them. It owns a share of everything that it has
/// seen until it is dropped.
#[derive(Default)]
pub struct Cloner {
    /// Each pairs the original, which keeps its key from being reused, with its copy.
    layers: FxHashMap<LayerId, [Layer; 2]>,
    weights: FxHashMap<usize, [Weight; 2]>,
    copier: Copier,
    values: Values,
    quantizes: bool,
}

/// What the copies' weights hold. Generators and states are copied only with `Copied`, and otherwise start anew.
#[derive(Clone, Copy, Default, PartialEq)]
enum Values {
    #[default]
    Copied,
    Unbuilt,
}

/// How values are copied.
#[derive(Default)]
struct Copier {
    deep: bool,
    destination: Option<Device>,
    failure: Option<Error>,
}

impl Cloner {
    /// A cloner that gives each weight memory of its own at once, instead of when one side writes it.
    pub fn deep() -> Self {
        Self { copier: Copier { deep: true, ..Copier::default() }, ..Self::default() }
    }

    /// A cloner whose copies have yet to initialize their weights.
    pub(crate) fn unbuilt() -> Self {
        Self { values: Values::Unbuilt, ..Self::default() }
    }

    /// Makes the copies hold `other` wherever the originals hold `weight`.
    pub fn replacing(mut self, weight: &Weight, other: &Weight) -> Self {
        self.weights.insert(weight.address(), [weight.share(), other.share()]);
        self
    }

    /// Makes int8 of the kernels that can be quantized, as `Model::quantize` does.
    pub fn quantizing(self) -> Self {
        Self { quantizes: true, ..self }
    }

    /// Puts the copies on another device.
    pub fn onto(mut self, device: &Device) -> Self {
        self.copier.destination = Some(device.clone());
        self
    }

    /// What [`onto`](Self::onto) set.
    pub fn destination(&self) -> Option<&Device> {
        self.copier.destination.as_ref()
    }

    /// Makes the copies share `layer`, and all inside it, with the original.
    pub fn keep_shared(mut self, layer: &Layer) -> Self {
        let mut keep = |part: Part<'_>| match part {
            Part::Layer(layer) => {
                self.layers.extend(layer.id().map(|id| (id, [layer.share(), layer.share()])))
            }
            Part::Weight(weight) => {
                self.weights.extend([(weight.address(), [weight.share(), weight.share()])])
            }
            Part::Randomness(_) | Part::State(_) => {}
        };
        keep(Part::Layer(layer));
        layer.walk(&mut |_, _, part| keep(part));
        self
    }

    /// The copy of a layer. That of a disposed handle is disposed.
    pub fn layer(&mut self, layer: &Layer) -> Layer {
        let (Some(id), Some(core)) = (layer.id(), &layer.core) else { return layer.share() };
        if let Some([_, copy]) = self.layers.get(&id) {
            return layer.with_core(copy.core.clone());
        }
        let copy = layer.with_core(Some(Layer::copied_core(core, self)));
        self.layers.insert(id, [layer.share(), copy.share()]);
        copy
    }

    /// The copy of a weight.
    pub fn weight(&mut self, weight: &Weight) -> Weight {
        if !self.weights.contains_key(&weight.address()) {
            let copy = self.first_copy(weight);
            self.weights.insert(weight.address(), [weight.share(), copy]);
        }
        weight.with_cell(Arc::clone(&self.weights[&weight.address()][1].cell))
    }

    fn first_copy(&mut self, weight: &Weight) -> Weight {
        let (cell, built) = (&weight.cell, weight.variable().filter(|_| self.values == Values::Copied));
        let Some(variable) = built else { return Weight::with(None, cell.learned) };
        let encoded =
            cell.scaling.get().filter(|_| self.quantizes && !weight.is_quantized()).and_then(|scaling| {
                scaling
                    .encode(&self.tensor(&variable.value()))
                    .map_err(|error| self.copier.failure = Some(error))
                    .ok()
            });
        let (variable, scales) = match encoded {
            Some([codes, scales]) => (codes, Some(Weight::with(Some(scales), false))),
            None => (self.variable(variable), weight.scales().map(|scales| self.weight(scales))),
        };
        let copy = Weight::with(Some(variable), cell.learned);
        cell.scaling.get().inspect(|&scaling| _ = copy.cell.scaling.set(scaling.clone()));
        scales.into_iter().for_each(|scales| _ = copy.cell.scales.set(scales));
        copy
    }

    /// The copy of a generator.
    pub fn randomness(&mut self, randomness: &Randomness) -> Randomness {
        let rng = self.once(&randomness.rng, |cloner, rng| Rng::from_state(cloner.variable(rng.state())));
        Randomness { rng, seed: randomness.seed }
    }

    /// The copy of a state.
    pub fn state(&mut self, state: &State) -> State {
        State(self.once(&state.0, Self::variable))
    }

    fn once<T>(&mut self, cell: &OnceLock<T>, copy: impl FnOnce(&mut Self, &T) -> T) -> OnceLock<T> {
        let value = cell.get().filter(|_| self.values == Values::Copied);
        value.map(|value| copy(self, value).into()).unwrap_or_default()
    }

    /// A constant, where the copies are.
    pub fn tensor(&mut self, tensor: &Tensor) -> Tensor {
        let moved = tensor.to_device(self.destination().unwrap_or(tensor.device()));
        self.copier.failure = moved.check().err().or(self.copier.failure.take());
        moved
    }

    /// A copy of a variable that is not a weight, as deep as the weights' copies.
    pub fn variable(&mut self, variable: &Variable) -> Variable {
        self.copier.variable(variable)
    }

    /// For each weight so far, the variable of the original and that of its copy.
    pub fn variable_ids(&self) -> impl Iterator<Item = (VariableId, VariableId)> {
        self.weights
            .values()
            .filter_map(|[original, copy]| Some((original.variable()?.id(), copy.variable()?.id())))
    }

    /// Whether every deep copy and every move succeeded. Those that did not were left copy-on-write.
    pub fn finish(self) -> Result<()> {
        self.copier.failure.map_or(Ok(()), Err)
    }
}

impl Copier {
    fn variable(&mut self, variable: &Variable) -> Variable {
        let copy = match &self.destination {
            Some(device) if device != variable.device() => variable.to_device(device),
            _ if self.deep => variable.deep_copy(),
            _ => Ok(variable.copy()),
        };
        copy.unwrap_or_else(|error| {
            self.failure = Some(error);
            variable.copy()
        })
    }
}
