//! The steps of a recurrent layer. Samples do not meet, so each task takes some through the whole sequence, and threads
//! never wait for each other. A kernel too large for one cache is shared out instead, at a wait for each step.

use std::ops::Range;
use std::sync::Arc;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{CellKind, NodeId, Op, Recurrent, RecurrentPart, pieces};

use super::cells::{self, Backward, Forward};
use crate::gemm::{Factor, Matrix, Outcome, ROW_GRAIN, Routines};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::with_isa;

/// A kernel that meets no more rows than this is not worth packing.
const FEW_ROWS: usize = 8;
/// A larger one does not stay in L2, which holds a task up unless it has many rows.
const CACHED_BYTES: usize = 640 << 10;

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

    let size = if back { [width, units] } else { [units, width] };
    let in_place = !back && steps * batch <= FEW_ROWS && width.is_multiple_of(level.lanes());
    let packed = (!in_place).then(|| Pack::lower(lowering, inputs[weights], size, back));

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

    let cycles = (steps * (batch + 2)).saturating_mul(width * (units + 40)) / level.lanes() / 2;
    // Every task reads the whole kernel at each step, so they are as few as keeps the threads busy.
    let parts = lowering.parts(cycles).min(lowering.threads());
    let samples = Split::new(batch, parts * batch.div_ceil(parts * 2 * ROW_GRAIN), 1);
    let (routines, gates_bytes) = (Routines::of(level), cell.kept() * units * size_of::<f32>());
    let shares_kernel =
        parts > 1 && units * width * size_of::<f32>() > CACHED_BYTES && samples.each < ROW_GRAIN;
    let columns = Split::new(size[1], parts, routines.width);
    let shared = Arc::new(Steps {
        product: lowering.temporary(if back { 0 } else { batch * width * size_of::<f32>() }),
        recurrent,
        sizes: [steps, batch, units],
        inputs,
        packed,
        direction,
        forward: with_isa!(level, S => cells::forward::<S>),
        backward: with_isa!(level, S => cells::backward::<S>),
        routines,
    });
    if !shares_kernel {
        return lowering.emit(
            Part { steps: shared, work: Work::Sequence, split: samples },
            cycles,
            gates_bytes,
        );
    }
    let cells = (batch * width * 20 / level.lanes(), Split::new(batch, parts, 1));
    for turn in 0..=2 * steps {
        let (cycles, split) = if turn % 2 == 1 { (cycles, columns) } else { cells };
        lowering.emit(
            Part { steps: Arc::clone(&shared), work: Work::Turn(turn), split },
            cycles,
            gates_bytes,
        );
    }
}

/// Packs the kernel, or its transpose.
struct Pack {
    from: Place,
    to: Place,
    size: [usize; 2],
    transposed: bool,
    columns: Split,
    routines: Routines,
}

impl Pack {
    fn lower(lowering: &mut Lowering<'_>, from: Place, size: [usize; 2], transposed: bool) -> Place {
        let (to, routines, cycles) = (
            lowering.temporary(Routines::packed_bytes(size)),
            Routines::of(lowering.level()),
            size[0] * size[1] / 3,
        );
        let columns = Split::new(size[1], lowering.parts(cycles / 2), routines.width);
        lowering.emit(Self { from, to, size, transposed, columns, routines }, cycles, 0);
        to
    }
}

impl Step for Pack {
    fn tasks(&self) -> usize {
        self.columns.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (from, [depth, columns]) = (frame.at(self.from), self.size);
        let from =
            if self.transposed { Matrix::new(from, depth).transposed() } else { Matrix::new(from, columns) };
        // SAFETY: the caller's promise; these panels are the task's own.
        unsafe { self.routines.pack_columns(from, depth, self.columns.range(task), frame.at(self.to)) }
    }
}

/// The results, by the names of [`RecurrentPart`].
#[derive(Clone, Copy)]
enum Direction {
    Forward { states: Place, gates: Option<Place> },
    Back { d_x: Place, d_product: Place, d_initial: Place },
}

struct Steps {
    recurrent: Recurrent,
    /// The steps, the batch and the units.
    sizes: [usize; 3],
    inputs: [Place; 5],
    packed: Option<Place>,
    direction: Direction,
    /// That of the latest step, going forward.
    product: Place,
    forward: unsafe fn(&Recurrent, usize, &Forward),
    backward: unsafe fn(&Recurrent, usize, &Backward),
    routines: Routines,
}

/// Even turns are the cells' and odd ones the products', in either direction.
enum Work {
    /// All turns, for some samples.
    Sequence,
    /// One, for some samples or, if it is a product, for some columns.
    Turn(usize),
}

struct Part {
    steps: Arc<Steps>,
    work: Work,
    split: Split,
}

impl Step for Part {
    fn tasks(&self) -> usize {
        self.split.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (own, [steps, batch, _], all_columns) =
            (self.split.range(task), self.steps.sizes, 0..self.steps.factor_size()[1]);
        let (turns, samples, columns) = match self.work {
            Work::Sequence => (0..2 * steps + 1, own, all_columns),
            Work::Turn(turn) if turn % 2 == 1 => (turn..turn + 1, 0..batch, own),
            Work::Turn(turn) => (turn..turn + 1, own, all_columns),
        };
        for turn in turns {
            // SAFETY: the caller's promise. Turns go in order, and these samples and columns are the task's own.
            unsafe {
                match self.steps.direction {
                    _ if turn % 2 == 1 => {
                        self.steps.multiply(frame, turn / 2, samples.clone(), columns.clone())
                    }
                    Direction::Forward { states, gates } => {
                        self.steps.advance(frame, turn / 2, samples.clone(), (states, gates))
                    }
                    Direction::Back { d_x, d_product, d_initial } => self.steps.retreat(
                        frame,
                        steps - turn / 2,
                        samples.clone(),
                        [d_x, d_product, d_initial],
                    ),
                }
            }
        }
    }
}

