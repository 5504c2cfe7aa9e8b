use std::fmt;

use quadrel_core_tensor::{Storage, Variable};
use rustc_hash::FxHashMap;

use crate::Model;
use crate::summary::{count, table};

/// A model's bytes by owner. Print it, or read its rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReport {
    /// Each layer that has variables. Memory that several of them share counts for the first.
    pub layers: Vec<(String, Usage)>,
    /// The optimizer's state.
    pub optimizer: Usage,
    /// Arenas and packed weights.
    pub caches: Usage,
}

/// Some bytes, split by what disposing the model would do to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// They would be freed.
    pub unique: usize,
    /// Another model, a clone, a handle or a snapshot would keep them.
    pub shared: usize,
}

impl Model {
    /// Where its memory is, and how much of it [`dispose`](Self::dispose) would free.
    pub fn memory_report(&self) -> MemoryReport {
        let (holdings, state) =
            (self.holdings(), self.optimizer().map(|it| it.variables()).unwrap_or_default());
        // Memory is unique if all that refers to it goes with the model. Each is removed when it is counted.
        let mut going = FxHashMap::<Storage, usize>::default();
        let variables =
            holdings.iter().map(|it| (&it.variable, it.exclusive)).chain(state.iter().map(|it| (it, true)));
        variables
            .for_each(|(variable, goes)| *going.entry(variable.storage()).or_default() += usize::from(goes));
        let mut tally = |usage: &mut Usage, variable: &Variable| {
            let storage = variable.storage();
            match going.remove(&storage) {
                Some(references) if references == storage.references => {
                    usage.unique += variable.spec().bytes()
                }
                Some(_) => usage.shared += variable.spec().bytes(),
                None => {}
            }
        };

        let mut layers = Vec::<(String, Usage)>::new();
        for holding in &holdings {
            let owner = holding.path.rsplit_once('/').map_or_else(|| self.name(), |(layer, _)| layer.into());
            if layers.last().is_none_or(|(last, _)| *last != owner) {
                layers.push((owner, Usage::default()));
            }
            layers.last_mut().into_iter().for_each(|(_, usage)| tally(usage, &holding.variable));
        }
        let mut optimizer = Usage::default();
        state.iter().for_each(|variable| tally(&mut optimizer, variable));
        MemoryReport { layers, optimizer, caches: Usage { unique: self.cached_bytes(), shared: 0 } }
    }
}

impl MemoryReport {
    /// All owners together.
    pub fn total(&self) -> Usage {
        let add = |total: Usage, (_, usage): (&str, Usage)| Usage {
            unique: total.unique + usage.unique,
            shared: total.shared + usage.shared,
        };
        self.rows().fold(Usage::default(), add)
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Usage)> {
        let layers = self.layers.iter().map(|(name, usage)| (&**name, *usage));
        layers.chain([("(optimizer)", self.optimizer), ("(caches)", self.caches)])
    }
}

impl fmt::Display for MemoryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows().chain([("Total", self.total())]);
        let rows = rows.map(|(owner, usage)| vec![owner.into(), count(usage.unique), count(usage.shared)]);
        table(&["Owner", "Unique bytes", "Shared bytes"], 1..3, rows).fmt(f)
    }
}
