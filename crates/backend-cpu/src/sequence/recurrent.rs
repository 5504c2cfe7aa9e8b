//! All the steps of a recurrent layer as one kernel. Samples do not meet, so each task takes some through the whole
//! sequence, and threads never wait for each other.

use std::ops::Range;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{CellKind, NodeId, Op, Recurrent, RecurrentPart};

use super::cells::{self, Backward, Forward};
use crate::gemm::{Factor, Matrix, Outcome, ROW_GRAIN, Routines};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions, Split, Step};
use crate::simd::with_isa;

/// A kernel that meets no more rows than this is not worth packing.
const FEW_ROWS: usize = 8;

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
    let mut scratch = Regions::default();
    let [_, gates_at] =
        [samples.each * width, cell.kept() * units].map(|len| scratch.take(len * size_of::<f32>()));
    let step = Steps {
        recurrent,
        sizes: [steps, batch, units],
        inputs,
        packed,
        direction,
        samples,
        gates_at,
        forward: with_isa!(level, S => cells::forward::<S>),
        backward: with_isa!(level, S => cells::backward::<S>),
        routines: Routines::of(level),
    };
    lowering.emit(step, cycles, scratch.bytes);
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
    samples: Split,
    /// In scratch, after the product: the gates of one sample, if they are not kept.
    gates_at: usize,
    forward: unsafe fn(&Recurrent, usize, &Forward),
    backward: unsafe fn(&Recurrent, usize, &Backward),
    routines: Routines,
}

impl Step for Steps {
    fn tasks(&self) -> usize {
        self.samples.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let samples = self.samples.range(task);
        // SAFETY: the caller's promise; these samples are the task's own.
        unsafe {
            match self.direction {
                Direction::Forward { states, gates } => {
                    self.go_forward(frame, samples, frame.at(states), gates)
                }
                Direction::Back { d_x, d_product, d_initial } => {
                    self.go_back(frame, samples, [d_x, d_product, d_initial].map(|place| frame.at(place)));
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

    unsafe fn go_forward(
        &self,
        frame: Frame<'_>,
        samples: Range<usize>,
        states: *mut f32,
        gates: Option<Place>,
    ) {
        let ([steps, batch, units], cell) = (self.sizes, self.recurrent.cell);
        let ([x, kernel, bias, initial, mask], width) =
            (self.inputs.map(|place| frame.at::<f32>(place)), cell.gates() * units);
        let size = [units, width];
        let kernel = self
            .packed
            .map_or(Factor::in_place(kernel, size), |packed| Factor::packed(frame.at(packed), size));
        let (product, at) = (Matrix::new(frame.scratch(0), width), |time, sample| {
            self.states(states, steps + 1, time, sample)
        });
        let copy = |from: [*mut f32; 2], to: [*mut f32; 2], rows: usize| {
            // SAFETY: both are these rows of the states, at different times.
            (0..cell.states())
                .for_each(|state| unsafe { to[state].copy_from_nonoverlapping(from[state], rows * units) });
        };
        copy(self.states(initial, 1, 0, samples.start), at(0, samples.start), samples.len());
        for step in 0..steps {
            // SAFETY: the caller's promise, and scratch holds the product and one sample's gates.
            unsafe {
                let hidden = Matrix::new(at(step, samples.start)[0], units);
                self.routines.product(samples.len(), hidden, kernel, product, Outcome::Biased(bias));
                for sample in samples.clone() {
                    let (row, old, new) = (step * batch + sample, at(step, sample), at(step + 1, sample));
                    let kept = gates.map(|gates| frame.at::<f32>(gates).add(row * cell.kept() * units));
                    let sample = Forward {
                        x: x.add(row * width),
                        product: product.row(sample - samples.start),
                        old: old.map(|state| state.cast_const()),
                        new,
                        gates: kept.unwrap_or(frame.scratch(self.gates_at)),
                    };
                    (self.forward)(&self.recurrent, units, &sample);
                    if *mask.cast::<u8>().add(row) == 0 {
                        copy(old, new, 1);
                    }
                }
            }
        }
    }

    unsafe fn go_back(
        &self,
        frame: Frame<'_>,
        samples: Range<usize>,
        [d_x, d_product, d_initial]: [*mut f32; 3],
    ) {
        let ([steps, batch, units], cell) = (self.sizes, self.recurrent.cell);
        let ([states, gates, _, mask, d_states], width) =
            (self.inputs.map(|place| frame.at::<f32>(place)), cell.gates() * units);
        let kernel = Factor::packed(frame.at(self.packed.expect("a transpose is packed")), [width, units]);
        let at =
            |start, time, sample| self.states(start, steps + 1, time, sample).map(|state| state.cast_const());
        let carried = |sample| self.states(d_initial, 1, 0, sample);
        // SAFETY: the caller's promise.
        unsafe {
            let pass_on = |time: usize, sample: usize| {
                for (sum, term) in
                    carried(sample).into_iter().zip(at(d_states, time, sample)).take(cell.states())
                {
                    (0..units).for_each(|unit| *sum.add(unit) += *term.add(unit));
                }
            };
            carried(samples.start).into_iter().for_each(|state| state.write_bytes(0, samples.len() * units));
            for step in (0..steps).rev() {
                for sample in samples.clone() {
                    let row = step * batch + sample;
                    let [d_x, d_product] = [d_x, d_product].map(|start| start.add(row * width));
                    if *mask.cast::<u8>().add(row) == 0 {
                        [d_x, d_product].into_iter().for_each(|start| start.write_bytes(0, width));
                        pass_on(step + 1, sample);
                        continue;
                    }
                    let sample = Backward {
                        old: at(states, step, sample),
                        new: at(states, step + 1, sample),
                        gates: gates.add(row * cell.kept() * units),
                        d_new: at(d_states, step + 1, sample),
                        carried: carried(sample),
                        d_x,
                        d_product,
                    };
                    (self.backward)(&self.recurrent, units, &sample);
                }
                let d_product = Matrix::new(d_product, width).below(step * batch + samples.start);
                let hidden = Matrix::new(carried(samples.start)[0], units);
                self.routines.product(samples.len(), d_product, kernel, hidden, Outcome::Add);
            }
            samples.for_each(|sample| pass_on(0, sample));
        }
    }
}
