//! Runs neighbouring kernels a few samples at a time, so that what passes between them stays in one core's cache.
//!
//! The kernels become a plan of their own, over one chunk of the batch. A sum over the batch becomes a sum of the chunks'
//! sums. How the batch is cut depends on the shapes alone.

mod body;
mod grouping;

use std::sync::Arc;

use quadrel_graph::{Plan, Reduction};

use self::body::{Body, Cut};
pub use self::grouping::{Stage, group};
use crate::kernels;
use crate::lower::{self, Lowering};
use crate::plan::{CpuPlan, Frame, Place, Regions, Step};

/// Returns the plan of one chunk.
pub fn lower(lowering: &mut Lowering<'_>, body: &Body) -> Arc<CpuPlan> {
    // With too few chunks for the threads, they go one after another, each on all threads.
    let side_by_side = body.chunks >= 2 * lowering.threads();
    let plan = Arc::new(lower::lower_kernels(
        &body.graph,
        lowering.cpu(),
        if side_by_side { 1 } else { lowering.threads() },
    ));

    let (mut places, mut sums) = (Vec::new(), Vec::new());
    for &(id, cut) in &body.boundary {
        let bytes = lowering.graph[id].spec.bytes();
        places.push(match cut {
            Cut::Whole => (lowering.home(id), 0),
            Cut::Rows => (lowering.home(id), bytes / body.chunks),
            Cut::Terms => (lowering.temporary(bytes * body.chunks), bytes),
        });
        sums.extend((cut == Cut::Terms).then(|| (id, places[places.len() - 1].0)));
    }
    let mut scratch = Regions::default();
    let [_, arena_at] = [(places.len() + plan.temporaries.len()) * size_of::<*mut u8>(), plan.arena_bytes()]
        .map(|bytes| scratch.take(bytes));
    let step = Pipeline { plan: Arc::clone(&plan), places, chunks: body.chunks, arena_at };
    lowering.emit(step, if side_by_side { usize::MAX } else { 0 }, scratch.bytes);
    for (id, terms) in sums {
        let sizes = [1, body.chunks, lowering.graph[id].spec.shape.count()];
        kernels::fold(lowering, id, Reduction::Sum, kernels::Input::Memory(terms), sizes);
    }
    plan
}

struct Pipeline {
    plan: Arc<CpuPlan>,
    /// The plan's inputs and outputs, each with the bytes from one chunk's to the next.
    places: Vec<(Place, usize)>,
    chunks: usize,
    /// In scratch, after the plan's table of addresses.
    arena_at: usize,
}

impl Step for Pipeline {
    fn tasks(&self) -> usize {
        self.chunks
    }

    unsafe fn run(&self, frame: Frame<'_>, chunk: usize) {
        let (table, arena) = (frame.scratch::<*mut u8>(0), frame.scratch::<u8>(self.arena_at));
        let outside =
            self.places.iter().map(|&(place, step)| frame.at::<u8>(place).wrapping_add(chunk * step));
        let inside = self.plan.temporaries.iter().map(|&offset| arena.wrapping_add(offset));
        // SAFETY: scratch has room for the table and the arena, and this chunk of each output is the task's own.
        unsafe {
            let len = outside
                .chain(inside)
                .enumerate()
                .map(|(index, address)| table.add(index).write(address))
                .count();
            self.plan
                .execute(Frame::new(std::slice::from_raw_parts(table, len), arena))
                .expect("no kernel in a pipeline can fail");
        }
    }
}
