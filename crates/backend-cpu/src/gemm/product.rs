//! The step that runs a product, block by block.

use std::ops::Range;

use quadrel_graph::{Rhs, Strided, pieces};

use super::ahead::{Area, Fetcher};
use super::blocking::{Blocking, STRIP_ROWS};
use super::routines::{Panel, Routines};
use super::tile::Strip;
use super::{Epilogue, Matrix, Successor, Touches};
use crate::plan::{Frame, Place, Step};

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
    /// Where each factor is packed in scratch.
    pub packed_at: [usize; 2],
    pub successor: Successor,
    pub routines: Routines,
}

/// Some rows, depth and columns of one matrix.
pub struct Block {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    pub columns: Range<usize>,
}

impl Step for Product {
    fn tasks(&self) -> usize {
        self.blocking.tasks()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (matrices, rows, columns) = self.blocking.task(task);
        for matrix in matrices {
            let whole = Block {
                matrix,
                rows: rows.start..rows.end,
                depth: 0..self.dims[1],
                columns: columns.start..columns.end,
            };
            // SAFETY: the caller's promise.
            unsafe { self.compute(frame, task, &whole) }
        }
    }
}

impl Product {
    /// # Safety
    /// As for [`Step::run`], for these rows and columns of the task's.
    #[inline(always)]
    pub unsafe fn compute(&self, frame: Frame<'_>, task: usize, whole: &Block) {
        for rows in pieces(whole.rows.start..whole.rows.end, self.blocking.height) {
            // A product of depth zero still has to write its zeros.
            for depth in pieces(0..whole.depth.end.max(1), self.blocking.depth) {
                for columns in pieces(whole.columns.start..whole.columns.end, self.routines.width) {
                    let block = self.block_from(whole, [rows.start, depth.start, columns.start]);
                    // SAFETY: the caller's promise, and the blocks go in order.
                    unsafe { self.multiply(frame, (task, whole), &block) }
                }
            }
        }
    }

    #[inline(always)]
    fn block_from(&self, whole: &Block, [row, depth, column]: [usize; 3]) -> Block {
        Block {
            matrix: whole.matrix,
            rows: row..whole.rows.end.min(row + self.blocking.height),
            depth: depth..whole.depth.end.min(depth + self.blocking.depth),
            columns: column..whole.columns.end.min(column + self.routines.width),
        }
    }

    #[inline(always)]
    fn block_after(&self, whole: &Block, Block { rows, depth, columns, .. }: &Block) -> Option<Block> {
        let start = if columns.end < whole.columns.end {
            [rows.start, depth.start, columns.end]
        } else if depth.end < whole.depth.end {
            [rows.start, depth.end, whole.columns.start]
        } else {
            (rows.end < whole.rows.end).then_some([rows.end, 0, whole.columns.start])?
        };
        Some(self.block_from(whole, start))
    }

    /// # Safety
    /// As for [`Step::run`], with the task's earlier blocks done.
    #[inline(always)]
    unsafe fn multiply(&self, frame: Frame<'_>, (task, whole): (usize, &Block), block: &Block) {
        let (Block { matrix, depth, columns, .. }, [m, k, _]) = (block, self.dims);
        // SAFETY: the caller's promise, and scratch has room for whichever factor is packed.
        unsafe {
            let (b, b_stride) = self.panel(frame, block);
            for rows in pieces(block.rows.clone(), STRIP_ROWS) {
                let (mut a, mut a_strides) = (self.lhs(frame, block, rows.start), self.a_strides);
                if self.blocking.packs_lhs {
                    let to = frame
                        .scratch::<f32>(self.packed_at[0])
                        .add((rows.start - block.rows.start) * depth.len());
                    if columns.start == whole.columns.start {
                        self.routines.packed(a, m, [depth.len(), rows.len()], to);
                    }
                    (a, a_strides) = (to, [1, self.routines.whole_vectors(rows.len())]);
                }
                let stacked = matrix * m + rows.start..matrix * m + rows.end;
                let Matrix { start: c, strides: [c_stride, _] } =
                    self.epilogue.target(frame, stacked.start, columns.start);
                let strip = Strip {
                    depth: depth.len(),
                    a,
                    a_strides,
                    b,
                    b_stride,
                    resume: depth.start > 0,
                    touches: match depth.end == k {
                        true => self.epilogue.touches.at(frame, stacked.start, columns.start),
                        false => Touches::default(),
                    },

                    ..Strip::of([rows.len(), columns.len()], c, c_stride)
                };
                if self.blocking.fetches {
                    let ahead = self.ahead(frame, (task, whole), block, &rows);
                    (self.routines.multiply)(
                        &strip,
                        Fetcher::new(ahead.as_flattened(), strip.work()).as_mut(),
                    );
                } else {
                    (self.routines.multiply)(&strip, None);
                }
                if depth.end == k {
                    self.epilogue.finish(frame, stacked, columns.clone());
                }
            }
        }
    }

