//! Products whose left factor is largely zeros, as it is after a ReLU.
//!
//! Each row adds up only the rows of the right factor that it has a use for. That takes a load for every multiplication, so
//! they come in blocks that stay in L1. A zero term changes no sum, so the results are those of the usual tile.

use std::ops::Range;
use std::ptr;

use fearless_simd::prelude::*;
use quadrel_graph::{Graph, NodeId, Op, Unary, pieces};

use super::ahead::{Area, Fetcher};
use super::product::{Block, Product};
use super::{Matrix, Touches};
use crate::SimdLevel;
use crate::plan::{Frame, Regions, Step};
use crate::simd::{Isa, with_isa};

/// The depth of a block, which has a bit in a `u64` for each step.
const DEPTH: usize = 64;
/// The vectors of a row of sums: enough that no multiplication waits for another.
const VECTORS: usize = 8;
/// The most panels that they span.
const PANELS: usize = VECTORS / 2;
/// The rows that pass a block. Fewer would not repay bringing it into L1, and more would push their sums out of L2.
const ROWS: Range<usize> = 48..200;
/// The rows that are looked at to tell whether skipping pays, and the most of their elements that may then be other than zero.
const SAMPLED_ROWS: usize = 4;
const MAX_PERCENT: usize = 64;

/// Whether a node is of a kind that gives many zeros.
pub fn may_be_sparse(graph: &Graph, id: NodeId) -> bool {
    match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::Unary(Unary::Relu), _) => true,
        (Op::Select, &[_, _, otherwise]) => {
            matches!(graph[otherwise].op, Op::Fill(value, _) if value.bits() == 0)
        }
        _ => false,
    }
}

/// A product that is stored, of a left factor that is not transposed.
pub struct Sparse {
    product: Product,
    /// The columns of a block.
    width: usize,
    /// In scratch.
    block_at: usize,
    count: unsafe fn(Matrix, [usize; 2]) -> usize,
    multiply: unsafe fn(&Rows, Option<Fetcher<'_>>),
}

impl Sparse {
    /// For tasks of this size.
    pub fn suits([rows, depth, columns]: [usize; 3], level: SimdLevel) -> bool {
        rows >= ROWS.start && depth >= DEPTH && columns >= VECTORS * level.lanes()
    }

    pub fn new(product: Product, scratch: &mut Regions, level: SimdLevel) -> Self {
        let width = VECTORS * level.lanes();
        Self {
            block_at: scratch.take(DEPTH * width * size_of::<f32>()),
            count: with_isa!(level, S => count::<S>),
            multiply: with_isa!(level, S => multiply::<S>),
            product,
            width,
        }
    }

    /// Computes the columns that make whole blocks, if that pays, and returns where the rest start.
    ///
    /// # Safety
    /// As for [`Step::run`], for these rows and columns of the task's.
    unsafe fn skip_zeros(&self, frame: Frame<'_>, whole: &Block) -> usize {
        let (product @ Product { dims: [m, k, _], epilogue, .. }, Block { matrix, rows, columns, .. }) =
            (&self.product, whole);
        let a = Matrix::new(product.lhs(frame, whole, rows.start).cast_mut(), *k);
        let (sampled, end) = (SAMPLED_ROWS.min(rows.len()), columns.end - columns.len() % self.width);
        let spread = Matrix::new(a.start, rows.len() / sampled * k);
        let stacked = matrix * m + rows.start..matrix * m + rows.end;
        // SAFETY: the caller's promise, and scratch has room for a block.
        unsafe {
            if 100 * (self.count)(spread, [sampled, *k]) > MAX_PERCENT * sampled * k {
                return columns.start;
            }

            for columns in pieces(columns.start..end, self.width) {
                for depth in pieces(0..*k, DEPTH) {
                    let mut b = [ptr::null(); PANELS];
                    for (at, panel) in self.panels(whole, columns.start, depth.start).enumerate() {
                        let to = frame.scratch::<f32>(self.block_at).add(at * DEPTH * product.routines.width);
                        b[at] = product.packed_panel(frame, &panel, to).0;
                    }
                    let ahead = self.ahead(frame, whole, &columns, &depth);
                    let job = Rows {
                        a: a.right_of(depth.start),
                        size: [rows.len(), depth.len()],
                        b,
                        c: epilogue.target(frame, stacked.start, columns.start),
                        resume: depth.start > 0,
                        touches: if depth.end == *k {
                            epilogue.touches.at(frame, stacked.start, columns.start)
                        } else {
                            Touches::default()
                        },
                    };
                    (self.multiply)(&job, Fetcher::new(&ahead, rows.len() * DEPTH));
                }
                pieces(columns, product.routines.width)
                    .for_each(|panel| epilogue.finish(frame, stacked.clone(), panel));
            }
        }
        end
    }

    /// Those of the block that starts here.
    fn panels(&self, whole: &Block, column: usize, depth: usize) -> impl Iterator<Item = Block> {
        let (matrix, depth) = (whole.matrix, depth..whole.depth.end.min(depth + DEPTH));
        let panel = move |columns| Block { matrix, rows: 0..0, depth: depth.clone(), columns };
        pieces(column..column + self.width, self.product.routines.width).map(panel)
    }

