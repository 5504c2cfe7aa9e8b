//! One turn of a recurrent layer, forward or back: a product with the kernel, and then the cells.

use std::ops::Range;

use quadrel_graph::{Recurrent, pieces};

use super::cells::{Backward, Forward, Units};
use crate::gemm::{Area, Factor, Fetcher, Matrix, Outcome, Routines};
use crate::plan::{Frame, Place};
use crate::simd::MAX_LANES;

/// The results, by the names of [`RecurrentPart`](quadrel_graph::RecurrentPart).
#[derive(Clone, Copy)]
pub enum Direction {
    Forward { states: Place, gates: Option<Place> },
    Back { d_x: Place, d_product: Place, d_initial: Place },
}

/// What one task computes. Its units start at a multiple of [`MAX_LANES`].
pub struct Share {
    pub samples: Range<usize>,
    pub units: Range<usize>,
}

pub struct Turns {
    pub recurrent: Recurrent,
    /// The steps, the batch and the units.
    pub sizes: [usize; 3],
    pub inputs: [Place; 5],
    pub kernel: Place,
    pub packed: Option<Place>,
    pub direction: Direction,
    pub forward: unsafe fn(&Recurrent, Units, &Forward),
    pub backward: unsafe fn(&Recurrent, Units, &Backward),
    pub routines: Routines,
}

/// Each unsafe method asks what [`Step::run`](crate::plan::Step::run) does.
impl Turns {
    /// Going forward, scratch holds the gates of one sample, and then the products of this many.
    pub fn scratch_bytes(&self, samples: usize) -> usize {
        (self.gates_len() + samples * self.width()) * size_of::<f32>()
    }

    /// That of the kernel, or going back of its transpose.
    pub fn factor_size(&self) -> [usize; 2] {
        let (units, width) = (self.sizes[2], self.width());
        if self.recurrent.part.is_gradient() { [width, units] } else { [units, width] }
    }

