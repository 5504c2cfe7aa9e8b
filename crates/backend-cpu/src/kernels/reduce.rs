//! Reductions down the middle axis of `[outer, len, inner]`.
//!
//! A long axis is cut into segments whose results are reduced in turn. That bounds the rounding error and
//! gives threads independent work, in an order that depends on the shape alone.

use std::ops::Range;

use fearless_simd::prelude::*;
use quadrel_graph::{DType, NodeId, Reduction, pieces};

use crate::chain::{BLOCK, Chain, Compiler, Mode};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, MAX_LANES, MAX_VECTORS, MAX_WIDTH, math, with_isa};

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

#[derive(Clone, Copy)]
struct Kernels {
    rows: unsafe fn(*const f32, [usize; 2], *mut f32),
    columns: unsafe fn(*const f32, usize, [usize; 2], *mut f32, bool),
}

trait Fold {
    const IDENTITY: f32;
    fn combine<S: Isa>(a: S::f32s, b: S::f32s) -> S::f32s;
}

impl Kernels {
    fn new<S: Isa>(op: Reduction, dtype: DType) -> Self {
        macro_rules! fold {
            ($lanes:ident, $identity:expr, |$a:ident, $b:ident| $value:expr) => {{
                struct This;
                impl Fold for This {
                    const IDENTITY: f32 = f32::from_ne_bytes($identity.to_ne_bytes());

                    #[inline(always)]
                    fn combine<S: Isa>(a: S::f32s, b: S::f32s) -> S::f32s {
                        let ($a, $b) = (a.bitcast::<S::$lanes>(), b.bitcast::<S::$lanes>());
                        $value.bitcast()
                    }
                }
                Self { rows: fold_rows::<S, This>, columns: fold_columns::<S, This> }
            }};
        }
        match (op, dtype) {
            (Reduction::Sum, DType::I32) => fold!(i32s, 0i32, |a, b| a + b),
            (Reduction::Prod, DType::I32) => fold!(i32s, 1i32, |a, b| a * b),
            (Reduction::Max, DType::I32) => fold!(i32s, i32::MIN, |a, b| a.max(b)),
            (Reduction::Min, DType::I32) => fold!(i32s, i32::MAX, |a, b| a.min(b)),
            (Reduction::Sum, _) => fold!(f32s, 0f32, |a, b| a + b),
            (Reduction::Prod, _) => fold!(f32s, 1f32, |a, b| a * b),
            (Reduction::Max, _) => fold!(f32s, f32::NEG_INFINITY, |a, b| math::maximum::<S>(a, b)),
            (Reduction::Min, _) => fold!(f32s, f32::INFINITY, |a, b| math::minimum::<S>(a, b)),
        }
    }
}

/// Folds each row of a dense matrix to one element.
///
/// # Safety
/// The processor has `S`, `from` holds the matrix, and `to` has an element for each row.
unsafe fn fold_rows<S: Isa, F: Fold>(from: *const f32, [rows, len]: [usize; 2], to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                for rows in pieces(0..rows, S::LANES) {
                    let mut partials = [simd.splat(F::IDENTITY); MAX_LANES];
                    for (partial, row) in partials.iter_mut().zip(rows.clone()) {
                        *partial = fold_to_vector::<S, F>(simd, from.add(row * len), len);
                    }
                    // Each round halves the lanes of every row and packs two vectors into one.
                    let mut live = rows.len();
                    for _ in 0..S::LANES.ilog2() {
                        live = live.div_ceil(2);
                        for pair in 0..live {
                            let (even, odd) = partials[2 * pair].deinterleave(partials[2 * pair + 1]);
                            partials[pair] = F::combine::<S>(even, odd);
                        }
                    }
                    simd.store_first(rows.len(), to.add(rows.start), partials[0]);
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn fold_to_vector<S: Isa, F: Fold>(simd: S, from: *const f32, len: usize) -> S::f32s {
    let mut sums = [simd.splat(F::IDENTITY); 4];
    let mut at = 0;
    // SAFETY: only the first `len` elements are read.
    unsafe {
        while at + sums.len() * S::LANES <= len {
            for sum in &mut sums {
                *sum = F::combine::<S>(*sum, simd.load(from.add(at)));
                at += S::LANES;
            }
        }
        let mut sum = F::combine::<S>(F::combine::<S>(sums[0], sums[1]), F::combine::<S>(sums[2], sums[3]));
        for part in pieces(at..len, S::LANES) {
            let values = simd.load_first(part.len(), from.add(part.start));
            sum = F::combine::<S>(sum, simd.keep_first(part.len(), values, F::IDENTITY));
        }
        sum
    }
}

/// Folds each column of a matrix, top to bottom, into `to`. With `resume`, it starts from what is there.
///
/// # Safety
/// The processor has `S`, `from` holds the matrix, and `to` has an element for each column.
unsafe fn fold_columns<S: Isa, F: Fold>(
    from: *const f32,
    stride: usize,
    [rows, columns]: [usize; 2],
    to: *mut f32,
    resume: bool,
) {
    // Few enough rows at a time that the prefetcher follows each.
    let rows_at_once = if columns <= MAX_VECTORS * S::LANES { rows.max(1) } else { 16 };
    // SAFETY: the caller's promise; lanes past the last column are masked.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                for band in pieces(0..rows.max(1), rows_at_once) {
                    for part in pieces(0..columns, MAX_VECTORS * S::LANES) {
                        let lanes = [0, 1, 2, 3]
                            .map(|vector| part.len().saturating_sub(vector * S::LANES).min(S::LANES));
                        let at = |vector: usize| part.start + vector * S::LANES;
                        let mut sums = [simd.splat(F::IDENTITY); MAX_VECTORS];
                        if resume || band.start > 0 {
                            for (vector, sum) in sums.iter_mut().enumerate() {
                                *sum = simd.load_first(lanes[vector], to.wrapping_add(at(vector)));
                            }
                        }
                        for row in band.start..band.end.min(rows) {
                            for (vector, sum) in sums.iter_mut().enumerate() {
                                let values = simd
                                    .load_first(lanes[vector], from.wrapping_add(row * stride + at(vector)));
                                *sum = F::combine::<S>(*sum, values);
                            }
                        }
                        for (vector, &sum) in sums.iter().enumerate() {
                            simd.store_first(lanes[vector], to.wrapping_add(at(vector)), sum);
                        }
                    }
                }
            },
        );
    }
}