/// Each unsafe method asks what [`Step::run`] does.
impl Steps {
    /// Each state's row in a `[states, times, batch, units]`. A cell with one state gets it twice.
    #[inline]
    fn states(&self, start: *mut f32, times: usize, time: usize, sample: usize) -> [*mut f32; 2] {
        let [_, batch, units] = self.sizes;
        [0, self.recurrent.cell.states() - 1]
            .map(|state| start.wrapping_add(((state * times + time) * batch + sample) * units))
    }

    fn factor_size(&self) -> [usize; 2] {
        let (units, width) = (self.sizes[2], self.recurrent.cell.gates() * self.sizes[2]);
        if self.recurrent.part.is_gradient() { [width, units] } else { [units, width] }
    }

    /// The product that follows this many others.
    unsafe fn multiply(&self, frame: Frame<'_>, done: usize, samples: Range<usize>, columns: Range<usize>) {
        let ([steps, batch, _], size @ [depth, width]) = (self.sizes, self.factor_size());
        let kernel = self.packed.map_or(Factor::in_place(frame.at(self.inputs[1]), size), |packed| {
            Factor::packed(frame.at(packed), size)
        });
        let (a, step, c, outcome) = match self.direction {
            Direction::Forward { states, .. } => {
                (states, done, self.product, Outcome::Biased(frame.at(self.inputs[2])))
            }
            Direction::Back { d_product, d_initial, .. } => {
                (d_product, steps - 1 - done, d_initial, Outcome::Add)
            }
        };
        let a = Matrix::new(frame.at(a), depth).below(step * batch + samples.start);
        let c = Matrix::new(frame.at(c), width).below(samples.start);
        // Every other step starts with the panels that the last one left in the cache.
        let last = columns.start + columns.len().next_multiple_of(self.routines.width) - self.routines.width;
        for panel in pieces(columns.clone(), self.routines.width) {
            let start =
                if done.is_multiple_of(2) { panel.start } else { last - (panel.start - columns.start) };
            let panel = start..columns.end.min(start + self.routines.width);
            // SAFETY: the caller's promise.
            unsafe { self.routines.product_of_columns(samples.len(), a, (kernel, panel), c, outcome) };
        }
    }

    /// Computes the states of this time.
    unsafe fn advance(
        &self,
        frame: Frame<'_>,
        time: usize,
        samples: Range<usize>,
        (states, gates): (Place, Option<Place>),
    ) {
        let ([steps, batch, units], cell) = (self.sizes, self.recurrent.cell);
        let ([x, _, _, initial, mask], width) =
            (self.inputs.map(|place| frame.at::<f32>(place)), cell.gates() * units);
        let at = |time, sample| self.states(frame.at(states), steps + 1, time, sample);
        // SAFETY: the caller's promise, and scratch holds one sample's gates.
        unsafe {
            let copy = |from: [*mut f32; 2], to: [*mut f32; 2]| {
                (0..cell.states()).for_each(|state| to[state].copy_from_nonoverlapping(from[state], units))
            };
            let Some(step) = time.checked_sub(1) else {
                return samples.for_each(|sample| copy(self.states(initial, 1, 0, sample), at(0, sample)));
            };
            for sample in samples {
                let (row, old, new) = (step * batch + sample, at(step, sample), at(time, sample));
                let kept = gates.map(|gates| frame.at::<f32>(gates).add(row * cell.kept() * units));
                let sample = Forward {
                    x: x.add(row * width),
                    product: frame.at::<f32>(self.product).add(sample * width),
                    old: old.map(|state| state.cast_const()),
                    new,
                    gates: kept.unwrap_or(frame.scratch(0)),
                };
                (self.forward)(&self.recurrent, units, &sample);
                if *mask.cast::<u8>().add(row) == 0 {
                    copy(old, new);
                }
            }
        }
    }

    /// Takes the gradient of the states of this time through the cell that made them.
    unsafe fn retreat(&self, frame: Frame<'_>, time: usize, samples: Range<usize>, results: [Place; 3]) {
        let ([steps, batch, units], cell) = (self.sizes, self.recurrent.cell);
        let ([states, gates, _, mask, d_states], width) =
            (self.inputs.map(|place| frame.at::<f32>(place)), cell.gates() * units);
        let [d_x, d_product, d_initial] = results.map(|place| frame.at::<f32>(place));
        for sample in samples {
            let at =
                |start, time| self.states(start, steps + 1, time, sample).map(|state| state.cast_const());
            let (carried, row) =
                (self.states(d_initial, 1, 0, sample), time.saturating_sub(1) * batch + sample);
            // SAFETY: the caller's promise.
            unsafe {
                let [d_x, d_product] = [d_x, d_product].map(|start| start.add(row * width));
                if time == steps {
                    carried.into_iter().for_each(|state| state.write_bytes(0, units));
                }
                if time > 0 && *mask.cast::<u8>().add(row) != 0 {
                    let (old, new, d_new) = (at(states, time - 1), at(states, time), at(d_states, time));
                    let gates = gates.add(row * cell.kept() * units);
                    (self.backward)(
                        &self.recurrent,
                        units,
                        &Backward { old, new, gates, d_new, carried, d_x, d_product },
                    );
                    continue;
                }
                // No cell made them, so their gradient goes on as it is.
                for (sum, term) in carried.into_iter().zip(at(d_states, time)).take(cell.states()) {
                    (0..units).for_each(|unit| *sum.add(unit) += *term.add(unit));
                }
                if time > 0 {
                    [d_x, d_product].into_iter().for_each(|start| start.write_bytes(0, width));
                }
            }
        }
    }
}
