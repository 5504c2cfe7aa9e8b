//! Reductions down the middle axis of `[outer, len, inner]`.
//!
//! A long axis is cut into segments whose results are reduced in turn. That bounds the rounding error and
//! gives threads independent work, in an order that depends on the shape alone.

use std::ops::Range;

use quadrel_graph::{NodeId, Reduction, pieces};

use super::folds::Kernels;
use crate::chain::{BLOCK, Chain, Compiler, Mode};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{MAX_WIDTH, with_isa};

/// The length of a segment when the axis is not the innermost. When it is, a segment is a [`BLOCK`].
const SEGMENT_ROWS: usize = 256;

pub fn reduce(lowering: &mut Lowering<'_>, id: NodeId, op: Reduction, axes: Range<usize>, chain: &[NodeId]) {
    let sizes @ [_, len, _] = lowering.input(id, 0).spec.shape.around(axes);
    let input = if chain.is_empty() || len == 0 {
        Input::Memory(lowering.dense_inputs::<1>(id)[0])
    } else {
        Input::Chain(Compiler::new(lowering, Mode::Reduced).chain(chain, &[]))
    };
    fold(lowering, id, op, input, sizes);
}

/// Makes node `id` the reduction of `input`.
pub fn fold(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    op: Reduction,
    mut input: Input,
    [outer, mut len, inner]: [usize; 3],
) {
    let kernels = with_isa!(lowering.level(), S => Kernels::new::<S>(op, lowering.dtype(id)));
    loop {
        // Narrow rows are taken several at a time, as one that fills the registers.
        let joined = if inner > 1 && len > 2 * SEGMENT_ROWS {
            (MAX_WIDTH >> inner.trailing_zeros().min(6)).min(1 << len.trailing_zeros())
        } else {
            1
        };
        let joined = joined.min((4 * MAX_WIDTH / inner).next_power_of_two());
        let (rows, inner) = (len / joined, inner * joined);
        let segments = Split { count: rows, each: if inner == 1 { BLOCK } else { SEGMENT_ROWS } };
        let results = segments.parts().max(1);
        let bytes = outer * results * inner * size_of::<f32>();
        let to = if results * joined == 1 { lowering.home(id) } else { lowering.temporary(bytes) };

        let count = outer * rows * inner;
        let (cycles, scratch_bytes) = match &input {
            Input::Memory(_) => (0, 0),
            Input::Chain(chain) => (chain.cycles(count), chain.scratch_bytes + BLOCK * size_of::<f32>()),
        };
        let cycles = cycles + count / 6 + outer * results * 4;
        let bands = Split { count: inner, each: BLOCK };
        let pieces = Split::new(outer * results * bands.parts(), lowering.parts(cycles), 1);
        lowering.emit(Reduce { input, to, segments, bands, pieces, kernels }, cycles, scratch_bytes);
        if results * joined == 1 {
            return;
        }
        (input, len) = (Input::Memory(to), results * joined);
    }
}

pub enum Input {
    Memory(Place),
    Chain(Chain),
}

struct Reduce {
    input: Input,
    to: Place,
    segments: Split,
    bands: Split,
    /// Each piece is one band of columns of one segment of one outer block.
    pieces: Split,
    kernels: Kernels,
}

impl Reduce {
    /// Some of the input: at most a block, if a chain computes it.
    ///
    /// # Safety
    /// As for [`Step::run`], with `elements` inside the input.
    #[inline]
    unsafe fn read(&self, frame: Frame<'_>, elements: Range<usize>) -> *const f32 {
        match &self.input {
            Input::Memory(place) => frame.at::<f32>(*place).wrapping_add(elements.start),
            Input::Chain(chain) => {
                let block = frame.scratch(chain.scratch_bytes);
                // SAFETY: the scratch has a block after the chain's own.
                unsafe { chain.run_flat(frame, elements, block) };
                block
            }
        }
    }

    /// How many whole rows of `len` elements can be read at once.
    fn rows_at_once(&self, len: usize) -> usize {
        match self.input {
            Input::Memory(_) => usize::MAX / 2,
            Input::Chain(_) => (BLOCK / len).max(1),
        }
    }
}

impl Step for Reduce {
    fn tasks(&self) -> usize {
        self.pieces.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (len, inner, to) = (self.segments.count, self.bands.count, frame.at::<f32>(self.to));
        // SAFETY: each piece reads its own part of the input and writes its own part of the output.
        unsafe {
            if inner == 1 && len <= BLOCK {
                for rows in pieces(self.pieces.range(task), self.rows_at_once(len)) {
                    let from = self.read(frame, rows.start * len..rows.end * len);
                    (self.kernels.rows)(from, [rows.len(), len], to.add(rows.start));
                }
                return;
            }
            if (1..=BLOCK / inner).contains(&len) && len <= SEGMENT_ROWS {
                for blocks in pieces(self.pieces.range(task), self.rows_at_once(len * inner)) {
                    let from = self.read(frame, blocks.start * len * inner..blocks.end * len * inner);
                    (self.kernels.blocks)(from, [blocks.len(), len, inner], to.add(blocks.start * inner));
                }
                return;
            }
            let (bands, segments) = (self.bands.parts(), self.segments.parts().max(1));
            for piece in self.pieces.range(task) {
                let (result, columns) = (piece / bands, self.bands.range(piece % bands));
                let (block, rows) = (result / segments, self.segments.range(result % segments));
                let to = to.add(result * inner + columns.start);
                let at = |row: usize| (block * len + row) * inner;
                if inner == 1 {
                    (self.kernels.rows)(self.read(frame, at(rows.start)..at(rows.end)), [1, rows.len()], to);
                } else if rows.is_empty() {
                    (self.kernels.columns)(to, inner, [0, columns.len()], to, false);
                } else {
                    for part in pieces(rows.clone(), self.rows_at_once(inner)) {
                        let from =
                            self.read(frame, at(part.start) + columns.start..at(part.end - 1) + columns.end);
                        (self.kernels.columns)(
                            from,
                            inner,
                            [part.len(), columns.len()],
                            to,
                            part.start > rows.start,
                        );
                    }
                }
            }
        }
    }
}
