//! What can be done to everything inside a layer at once: listing, finding, setting and freezing.

use std::sync::Arc;

use quadrel_core_tensor::{Error, Result, Tensor, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::layer::Settings;
use crate::{IntoLayer, Layer, LayerId, Part, Regularizer, Visitor, Weight};

/// A weight that has been built, as a layer or a model lists it.
#[derive(Debug)]
#[non_exhaustive]
pub struct NamedWeight {
    /// Where it first appears, such as `encoder/dense/kernel`.
    pub path: String,
    /// A share of its variable.
    pub variable: Variable,
    /// Whether training updates it. A tied weight is frozen if any layer that holds it is.
    pub trainable: bool,
    /// The penalty on it.
    pub regularizer: Option<Arc<dyn Regularizer>>,
}

impl Layer {
    /// Shows `visitor` each part at any depth, with its path and the layer that holds it. A shared layer is
    /// shown wherever it is held, but entered only once.
    pub fn walk(&self, visitor: &mut dyn FnMut(&str, &Layer, Part<'_>)) {
        self.walk_from(&mut String::new(), &mut FxHashSet::default(), visitor);
    }

    fn walk_from(
        &self,
        path: &mut String,
        entered: &mut FxHashSet<Option<LayerId>>,
        visitor: &mut dyn FnMut(&str, &Layer, Part<'_>),
    ) {
        let Some(core) = self.core.as_ref().filter(|_| entered.insert(self.id())) else { return };
        let prefix = path.len();
        core.module.visit(&mut |name, part| {
            path.push_str(name);
            visitor(path, self, part);
            if let Part::Layer(layer) = part {
                path.push('/');
                layer.walk_from(path, entered, visitor);
            }
            path.truncate(prefix);
        });
    }

    /// A share of each layer that this one holds directly.
    pub fn layers(&self) -> Vec<Self> {
        let mut layers = Vec::new();
        self.visit_own(&mut |name, part| {
            if let Part::Layer(layer) = part {
                layers.push(layer.share_as(name));
            }
        });
        layers
    }

    /// A share of the layer at `path`, such as `dense_1` or `encoder/dense_1`.
    pub fn get_layer(&self, path: &str) -> Result<Self> {
        self.find("get_layer", path, |name, part| match part {
            Part::Layer(layer) => Some(layer.share_as(name)),
            _ => None,
        })
    }

    /// Every weight that has been built, each once. Freezing does not change the order.
    pub fn weights(&self) -> Vec<NamedWeight> {
        let (mut weights, mut positions) = (Vec::<NamedWeight>::new(), FxHashMap::default());
        self.walk(&mut |path, holder, part| {
            let Part::Weight(weight) = part else { return };
            let Some(variable) = weight.variable() else { return };
            let position = *positions.entry(variable.id()).or_insert_with(|| {
                weights.push(NamedWeight {
                    path: path.into(),
                    variable: variable.share(),
                    trainable: weight.is_learned(),
                    regularizer: None,
                });
                weights.len() - 1
            });
            let listed = &mut weights[position];
            listed.trainable &= holder.trainable();
            listed.regularizer = listed.regularizer.take().or_else(|| weight.regularizer.clone());
        });
        weights
    }

    /// The variables that training updates.
    pub fn trainable_variables(&self) -> Vec<Variable> {
        self.weights().into_iter().filter(|weight| weight.trainable).map(|weight| weight.variable).collect()
    }

    /// The number of values in all its weights.
    pub fn count_params(&self) -> usize {
        self.weights().iter().map(|weight| weight.variable.shape().count()).sum()
    }

    /// A share of the weight at `path`, such as `kernel`, to tie another layer to.
    pub fn weight(&self, path: &str) -> Result<Weight> {
        self.find("weight", path, |_, part| match part {
            Part::Weight(weight) => Some(weight.share()),
            _ => None,
        })
    }

    /// The part at `path`, among those that `pick` takes. A shared layer is found by any path to it.
    fn find<T>(
        &self,
        call: &'static str,
        path: &str,
        pick: impl Fn(&str, Part<'_>) -> Option<T> + Copy,
    ) -> Result<T> {
        self.ensure_alive(call)?;
        let (mut found, mut known) = (None, Vec::new());
        self.visit_own(&mut |name, part| match (path.strip_prefix(name), part) {
            (Some(""), _) => found = pick(name, part).map(Ok),
            (Some(rest), Part::Layer(layer)) if rest.starts_with('/') => {
                found = Some(layer.share_as(name).find(call, &rest[1..], pick));
            }
            _ => known.push(name.to_owned()),
        });
        let missing = || {
            Err(Error::argument(
                "path",
                format_args!("one that starts with any of {known:?}"),
                format_args!("{path:?}"),
            ))
        };
        found.unwrap_or_else(missing).map_err(|error| error.in_layer(&self.name()))
    }

    /// Shows `visitor` each part that it holds directly.
    pub fn visit_own(&self, visitor: &mut Visitor<'_>) {
        self.core.iter().for_each(|core| core.module.visit(visitor));
    }

    /// The values of [`weights`](Self::weights) as they are now. They copy nothing, and stay as they are
    /// through training and `dispose`.
    pub fn get_weights(&self) -> Result<Vec<Tensor>> {
        self.ensure_alive("get_weights")?;
        Ok(self.weights().iter().map(|weight| weight.variable.value()).collect())
    }

    /// Replaces the values of [`weights`](Self::weights), all or none.
    pub fn set_weights(&self, values: &[Tensor]) -> Result<()> {
        self.ensure_alive("set_weights")?;
        let weights = self.weights();
        if values.len() != weights.len() {
            let wanted = format_args!("{} tensors, one for each weight", weights.len());
            return Err(Error::argument("values", wanted, values.len()).in_layer(&self.name()));
        }
        for (NamedWeight { path, variable, .. }, value) in weights.iter().zip(values) {
            value.check()?;
            if value.device() != variable.device() {
                return Err(Error::DeviceMismatch);
            }
            if value.spec() != variable.spec() {
                return Err(Error::argument(path, variable.spec(), value.spec()).in_layer(&self.name()));
            }
        }
        weights.iter().zip(values).try_for_each(|(weight, value)| weight.variable.assign(value))
    }

    /// Freezes or unfreezes this layer and all inside it, in every model that shares them. It takes effect at
    /// once, with no need to compile again.
    pub fn set_trainable(&self, trainable: bool) -> Result<()> {
        self.edit_all("set_trainable", |settings| settings.trainable = trainable)
    }

    pub(crate) fn edit_all(&self, call: &'static str, edit: impl Fn(&mut Settings)) -> Result<()> {
        self.core(call)?.edit(&edit);
        self.walk(&mut |_, _, part| {
            if let Part::Layer(Layer { core: Some(core), .. }) = part {
                core.edit(&edit);
            }
        });
        Ok(())
    }

    /// Like [`set_trainable`](Self::set_trainable), leaving the layers inside as they are.
    pub fn set_own_trainable(&self, trainable: bool) -> Result<()> {
        self.core("set_trainable").map(|core| core.edit(|settings| settings.trainable = trainable))
    }

    /// Restarts every generator inside from `seed`, so that replicas of a model drop different units.
    pub fn reseed(&self, seed: u64) -> Result<()> {
        self.ensure_alive("reseed")?;
        let seeded = self.seeded(seed);
        let mut result = Ok(());
        self.walk(&mut |_, _, part| {
            if let (Part::Randomness(randomness), Ok(())) = (part, &result) {
                result = randomness.rng.get().map_or(Ok(()), |rng| rng.reseed(seeded.draw_seed()));
            }
        });
        result
    }
}