    /// What one strip of a block fetches: what its chain touches, the next strip, and its share of the next panel.
    #[inline(always)]
    fn ahead(
        &self,
        frame: Frame<'_>,
        (task, whole): (usize, &Block),
        block: &Block,
        rows: &Range<usize>,
    ) -> [[Area; 4]; 2] {
        let next = self.block_after(whole, block);
        let ([m, k, _], mut areas) = (self.dims, [[Area::NONE; 4]; 2]);
        let [wanted, [lhs, sums, residual, rhs]] = &mut areas;
        let stacked = |rows: &Range<usize>| block.matrix * m + rows.start..block.matrix * m + rows.end;
        if block.depth.end == k {
            *wanted = self.epilogue.wanted(frame, &stacked(rows), &block.columns);
        }
        let panel = match &next {
            Some(_) if self.blocking.rhs_stays => Area::NONE,
            Some(next) => self.panel_area(frame, next),
            None => self.panel_after(frame, task, block.matrix),
        };
        *rhs =
            panel.part((rows.start - block.rows.start) / STRIP_ROWS, block.rows.len().div_ceil(STRIP_ROWS));
        let (block, first_row) = match &next {
            _ if rows.end < block.rows.end => (block, rows.end),
            Some(next) => (next, next.rows.start),
            None => return areas,
        };
        let rows = first_row..block.rows.end.min(first_row + STRIP_ROWS);
        if block.columns.start == whole.columns.start || !self.blocking.lhs_stays {
            let start = self.lhs(frame, block, first_row);
            *lhs = match self.a_strides {
                [stride, 1] => Area::new(start, stride, [rows.len(), block.depth.len()]),
                [_, stride] => Area::new(start, stride, [block.depth.len(), rows.len()]),
            };
        }
        let part = |place| self.epilogue.area(frame, place, &stacked(&rows), &block.columns);
        *sums = part(self.epilogue.home.filter(|_| block.depth.start > 0));
        *residual = part(self.epilogue.touches.residual.filter(|_| block.depth.end == k));
        areas
    }

    #[inline(always)]
    pub fn panel_area(&self, frame: Frame<'_>, block: &Block) -> Area {
        let ((start, stride), [depth, columns]) =
            (self.rhs(frame, block), [block.depth.len(), block.columns.len()]);
        Area::new(
            start,
            stride,
            if self.rhs == Rhs::Transposed { [columns, depth] } else { [depth, columns] },
        )
    }

    /// The first of this thread's next task, or of the next product.
    fn panel_after(&self, frame: Frame<'_>, task: usize, matrix: usize) -> Area {
        if self.blocking.ends_share(task) {
            return self.successor.area(frame, task, self.tasks());
        }
        let (_, rows, columns) = self.blocking.task(task + 1);
        let start = [rows.start, 0, columns.start];
        self.panel_area(
            frame,
            &self.block_from(&Block { matrix, rows, depth: 0..self.dims[1], columns }, start),
        )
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
        let is_whole = self.routines.padded(block.columns.len()) == block.columns.len();
        if self.rhs == Rhs::Plain && self.blocking.rhs_in_place && is_whole {
            return self.rhs(frame, block);
        }
        // SAFETY: the caller's promise.
        unsafe { self.packed_panel(frame, block, frame.scratch(self.packed_at[1])) }
    }

    /// That part as a panel, which is made at `to` unless the factor is packed already.
    ///
    /// # Safety
    /// The block is in bounds, and `to` has room for it.
    #[inline(always)]
    pub unsafe fn packed_panel(&self, frame: Frame<'_>, block: &Block, to: *mut f32) -> Panel {
        let ((from, stride), size) = (self.rhs(frame, block), [block.depth.len(), block.columns.len()]);
        // SAFETY: the caller's promise.
        unsafe {
            match self.rhs {
                Rhs::Panels(_) => (from, stride),
                Rhs::Plain => self.routines.packed(from, stride, size, to),
                Rhs::Transposed => self.routines.transposed(from, stride, size, to),
            }
        }
    }
}
