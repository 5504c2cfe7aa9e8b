//! Runs neighbouring kernels a few samples or a few lines at a time, so that what passes between them stays in one core's cache.
//!
//! The kernels become a plan of their own, over one chunk. A sum over the batch becomes a sum of the chunks' sums. Where that
//! happens, how the batch is cut depends on the shapes alone.

mod bands;
mod body;
mod grouping;
mod lines;

use std::sync::Arc;

use quadrel_graph::{Plan, Reduction};

use self::body::{Body, Cut};
pub use self::grouping::{Stage, group};
use crate::kernels;
use crate::listing::Line;
use crate::lower::{self, Lowering};
use crate::plan::{CpuPlan, Frame, Place, Regions, Step};

/// Each body runs on each of its chunks of the batch.
pub fn lower(lowering: &mut Lowering<'_>, bodies: &[Body]) -> Line {
    let chunks = bodies[0].chunks * bodies.len();
    // With too few chunks for the threads, they go one after another, each on all threads.
    let side_by_side =
        chunks >= 2 * lowering.threads() || chunks.is_multiple_of(lowering.threads()) || bodies.len() > 1;
    let threads = if side_by_side { 1 } else { lowering.threads() };
    let (mut parts, mut sums) = (Vec::<Part>::new(), Vec::new());
    for (index, body) in bodies.iter().enumerate() {
        let plan = match parts.last() {
            Some(last) if bodies[index - 1].graph == body.graph => Arc::clone(&last.plan),
            _ => Arc::new(lower::lower_kernels(&body.graph, lowering.cpu(), threads)),
        };
        let mut places = Vec::new();
        for &(id, cut) in &body.boundary {
            let spec = &lowering.graph[id].spec;
            let (bytes, each) = (spec.bytes(), spec.bytes() / body.chunks);
            places.push(match cut {
                Cut::Whole => (lowering.home(id), 0),
                Cut::Rows => (lowering.home(id), each),
                Cut::Lines { start, .. } => {
                    (Place { offset: start * each / spec.shape[1], ..lowering.home(id) }, each)
                }
                Cut::Terms => (lowering.temporary(bytes * chunks), bytes),
            });
            sums.extend((cut == Cut::Terms).then(|| (id, places[places.len() - 1].0)));
        }
        parts.push(Part { plan, places });
    }
    let most = |bytes: fn(&Part) -> usize| parts.iter().map(bytes).max().unwrap_or(0);
    let mut scratch = Regions::default();
    scratch.take(most(|part| (part.places.len() + part.plan.temporaries.len()) * size_of::<*mut u8>()));
    let arena_at = scratch.take(most(|part| part.plan.arena_bytes()));
    let line = Line::Pipeline(chunks, Arc::clone(&parts[parts.len() / 2].plan));
    lowering.emit(
        Pipeline { parts, chunks, arena_at },
        if side_by_side { usize::MAX } else { 0 },
        scratch.bytes,
    );
    for (id, terms) in sums {
        let sizes = [1, chunks, lowering.graph[id].spec.shape.count()];
        kernels::fold(lowering, id, Reduction::Sum, kernels::Input::Memory(terms), sizes);
    }
    line
}

/// One body, lowered.
struct Part {
    plan: Arc<CpuPlan>,
    /// The plan's inputs and outputs, each with the bytes from one chunk of the batch to the next.
    places: Vec<(Place, usize)>,
}

struct Pipeline {
    parts: Vec<Part>,
    chunks: usize,
    /// In scratch, after the plan's table of addresses.
    arena_at: usize,
}

impl Step for Pipeline {
    fn tasks(&self) -> usize {
        self.chunks
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (Part { plan, places }, chunk) = (&self.parts[task % self.parts.len()], task / self.parts.len());
        let (table, arena) = (frame.scratch::<*mut u8>(0), frame.scratch::<u8>(self.arena_at));
        let outside = places.iter().map(|&(place, step)| frame.at::<u8>(place).wrapping_add(chunk * step));
        let inside = plan.temporaries.iter().map(|&offset| arena.wrapping_add(offset));
        // SAFETY: scratch has room for the table and the arena, and this chunk of each output is the task's own.
        unsafe {
            let len = outside
                .chain(inside)
                .enumerate()
                .map(|(index, address)| table.add(index).write(address))
                .count();
            plan.execute(Frame::new(std::slice::from_raw_parts(table, len), arena))
                .expect("no kernel in a pipeline can fail");
        }
    }
}
