//! The part of a program that depends only on weights. It runs once, and again when one of them changes.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use quadrel_graph::{Buffer, Graph, Plan, Result, Source};

use super::program::Held;
use crate::Device;
use crate::store::Store;
use crate::workspace::{Cached, Workspace};

pub struct Prelude {
    device: Device,
    graph: Graph,
    inputs: Vec<Held>,
    plan: Arc<dyn Plan>,
    computed: Mutex<Option<Computed>>,
}

struct Computed {
    /// Of each variable among the inputs.
    versions: Vec<u64>,
    values: Vec<Cached>,
}

/// What a prelude must be run on.
pub struct Stale {
    versions: Vec<u64>,
    buffers: Vec<Buffer>,
}

pub struct LockedPrelude<'a> {
    prelude: &'a Prelude,
    computed: MutexGuard<'a, Option<Computed>>,
}

impl Prelude {
    #[inline]
    pub fn lock(&self) -> LockedPrelude<'_> {
        LockedPrelude { prelude: self, computed: self.computed.lock() }
    }

    pub fn plan(&self) -> &dyn Plan {
        &*self.plan
    }

    pub fn cached_bytes(&self) -> usize {
        self.computed.lock().iter().flat_map(|computed| &computed.values).map(|value| value.bytes).sum()
    }
}

impl LockedPrelude<'_> {
    #[inline]
    pub fn stale_inputs(&self, store: &Store) -> Option<Stale> {
        let inputs = &self.prelude.inputs;
        let versions = || inputs.iter().filter_map(Held::slot).map(|slot| store.slots[slot].version);
        let current =
            self.computed.as_ref().is_some_and(|computed| versions().eq(computed.versions.iter().copied()));
        (!current).then(|| Stale {
            versions: versions().collect(),
            buffers: inputs.iter().map(|input| input.buffer(store)).collect(),
        })
    }

    /// The outputs, computed anew if they are stale.
    #[inline]
    pub fn values(&mut self, stale: Option<Stale>, device: &Device) -> Result<&[Cached]> {
        if let Some(Stale { versions, buffers }) = stale {
            *self.computed = None;
            let Prelude { graph, plan, .. } = self.prelude;
            let mut workspace = Workspace::default();
            workspace.inputs = buffers;
            workspace.run(&**plan, device)?;
            let values = workspace.outputs.drain(..).zip(&graph.outputs);
            let values =
                values.map(|(buffer, &id)| Cached::new(buffer, graph[id].spec.bytes(), device)).collect();
            *self.computed = Some(Computed { versions, values });
        }
        Ok(self.computed.as_ref().map_or(&[], |computed| &computed.values))
    }
}

/// Lets a function's programs for different batch shapes share one copy of the packed weights.
#[derive(Default)]
pub struct Preludes(Mutex<Vec<Weak<Prelude>>>);

impl Preludes {
    /// `None` if the graph computes nothing.
    pub fn get(&self, graph: Graph, held: &[Held], device: &Device) -> Result<Option<Arc<Prelude>>> {
        if graph.outputs.is_empty() {
            return Ok(None);
        }
        let input = |(_, source)| match source {
            Source::Held(index) => held[index].clone(),
            _ => unreachable!("a prelude depends on nothing else"),
        };
        let inputs: Vec<_> = graph.inputs().map(input).collect();

        let mut known = self.0.lock();
        known.retain(|prelude| prelude.strong_count() > 0);
        let same = |prelude: &Arc<Prelude>| {
            prelude.device == *device && prelude.graph == graph && prelude.inputs == inputs
        };
        if let Some(prelude) = known.iter().filter_map(Weak::upgrade).find(same) {
            return Ok(Some(prelude));
        }
        let plan = device.backend().compile(&graph)?;
        let prelude =
            Arc::new(Prelude { device: device.clone(), graph, inputs, plan, computed: Mutex::new(None) });
        known.push(Arc::downgrade(&prelude));
        Ok(Some(prelude))
    }

    pub fn cached_bytes(&self) -> usize {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|prelude| prelude.cached_bytes()).sum()
    }
}
