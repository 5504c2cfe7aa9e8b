use std::ops::Range;

use quadrel_graph::{NodeId, Reduction};

use super::reduce::{Input, fold};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split};

/// Cuts a long sum of whole tensors into shares that threads add up apart. The cut depends on the shape alone.
#[derive(Clone, Copy)]
pub struct Shares {
    items: Split,
    sums: Place,
    elements: usize,
}

impl Shares {
    /// Adding up the shares must cost little beside computing them.
    const MIN_TERMS: usize = 1024;
    const MAX_COUNT: usize = 32;
    const MAX_BYTES: usize = 8 << 20;

    /// For node `id`, whose elements are each a sum of this many `terms`, which come in `items`.
    pub fn new(lowering: &mut Lowering<'_>, id: NodeId, items: usize, terms: usize) -> Self {
        let spec = &lowering.graph[id].spec;
        let most = (terms / Self::MIN_TERMS).min(Self::MAX_BYTES / spec.bytes()).clamp(1, Self::MAX_COUNT);
        // A power of two divides evenly among most numbers of threads.
        let items = Split::new(items, 1 << most.ilog2(), 1);
        let sums = if items.parts() == 1 {
            lowering.home(id)
        } else {
            lowering.temporary(items.parts() * spec.bytes())
        };
        Self { items, sums, elements: spec.shape.count() }
    }

    pub fn count(self) -> usize {
        self.items.parts()
    }

    /// A share's items, and where their sum goes.
    pub fn get(self, frame: Frame<'_>, share: usize) -> (Range<usize>, *mut f32) {
        (self.items.range(share), frame.at::<f32>(self.sums).wrapping_add(share * self.elements))
    }

    pub fn add_up(self, lowering: &mut Lowering<'_>, id: NodeId) {
        if self.count() != 1 {
            fold(lowering, id, Reduction::Sum, Input::Memory(self.sums), [1, self.count(), self.elements]);
        }
    }
}
