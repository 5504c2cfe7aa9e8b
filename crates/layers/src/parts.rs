//! What can be done to everything inside a layer at once: listing, freezing, setting and disposing.

use quadrel_core_tensor::{Error, Result, Tensor, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{IntoLayer, Layer, LayerId, Part, Weight};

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
}

/// What disposing a layer or a model did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disposal {
    /// How many other owners it still has, such as models that it is nested in.
    pub ref_count_after_dispose: usize,
    /// The weights that had no other owner, and are gone.
    pub num_disposed_variables: usize,
    /// The variables of a model's optimizer, which always go.
    pub num_optimizer_variables: usize,
    /// How far the device's live bytes fell. Values that a clone or a snapshot still shares are not freed.
    pub bytes_freed: usize,
    /// How far its cached bytes fell: a model's arenas and packed weights.
    pub cached_bytes_freed: usize,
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
                    trainable: weight.0.learned,
                });
                weights.len() - 1
            });
            weights[position].trainable &= holder.trainable();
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
        self.ensure_alive("weight")?;
        let (mut found, mut paths) = (None, Vec::new());
        self.walk(&mut |own_path, _, part| match part {
            Part::Weight(weight) if own_path == path => found = Some(weight.share()),
            Part::Weight(_) => paths.push(own_path.to_owned()),
            _ => {}
        });
        found.ok_or_else(|| {
            Error::argument("path", format_args!("one of {paths:?}"), format_args!("{path:?}"))
                .in_layer(&self.name())
        })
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
        self.core("set_trainable")?.edit(|settings| settings.trainable = trainable);
        self.walk(&mut |_, _, part| {
            if let Part::Layer(Layer { core: Some(core), .. }) = part {
                core.edit(|settings| settings.trainable = trainable);
            }
        });
        Ok(())
    }

    /// Restarts every generator inside from `seed`, so that replicas of a model drop different units.
    pub fn reseed(&self, seed: u64) -> Result<()> {
        self.ensure_alive("reseed")?;
        let seeded = self.seeded(seed);
        let mut result = Ok(());
        self.walk(&mut |_, _, part| {
            if let (Part::Randomness(randomness), Ok(())) = (part, &result) {
                result = randomness.0.get().map_or(Ok(()), |rng| rng.reseed(seeded.draw_seed()));
            }
        });
        result
    }

    /// Gives up this handle, and frees the memory that no model or other handle shares.
    ///
    /// Dropping it frees exactly the same; this also reports it. Afterwards the handle gives
    /// [`Error::Disposed`], so it can never take another owner's claim.
    pub fn dispose(&mut self) -> Result<Disposal> {
        self.ensure_alive("dispose")?;
        let owners = self.ref_count();
        // Holding every variable while the layer goes shows which ones had no other owner.
        let weights = self.weights();
        let mut generators = Vec::new();
        self.walk(&mut |_, _, part| {
            if let Part::Randomness(randomness) = part {
                generators.extend(randomness.0.get().map(|rng| rng.state().share()));
            }
        });
        self.core = None;

        let mut disposal = Disposal { ref_count_after_dispose: owners - 1, ..Disposal::default() };
        for released in weights.into_iter().map(|weight| weight.variable.dispose()) {
            disposal.num_disposed_variables += usize::from(released.ref_count_after_dispose == 0);
            disposal.bytes_freed += released.bytes_freed;
        }
        disposal.bytes_freed +=
            generators.into_iter().map(|state| state.dispose().bytes_freed).sum::<usize>();
        Ok(disposal)
    }
}
