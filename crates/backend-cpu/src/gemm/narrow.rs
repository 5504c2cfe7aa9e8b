//! Products with so few columns that they would leave most lanes empty, as in a model's last layer.
//!
//! The tile computes the transpose instead, so that its lanes run down the rows. The sums are the same, bit for bit.

use std::ops::Range;

use quadrel_graph::{Rhs, pieces};

use super::product::{Block, Product};
use super::tile::Strip;
use crate::SimdLevel;
use crate::plan::{Frame, Step};
use crate::simd::transpose::Transposition;
use crate::simd::{MAX_LANES, MAX_WIDTH};

/// How much of the left factor is made a panel at once.
const DEPTH: usize = 128;

/// A product that is stored, and has no chain.
pub struct Narrow(pub Product);

impl Narrow {
    /// The transposed result, then a panel.
    pub const SCRATCH_BYTES: usize = (MAX_LANES + DEPTH) * MAX_WIDTH * size_of::<f32>();

    /// Whether the full lanes repay transposing the result and, unless it already is, the left factor.
    pub fn suits([m, k, n]: [usize; 3], lhs_transposed: bool, level: SimdLevel) -> bool {
        let lanes = level.lanes();
        // Long rows arrive faster a few at a time, as the usual tile reads them.
        m.min(k) >= lanes && if lhs_transposed { n <= lanes / 2 } else { n <= lanes / 4 && k <= 4 * DEPTH }
    }

    /// # Safety
    /// As for [`Step::run`], with at most a tile's width of rows.
    unsafe fn multiply(&self, frame: Frame<'_>, matrix: usize, rows: Range<usize>) {
        let Self(product @ Product { dims: [m, k, n], routines, .. }) = self;
        let sums = frame.scratch::<f32>(0);
        let panel = sums.wrapping_add(MAX_LANES * MAX_WIDTH);
        let (first, epilogue) = (matrix * m + rows.start, &product.epilogue);
        let c = epilogue.target(frame, first, 0).start;
        // SAFETY: the caller's promise, and scratch holds the sums and a panel.
        unsafe {
            for depth in pieces(0..*k, DEPTH) {
                let block = Block { matrix, rows: rows.clone(), depth, columns: 0..*n };
                let (size, lhs) = ([block.depth.len(), rows.len()], product.lhs(frame, &block, rows.start));
                let (b, b_stride) = match product.a_strides {
                    [1, stride] if routines.padded(rows.len()) == rows.len() => (lhs, stride),
                    [1, stride] => routines.packed(lhs, stride, size, panel),
                    [stride, _] => routines.transposed(lhs, stride, size, panel),
                };
                let (a, stride) = product.rhs(frame, &block);
                (routines.multiply)(
                    &Strip {
                        depth: block.depth.len(),
                        a,
                        a_strides: if product.rhs == Rhs::Transposed { [stride, 1] } else { [1, stride] },
                        b,
                        b_stride,
                        resume: block.depth.start > 0,
                        ..Strip::of([*n, rows.len()], sums, MAX_WIDTH)
                    },
                    None,
                );
            }
            (routines.transpose)(&Transposition {
                from: sums,
                from_stride: MAX_WIDTH as isize,
                rows: *n,
                columns: rows.len(),
                to: c,
                to_stride: *n,
                padded: false,
            });
            if !epilogue.touches.is_empty() {
                (routines.multiply)(
                    &Strip {
                        touches: epilogue.touches.at(frame, first, 0),
                        ..Strip::of([rows.len(), *n], c, *n)
                    },
                    None,
                );
            }
        }
    }
}

impl Step for Narrow {
    fn tasks(&self) -> usize {
        self.0.tasks()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (matrices, rows, _) = self.0.blocking.task(task);
        for matrix in matrices {
            for rows in pieces(rows.clone(), self.0.routines.width) {
                // SAFETY: the caller's promise; the rows are this task's own.
                unsafe { self.multiply(frame, matrix, rows) }
            }
        }
    }
}
