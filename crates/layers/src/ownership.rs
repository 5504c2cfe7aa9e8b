//! Who owns what: disposing a layer, and foreseeing what that would free.

use std::hash::Hash;
use std::sync::Arc;

use quadrel_core_tensor::{Result, Variable, VariableId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Layer, LayerId, Part};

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

/// A variable inside a layer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Holding {
    /// Where it first appears.
    pub path: String,
    /// A share of it.
    pub variable: Variable,
    /// False for the state of a random generator or of a stateful layer.
    pub is_weight: bool,
    /// Whether it has no owner outside this handle, and so goes when the handle does.
    pub exclusive: bool,
}

impl Layer {
    /// Gives up this handle, and frees the memory that no model or other handle shares.
    ///
    /// Dropping it frees exactly the same; this also reports it. Afterwards the handle gives
    /// [`Error::Disposed`](quadrel_core_tensor::Error::Disposed), so it can never take another owner's claim.
    pub fn dispose(&mut self) -> Result<Disposal> {
        self.ensure_alive("dispose")?;
        let mut disposal = Disposal { ref_count_after_dispose: self.ref_count() - 1, ..Disposal::default() };
        // Holding every variable while the layer goes shows what was really freed, whatever other threads do.
        let holdings = self.holdings_among(&FxHashSet::default());
        self.core = None;
        for Holding { variable, is_weight, .. } in holdings {
            let released = variable.dispose();
            disposal.num_disposed_variables +=
                usize::from(is_weight && released.ref_count_after_dispose == 0);
            disposal.bytes_freed += released.bytes_freed;
        }
        Ok(disposal)
    }

    /// Every variable inside, each once.
    pub fn holdings(&self) -> Vec<Holding> {
        let mut rehearsal = Rehearsal::default();
        rehearsal.release(Part::Layer(self));
        self.holdings_among(&rehearsal.freed)
    }

    fn holdings_among(&self, exclusive: &FxHashSet<VariableId>) -> Vec<Holding> {
        let (mut holdings, mut seen) = (Vec::new(), FxHashSet::default());
        self.walk(&mut |path, _, part| {
            if let Some(variable) = variable_of(part).filter(|variable| seen.insert(variable.id())) {
                let (is_weight, exclusive) =
                    (matches!(part, Part::Weight(_)), exclusive.contains(&variable.id()));
                holdings.push(Holding {
                    path: path.into(),
                    variable: variable.share(),
                    is_weight,
                    exclusive,
                });
            }
        });
        holdings
    }
}

fn variable_of(part: Part<'_>) -> Option<&Variable> {
    match part {
        Part::Weight(weight) => weight.variable(),
        Part::Randomness(randomness) => Some(randomness.rng.get()?.state()),
        Part::State(state) => state.variable(),
        Part::Layer(_) => None,
    }
}

/// Goes through a drop on paper, counting the owners that each thing would have left.
#[derive(Default)]
struct Rehearsal {
    layers: FxHashMap<Option<LayerId>, usize>,
    weights: FxHashMap<usize, usize>,
    freed: FxHashSet<VariableId>,
}

impl Rehearsal {
    fn release(&mut self, part: Part<'_>) {
        let was_last = match part {
            Part::Layer(layer) => count_down(&mut self.layers, layer.id(), layer.ref_count()),
            Part::Weight(weight) => {
                count_down(&mut self.weights, weight.address(), Arc::strong_count(&weight.cell))
            }
            Part::Randomness(_) | Part::State(_) => true,
        };
        match part {
            _ if !was_last => {}
            Part::Layer(layer) => layer.visit_own(&mut |_, part| self.release(part)),
            _ => self
                .freed
                .extend(variable_of(part).filter(|variable| variable.ref_count() == 1).map(Variable::id)),
        }
    }
}

/// Whether that was the last of its `owners`.
fn count_down<K: Hash + Eq>(released: &mut FxHashMap<K, usize>, key: K, owners: usize) -> bool {
    let released = released.entry(key).or_default();
    *released += 1;
    *released == owners
}
