//! The steps of a recurrent layer. Samples do not meet, so each task takes some through the whole sequence, and threads
//! never wait for each other. With too few samples for that, each task takes some units instead, and keeps their part of the
//! kernel in its cache, at a wait for each step.

use std::ops::Range;
use std::sync::Arc;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{CellKind, NodeId, Op, Recurrent, RecurrentPart};

use super::cells;
use super::turns::{Direction, Share, Turns};
use crate::gemm::{ROW_GRAIN, Routines};
use crate::lockstep::Lockstep;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{MAX_LANES, with_isa};

/// A kernel that meets no more rows than this is not worth packing.
const FEW_ROWS: usize = 8;
/// A larger one does not stay in L2, which holds a task up unless it has many rows.
const CACHED_BYTES: usize = 640 << 10;
/// What it costs to wait for the other threads and read their states.
const WAIT_CYCLES: usize = 1500;

pub fn recurrent(lowering: &mut Lowering<'_>, id: NodeId, recurrent: Recurrent, kernel: &Kernel) {
    let (Recurrent { cell, part, .. }, level) = (recurrent, lowering.level());
    let back = part.is_gradient();
    let inputs: [Place; 5] = lowering.dense_inputs(id);
    let (weights, mask) = if back { (2, 3) } else { (1, 4) };
    let ([steps, batch], units) = (
        [0, 1].map(|axis| lowering.input(id, mask).spec.shape[axis]),
        lowering.input(id, weights).spec.shape[0],
    );
    let width = cell.gates() * units;

    let mut result = |part| lowering.sibling(kernel, |op| matches!(op, Op::Recurrent(it) if it.part == part));
    let (states, gates, d_initial) =
        (result(RecurrentPart::States), result(RecurrentPart::Gates), result(RecurrentPart::InitialGradient));
    let (d_x, d_product) = (result(RecurrentPart::InputGradient), result(RecurrentPart::ProductGradient));
    let mut needed = |place: Option<Place>, rows: usize| {
        place.unwrap_or_else(|| lowering.temporary(rows * batch * units * size_of::<f32>()))
    };
    let direction = if back {
        let d_x = needed(d_x, steps * cell.gates());
        let d_product = if cell == CellKind::Gru { needed(d_product, steps * cell.gates()) } else { d_x };
        Direction::Back { d_x, d_product, d_initial: needed(d_initial, cell.states()) }
    } else {
        Direction::Forward { states: needed(states, cell.states() * (steps + 1)), gates }
    };

    // Reading the kernel takes as long as multiplying three rows by it, and longer from beyond L2.
    let step_cycles = |rows: usize, own: usize| {
        let weights = cell.gates() * own * units;
        let least = if weights * size_of::<f32>() > CACHED_BYTES { ROW_GRAIN / 2 } else { 3 };
        (rows.max(least).saturating_mul(weights) + rows * cell.gates() * own * 40) / level.lanes() / 2
    };
    let cycles = steps.saturating_mul(step_cycles(batch, units));
    let parts = lowering.parts(cycles).min(lowering.threads());
    let by_samples = Split::new(batch, parts * batch.div_ceil(parts * 2 * ROW_GRAIN), 1);
    let by_units = Split::new(units, parts.min(step_cycles(batch, units) / WAIT_CYCLES).max(1), MAX_LANES);
    let shares_units = by_units.parts() > 1
        && step_cycles(batch, by_units.each) + WAIT_CYCLES + batch * units / 2
            < step_cycles(by_samples.each, units) * by_samples.parts().div_ceil(parts);
    let (samples, own_units) = match shares_units {
        true => (Split::new(batch, 1, 1), by_units),
        false => (by_samples, Split::new(units, 1, 1)),
    };

    let in_place = !back && !shares_units && steps * batch <= FEW_ROWS && width.is_multiple_of(level.lanes());
    let packed_bytes = Routines::packed_bytes([width, units]);
    let turns = Arc::new(Turns {
        packed: (!in_place).then(|| lowering.temporary(packed_bytes)),
        kernel: inputs[weights],
        recurrent,
        sizes: [steps, batch, units],
        inputs,
        direction,
        forward: with_isa!(level, S => cells::forward::<S>),
        backward: with_isa!(level, S => cells::backward::<S>),
        routines: Routines::for_rows(batch, level),
    });
    let scratch_bytes = turns.scratch_bytes(samples.each);
    if !shares_units && !in_place {
        let cycles = units * width / 3;
        let columns = Split::new(turns.factor_size()[1], lowering.parts(cycles / 2), level.width());
        lowering.emit(Pack { turns: Arc::clone(&turns), columns }, cycles, 0);
    }
    let lockstep = shares_units.then(|| Lockstep::new(lowering, own_units.parts()));
    lowering.emit(Sequence { turns, samples, units: own_units, lockstep }, cycles, scratch_bytes);
}

/// Packs the whole kernel.
struct Pack {
    turns: Arc<Turns>,
    columns: Split,
}

impl Step for Pack {
    fn tasks(&self) -> usize {
        self.columns.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let columns = self.columns.range(task);
        // SAFETY: the caller's promise; these panels are the task's own.
        unsafe { self.turns.pack(frame, columns.start, columns) }
    }
}

struct Sequence {
    turns: Arc<Turns>,
    /// One of these has a single part.
    samples: Split,
    units: Split,
    lockstep: Option<Lockstep>,
}

impl Step for Sequence {
    fn tasks(&self) -> usize {
        self.samples.parts() * self.units.parts()
    }

    unsafe fn prepare(&self, frame: Frame<'_>) -> quadrel_graph::Result<()> {
        // SAFETY: the caller's promise.
        self.lockstep.iter().for_each(|lockstep| unsafe { lockstep.reset(frame) });
        Ok(())
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let share = |samples: Range<usize>, units| Share { samples, units };
        let count = self.turns.sizes[0] + 1;
        // SAFETY: the caller's promise. Turns go in order, and each is for samples or units that nothing else writes.
        unsafe {
            let Some(lockstep) = &self.lockstep else {
                let share = share(self.samples.range(task), self.units.range(0));
                return (0..count).for_each(|turn| self.turns.take(frame, turn, &share));
            };
            lockstep.run(frame, task, count, |part, turn| {
                let share = share(self.samples.range(0), self.units.range(part));
                if turn == 0 {
                    self.turns.columns(&share).for_each(|(at, columns)| self.turns.pack(frame, at, columns));
                }
                self.turns.take(frame, turn, &share);
            });
        }
    }
}