    /// What the block after this one needs of the two factors and of a residual.
    fn ahead(
        &self,
        frame: Frame<'_>,
        whole: &Block,
        columns: &Range<usize>,
        depth: &Range<usize>,
    ) -> [Area; PANELS + 2] {
        let (product @ Product { dims: [m, k, _], epilogue, .. }, mut areas) =
            (&self.product, [Area::NONE; PANELS + 2]);
        let [panels @ .., lhs, residual] = &mut areas;
        let (column, step) = if depth.end < *k { (columns.start, depth.end) } else { (columns.end, 0) };
        panels
            .iter_mut()
            .zip(self.panels(whole, column, step))
            .for_each(|(area, panel)| *area = product.panel_area(frame, &panel));
        if column == whole.columns.start {
            *lhs = Area::new(
                product.lhs(frame, whole, whole.rows.start).wrapping_add(step),
                *k,
                [whole.rows.len(), DEPTH],
            );
        }
        if step + DEPTH >= *k {
            let stacked = whole.matrix * m + whole.rows.start..whole.matrix * m + whole.rows.end;
            *residual =
                epilogue.area(frame, epilogue.touches.residual, &stacked, &(column..column + self.width));
        }
        areas
    }
}

impl Step for Sparse {
    fn tasks(&self) -> usize {
        self.product.tasks()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (matrices, rows, columns) = self.product.blocking.task(task);
        for matrix in matrices {
            for rows in pieces(rows.clone(), rows.len().div_ceil(rows.len().div_ceil(ROWS.end))) {
                let mut whole =
                    Block { matrix, rows, depth: 0..self.product.dims[1], columns: columns.clone() };
                // SAFETY: the caller's promise; these rows and columns are the task's own.
                unsafe {
                    whole.columns.start = self.skip_zeros(frame, &whole);
                    self.product.compute(frame, task, &whole);
                }
            }
        }
    }
}

/// A bit for each of up to [`DEPTH`] elements that is not zero.
///
/// # Safety
/// They are readable.
#[inline(always)]
unsafe fn marks<S: Isa>(simd: S, from: *const f32, len: usize) -> u64 {
    let mut bits = 0;
    for at in (0..DEPTH).step_by(S::LANES) {
        // SAFETY: the caller's promise.
        let values = unsafe { simd.load_first(len.saturating_sub(at).min(S::LANES), from.wrapping_add(at)) };
        bits |= (!values.simd_eq(0.0)).to_bitmask() << at;
    }
    bits
}

/// The elements that are not zero.
///
/// # Safety
/// The processor has `S`, and `a` has this size.
unsafe fn count<S: Isa>(a: Matrix, [rows, depth]: [usize; 2]) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut count = 0;
                for row in 0..rows {
                    for block in pieces(0..depth, DEPTH) {
                        count += marks(simd, a.row(row).add(block.start), block.len()).count_ones() as usize;
                    }
                }
                count
            },
        )
    }
}

/// Some rows of the left factor times one block of the right.
struct Rows {
    a: Matrix,
    /// Their number, and the block's depth.
    size: [usize; 2],
    /// The block's panels.
    b: [*const f32; PANELS],
    c: Matrix,
    resume: bool,
    touches: Touches<*const f32>,
}

/// # Safety
/// The processor has `S`, and the matrices are in bounds.
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
unsafe fn multiply<S: Isa>(job: &Rows, mut fetcher: Option<Fetcher<'_>>) {
    let &Rows { a, size: [rows, depth], b, c, resume, touches } = job;
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                macro_rules! weights {
                    ($step:expr, $vector:expr) => {
                        simd.load(
                            b[$vector / S::VECTORS].add($step * S::WIDTH + $vector % S::VECTORS * S::LANES),
                        )
                    };
                }
                // Zero times an infinity or a NaN is NaN, and must not be skipped.
                let mut sums = [simd.splat(0.0); VECTORS];
                for step in 0..depth {
                    for vector in 0..VECTORS {
                        sums[vector] += weights!(step, vector);
                    }
                }
                let mut total = sums[0];
                for vector in 1..VECTORS {
                    total += sums[vector];
                }
                let needed = if total.reduce_sum().is_finite() { 0 } else { u64::MAX >> (DEPTH - depth) };

                let mut next = marks(simd, a.start, depth);
                for row in 0..rows {
                    // Known a row early, the end of the loop below is no surprise.
                    let mut bits = needed
                        | std::mem::replace(&mut next, marks(simd, a.row((row + 1).min(rows - 1)), depth));
                    if let Some(fetcher) = &mut fetcher {
                        fetcher.catch_up(DEPTH);
                    }
                    let (a, c) = (a.row(row), c.row(row));
                    let mut sums = [[simd.splat(0.0); VECTORS]];
                    for vector in (0..VECTORS).filter(|_| resume) {
                        sums[0][vector] = simd.load(c.add(vector * S::LANES));
                    }
                    while bits != 0 {
                        let step = bits.trailing_zeros() as usize;
                        for vector in 0..VECTORS {
                            sums[0][vector] =
                                simd.splat(*a.add(step)).mul_add(weights!(step, vector), sums[0][vector]);
                        }
                        bits &= bits - 1;
                    }
                    touches.apply(simd, &mut sums, |_, vector| [row, vector * S::LANES, S::LANES]);
                    for vector in 0..VECTORS {
                        simd.store(c.add(vector * S::LANES), sums[0][vector]);
                    }
                }
            },
        );
    }
}
