//! The step that runs a product, block by block.

use std::ops::Range;
use std::ptr;

use quadrel_graph::{Rhs, Strided, pieces};

use super::blocking::Blocking;
use super::routines::{Panel, Routines};
use super::tile::{ROW_GRAIN, Strip};
use super::{Epilogue, Matrix, Touches};
use crate::plan::{Frame, Place, Step};

/// The rows that are multiplied before an epilogue takes them, while they are still in L1.
pub const STRIP_ROWS: usize = 2 * ROW_GRAIN;

/// The most tensors that are prefetched: more would overflow the queue of outstanding misses.
pub const MAX_WANTED: usize = 4;

pub struct Product {
    pub a: Place,
    pub a_strides: [usize; 2],
    pub b: Place,
    pub rhs: Rhs,
    pub dims: [usize; 3],
    /// Where each factor's matrices start.
    pub starts: [Strided; 2],
    pub blocking: Blocking,
    pub epilogue: Epilogue,
    /// The tensors of the chain that are worth prefetching.
    pub wanted: Vec<Place>,
    /// Whether the right factor is packed, and too large to be in L2 already.
    pub fetches_weights: bool,
    /// In scratch.
    pub panel_at: usize,
    pub routines: Routines,
}

impl Step for Product {
    fn tasks(&self) -> usize {
        self.blocking.tasks()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (matrices, rows, columns) = self.blocking.task(task);
        let k = self.dims[1];
        for matrix in matrices {
            // A product of depth zero still has to write its zeros.
            for depth in pieces(0..k.max(1), self.blocking.depth) {
                for columns in pieces(columns.clone(), self.routines.width) {
                    let block =
                        Block { matrix, rows: rows.clone(), depth: depth.start..depth.end.min(k), columns };
                    // SAFETY: the caller's promise; the block is this task's own.
                    unsafe { self.multiply(frame, &block) }
                }
            }
        }
    }
}

/// One range of depth, for some rows of one panel of one matrix.
pub struct Block {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    pub columns: Range<usize>,
}

impl Product {
    /// # Safety
    /// As for [`Step::run`], with the block's earlier depths done.
    #[inline(always)]
    unsafe fn multiply(&self, frame: Frame<'_>, block: &Block) {
        let (Block { matrix, depth, columns, .. }, [m, k, n]) = (block, self.dims);
        let last = depth.end == k;
        // SAFETY: the caller's promise, and scratch holds a panel.
        unsafe {
            let (b, b_stride) = self.panel(frame, block);
            for rows in pieces(block.rows.clone(), STRIP_ROWS) {
                let stacked = matrix * m + rows.start..matrix * m + rows.end;
                let first = stacked.start * n + columns.start;
                let Matrix { start: c, strides: [c_stride, _] } =
                    self.epilogue.target(frame, stacked.start, columns.start);
                let mut wanted = [ptr::null(); MAX_WANTED];
                for (start, &place) in wanted.iter_mut().zip(&self.wanted) {
                    *start = frame.at::<f32>(place).add(first).cast_const();
                }
                let strip = Strip {
                    rows: rows.len(),
                    columns: columns.len(),
                    depth: depth.len(),
                    upcoming: b..b,
                    runs: &[0],
                    a_rows: &[],
                    a: self.lhs(frame, block, rows.start),
                    a_strides: self.a_strides,
                    b,
                    b_stride,
                    c,
                    c_stride,
                    resume: depth.start > 0,
                    touches: if last {
                        self.epilogue.touches.at(frame, stacked.start, columns.start)
                    } else {
                        Touches::default()
                    },
                    wanted: &wanted[..if last { self.wanted.len() } else { 0 }],
                    wanted_stride: n,
                };
                let fetches = self.fetches_weights && rows.start == block.rows.start;
                (self.routines.multiply)(&if fetches { strip.fetching(k * b_stride) } else { strip });
                if last {
                    self.epilogue.finish(frame, stacked, columns.clone());
                }
            }
        }
    }

    #[inline(always)]
    pub fn lhs(&self, frame: Frame<'_>, block: &Block, row: usize) -> *const f32 {
        let [row_stride, depth_stride] = self.a_strides;
        let within = row * row_stride + block.depth.start * depth_stride;
        frame.at::<f32>(self.a).wrapping_add(self.starts[0].position(block.matrix) + within)
    }

    /// Where a block's part of the right factor starts, and the stride of its rows in memory.
    #[inline(always)]
    pub fn rhs(&self, frame: Frame<'_>, Block { matrix, depth, columns, .. }: &Block) -> (*const f32, usize) {
        let [_, k, n] = self.dims;
        let (within, stride) = match self.rhs {
            Rhs::Plain => (depth.start * n + columns.start, n),
            Rhs::Transposed => (columns.start * k + depth.start, k),
            Rhs::Panels(_) => {
                (columns.start * k + depth.start * self.routines.padded(n), self.routines.padded(n))
            }
        };
        (frame.at::<f32>(self.b).wrapping_add(self.starts[1].position(*matrix) + within), stride)
    }

    /// That part as the tile reads it, and its stride. It is packed into scratch if need be.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    #[inline(always)]
    unsafe fn panel(&self, frame: Frame<'_>, block: &Block) -> Panel {
        let ((from, stride), to) = (self.rhs(frame, block), frame.scratch(self.panel_at));
        let size @ [_, columns] = [block.depth.len(), block.columns.len()];
        // SAFETY: the caller's promise.
        unsafe {
            match self.rhs {
                Rhs::Panels(_) => (from, stride),
                Rhs::Plain if self.blocking.rhs_in_place && self.routines.padded(columns) == columns => {
                    (from, stride)
                }
                Rhs::Plain => self.routines.packed(from, stride, size, to),
                Rhs::Transposed => self.routines.transposed(from, stride, size, to),
            }
        }
    }
}
