//! The parts of a program that depend only on weights. Each runs once, and again when one of its own changes.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quadrel_graph::{Buffer, Graph, Plan, Result, Source};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::recording::{Held, Recording};
use crate::Device;
use crate::slots::LockedSlots;
use crate::store::ShardLock;
use crate::workspace::{Cache, Cached, Workspace};

pub struct Prelude {
    device: Device,
    graph: Graph,
    inputs: Vec<Held>,
    pub plan: Arc<dyn Plan>,
    latest: Mutex<Option<Arc<Computed>>>,
}

pub struct Computed {
    /// Of each variable among the inputs.
    versions: Vec<u64>,
    pub values: Vec<Cached>,
}

/// A prelude's outputs for the weights of one moment, or what they must be computed from.
pub enum Snapshot {
    Ready(Arc<Computed>),
    Stale { versions: Vec<u64>, inputs: Vec<Buffer> },
}

impl Prelude {
    #[inline]
    pub fn is_current(&self, computed: &Computed, slots: &LockedSlots<'_>) -> bool {
        self.versions(slots).eq(computed.versions.iter().copied())
    }

    pub fn snapshot(&self, slots: &LockedSlots<'_>) -> Result<Snapshot> {
        if let Some(latest) = self.latest.lock().as_ref().filter(|latest| self.is_current(latest, slots)) {
            return Ok(Snapshot::Ready(Arc::clone(latest)));
        }
        let inputs = self.inputs.iter().map(|input| input.value(slots).buffer(&mut ShardLock::default()));
        Ok(Snapshot::Stale {
            versions: self.versions(slots).collect(),
            inputs: inputs.collect::<Result<_>>()?,
        })
    }

    pub fn compute(&self, snapshot: Snapshot, cache: &Cache) -> Result<Arc<Computed>> {
        let (versions, inputs) = match snapshot {
            Snapshot::Ready(computed) => return Ok(computed),
            Snapshot::Stale { versions, inputs } => (versions, inputs),
        };
        // The old values go first, and the arena is not kept: this is when memory is at its highest.
        *self.latest.lock() = None;
        let mut workspace = Workspace::default();
        workspace.inputs = inputs;
        workspace.run(&*self.plan, &Cache::default(), &self.device)?;
        let values = workspace.outputs.drain(..).zip(&self.graph.outputs);
        let values =
            values.map(|(buffer, &id)| cache.adopt(buffer, self.graph[id].spec.bytes(), &self.device));
        Ok(Arc::clone(self.latest.lock().insert(Arc::new(Computed { versions, values: values.collect() }))))
    }

    #[inline]
    fn versions(&self, slots: &LockedSlots<'_>) -> impl Iterator<Item = u64> {
        self.inputs.iter().filter_map(Held::slot).map(|slot| slots[slot].version.get())
    }
}

/// Lets a function's programs for different batch shapes share one copy of each packed weight.
#[derive(Default)]
pub struct Preludes(Mutex<FxHashMap<u64, Weak<Prelude>>>);

impl Preludes {
    pub fn get(
        &self,
        graphs: Vec<Graph>,
        Recording { device, held, .. }: &Recording,
    ) -> Result<Vec<Arc<Prelude>>> {
        let mut known = self.0.lock();
        known.retain(|_, prelude| prelude.strong_count() > 0);
        let prelude = |graph: Graph| {
            let input = |(_, source)| match source {
                Source::Held(index) => held[index].clone(),
                _ => unreachable!("a prelude depends on nothing else"),
            };
            let inputs: Vec<_> = graph.inputs().map(input).collect();
            let known = known.entry(FxBuildHasher.hash_one(&graph)).or_default();
            if let Some(same) =
                known.upgrade().filter(|it| it.device == *device && it.graph == graph && it.inputs == inputs)
            {
                return Ok(same);
            }
            let plan = device.backend().compile(&graph)?;
            let prelude =
                Arc::new(Prelude { device: device.clone(), graph, inputs, plan, latest: Mutex::new(None) });
            *known = Arc::downgrade(&prelude);
            Ok(prelude)
        };
        graphs.into_iter().map(prelude).collect()
    }
}