    /// The runs of that matrix's columns that a share needs. Each is packed apart, from the column that comes with it.
    pub fn columns(&self, share: &Share) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let (units, [_, all]) = (self.sizes[2], self.factor_size());
        let (count, own) =
            if share.units.len() == units { (1, 0..all) } else { (all / units, share.units.clone()) };
        (0..count).map(move |gate| {
            (
                gate * units.next_multiple_of(MAX_LANES) + own.start,
                gate * units + own.start..gate * units + own.end,
            )
        })
    }

    pub unsafe fn pack(&self, frame: Frame<'_>, at: usize, columns: Range<usize>) {
        let (kernel, [depth, _]) = (Matrix::new(frame.at(self.kernel), self.width()), self.factor_size());
        let kernel = if self.recurrent.part.is_gradient() { kernel.transposed() } else { kernel };
        let to = frame.at_or_null::<f32>(self.packed).wrapping_add(at * depth);
        // SAFETY: the caller's promise.
        unsafe { self.routines.factor(kernel.right_of(columns.start), [depth, columns.len()], to) };
    }

    /// Takes a share through the turn that follows this many others.
    pub unsafe fn take(&self, frame: Frame<'_>, turn: usize, share: &Share) {
        // SAFETY: the caller's promise.
        unsafe {
            if turn > 0 {
                self.multiply(frame, turn - 1, share);
            }
            match self.direction {
                Direction::Forward { states, gates } => self.advance(frame, turn, share, (states, gates)),
                Direction::Back { d_x, d_product, d_initial } => {
                    self.retreat(frame, self.sizes[0] - turn, share, [d_x, d_product, d_initial]);
                }
            }
        }
    }

    fn width(&self) -> usize {
        self.recurrent.cell.gates() * self.sizes[2]
    }

    fn gates_len(&self) -> usize {
        (self.recurrent.cell.kept() * self.sizes[2]).next_multiple_of(MAX_LANES)
    }

    fn products(&self, frame: Frame<'_>) -> Matrix {
        Matrix::new(frame.scratch::<f32>(0).wrapping_add(self.gates_len()), self.width())
    }

    /// Each state's row in a `[states, times, batch, units]`. A cell with one state gets it twice.
    #[inline]
    fn states(&self, start: *mut f32, times: usize, time: usize, sample: usize) -> [*mut f32; 2] {
        let [_, batch, units] = self.sizes;
        [0, self.recurrent.cell.states() - 1]
            .map(|state| start.wrapping_add(((state * times + time) * batch + sample) * units))
    }

    /// What the cells of this step will touch, and has not been touched lately.
    fn ahead(&self, frame: Frame<'_>, step: usize, Share { samples, units: own }: &Share) -> [Area; 6] {
        let ([steps, batch, units], cell) = (self.sizes, self.recurrent.cell);
        let rows = |place: Place, row: usize, blocks: usize| {
            let first = (row * batch + samples.start) * blocks * units + own.start;
            Area::new(frame.at::<f32>(place).wrapping_add(first), units, [samples.len() * blocks, own.len()])
        };
        let states = |place, time| {
            [
                rows(place, time, 1),
                if cell.states() > 1 { rows(place, steps + 1 + time, 1) } else { Area::NONE },
            ]
        };
        let (x, gates, [first, second], [third, fourth]) = match self.direction {
            Direction::Forward { states: all, gates } => {
                (self.inputs[0], gates, states(all, step + 1), [Area::NONE; 2])
            }
            Direction::Back { d_x, .. } => {
                (d_x, Some(self.inputs[1]), states(self.inputs[0], step), states(self.inputs[4], step + 1))
            }
        };
        let gates = gates.map_or(Area::NONE, |gates| rows(gates, step, cell.kept()));
        let back = self.recurrent.part.is_gradient();
        let [gates, first, second] = [gates, first, second].map(|area| area.written(!back));
        [rows(x, step, cell.gates()).written(back), gates, first, second, third, fourth]
    }

    /// The product that follows this many others.
    unsafe fn multiply(&self, frame: Frame<'_>, done: usize, share: &Share) {
        let ([steps, batch, _], size @ [depth, width]) = (self.sizes, self.factor_size());
        let (a, step, next, c) = match self.direction {
            Direction::Forward { states, .. } => (states, done, done, self.products(frame)),
            Direction::Back { d_product, d_initial, .. } => {
                let c = Matrix::new(frame.at(d_initial), width).below(share.samples.start);
                (d_product, steps - 1 - done, (steps - done).saturating_sub(2), c)
            }
        };
        let a = Matrix::new(frame.at(a), depth).below(step * batch + share.samples.start);
        let ahead = self.ahead(frame, next, share);
        let (panel_width, runs) = (self.routines.width, self.columns(share).count());
        let panels =
            self.columns(share).map(|(_, columns)| columns.len().div_ceil(panel_width)).sum::<usize>();
        let mut fetcher = Fetcher::new(&ahead, panels * share.samples.len() * depth);
        // Every other step starts with the panels that the last one left in the cache.
        let turned =
            |index: usize, count: usize| if done.is_multiple_of(2) { index } else { count - 1 - index };
        for run in 0..runs {
            let (at, columns) = self.columns(share).nth(turned(run, runs)).expect("it was counted");
            let kernel = self.packed.map_or(Factor::in_place(frame.at(self.kernel), size), |packed| {
                Factor::packed(frame.at::<f32>(packed).wrapping_add(at * depth), [depth, columns.len()])
            });
            let outcome = match self.direction {
                Direction::Forward { .. } => {
                    Outcome::Biased(frame.at::<f32>(self.inputs[2]).wrapping_add(columns.start))
                }
                Direction::Back { .. } => Outcome::Add,
            };
            let panels = columns.len().div_ceil(panel_width);
            for index in 0..panels {
                let first = turned(index, panels) * panel_width;
                // SAFETY: the caller's promise.
                unsafe {
                    self.routines.panel_product(
                        share.samples.len(),
                        a,
                        (kernel, first),
                        (c.right_of(columns.start), outcome),
                        fetcher.as_mut(),
                    )
                };
            }
            if share.samples.len() < 4 && run == 0 {
                ahead.iter().for_each(Area::fetch);
            }
        }
    }

    /// Computes the states of this time.
    unsafe fn advance(
        &self,
        frame: Frame<'_>,
        time: usize,
        share: &Share,
        (states, gates): (Place, Option<Place>),
    ) {
        let ([steps, batch, units], cell, own) = (self.sizes, self.recurrent.cell, &share.units);
        let [x, _, _, initial, _] = self.inputs.map(|place| frame.at::<f32>(place).wrapping_add(own.start));
        let (mask, states) =
            (frame.at::<u8>(self.inputs[4]), frame.at::<f32>(states).wrapping_add(own.start));
        let at = |time, sample| self.states(states, steps + 1, time, sample);
        // SAFETY: the caller's promise, and scratch holds one sample's gates.
        unsafe {
            let copy = |from: [*mut f32; 2], to: [*mut f32; 2]| {
                (0..cell.states())
                    .for_each(|state| to[state].copy_from_nonoverlapping(from[state], own.len()))
            };
            let Some(step) = time.checked_sub(1) else {
                return share
                    .samples
                    .clone()
                    .for_each(|sample| copy(self.states(initial, 1, 0, sample), at(0, sample)));
            };
            for sample in share.samples.clone() {
                let (row, old, new) = (step * batch + sample, at(step, sample), at(time, sample));
                let kept = gates.map(|gates| frame.at::<f32>(gates).add(row * cell.kept() * units));
                let sample = Forward {
                    x: x.add(row * self.width()),
                    product: self.products(frame).row(sample - share.samples.start).add(own.start),
                    old: old.map(|state| state.cast_const()),
                    new,
                    gates: kept.unwrap_or(frame.scratch(0)).add(own.start),
                };
                (self.forward)(&self.recurrent, Units { all: units, own: own.len() }, &sample);
                if *mask.add(row) == 0 {
                    copy(old, new);
                }
            }
        }
    }

    /// Takes the gradient of the states of this time through the cell that made them.
    unsafe fn retreat(&self, frame: Frame<'_>, time: usize, share: &Share, results: [Place; 3]) {
        let ([steps, batch, units], cell, own) = (self.sizes, self.recurrent.cell, &share.units);
        let from_own = |place| frame.at::<f32>(place).wrapping_add(own.start);
        let ([states, gates, _, _, d_states], mask) =
            (self.inputs.map(from_own), frame.at::<u8>(self.inputs[3]));
        let [d_x, d_product, d_initial] = results.map(from_own);
        for sample in share.samples.clone() {
            let at =
                |start, time| self.states(start, steps + 1, time, sample).map(|state| state.cast_const());
            let (carried, row) =
                (self.states(d_initial, 1, 0, sample), time.saturating_sub(1) * batch + sample);
            // SAFETY: the caller's promise.
            unsafe {
                let [d_x, d_product] = [d_x, d_product].map(|start| start.wrapping_add(row * self.width()));
                if time == steps {
                    carried.into_iter().for_each(|state| state.write_bytes(0, own.len()));
                }
                if time > 0 && *mask.add(row) != 0 {
                    let (old, new, d_new) = (at(states, time - 1), at(states, time), at(d_states, time));
                    let gates = gates.add(row * cell.kept() * units);
                    let sample = Backward { old, new, gates, d_new, carried, d_x, d_product };
                    (self.backward)(&self.recurrent, Units { all: units, own: own.len() }, &sample);
                    continue;
                }
                // No cell made them, so their gradient goes on as it is.
                for (sum, term) in carried.into_iter().zip(at(d_states, time)).take(cell.states()) {
                    (0..own.len()).for_each(|unit| *sum.add(unit) += *term.add(unit));
                }
                for gate in pieces(0..if time > 0 { self.width() } else { 0 }, units) {
                    [d_x, d_product]
                        .into_iter()
                        .for_each(|start| start.add(gate.start).write_bytes(0, own.len()));
                }
            }
        }
    }
}
