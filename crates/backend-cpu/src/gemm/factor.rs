//! Products inside a task of another kernel, which packs a right factor once and uses it many times.

use quadrel_graph::pieces;

use super::ahead::Fetcher;
use super::routines::Routines;
use super::tile::Strip;
use super::touches::Touches;
use crate::simd::MAX_LANES;

/// A matrix in memory. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut f32,
    /// From one row to the next, and from one column to the next. One of them is 1.
    pub strides: [usize; 2],
}

impl Matrix {
    #[inline(always)]
    pub fn new(start: *mut f32, stride: usize) -> Self {
        Self { start, strides: [stride, 1] }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.strides[0])
    }

    /// The matrix from this column on.
    #[inline(always)]
    pub fn right_of(self, column: usize) -> Self {
        Self { start: self.start.wrapping_add(column * self.strides[1]), ..self }
    }

    /// The matrix from this row on.
    #[inline(always)]
    pub fn below(self, row: usize) -> Self {
        Self { start: self.row(row), ..self }
    }
}

/// A right factor as the tile reads it.
#[derive(Clone, Copy)]
pub struct Factor {
    start: *const f32,
    /// Its depth and columns as it is stored, and the part of them that is used.
    stored: [usize; 2],
    size: [usize; 2],
    packed: bool,
}

/// What a product does with its result.
#[derive(Clone, Copy)]
pub enum Outcome {
    Store,
    /// Adds it to what is there.
    Add,
    /// Stores it, with this row added to each of its own.
    Biased(*const f32),
}

impl Factor {
    /// The factor that [`Routines::factor`] has made at `start`.
    pub fn packed(start: *const f32, size: [usize; 2]) -> Self {
        Self { start, stored: size, size, packed: true }
    }

    /// A dense matrix whose rows are whole vectors, read where it lies.
    pub fn in_place(start: *const f32, size: [usize; 2]) -> Self {
        Self { packed: false, ..Self::packed(start, size) }
    }

    /// Its first rows and columns.
    pub fn first(self, size: [usize; 2]) -> Self {
        Self { size, ..self }
    }
}

impl Routines {
    /// The bytes that a packed factor of this size takes, in whole cache lines.
    pub fn packed_bytes([depth, columns]: [usize; 2]) -> usize {
        depth.saturating_mul(columns.next_multiple_of(MAX_LANES) * size_of::<f32>())
    }

    /// Packs a matrix.
    ///
    /// # Safety
    /// `from` has this size, and `to` has [`packed_bytes`](Self::packed_bytes).
    pub unsafe fn factor(&self, from: Matrix, size: [usize; 2], to: *mut f32) -> Factor {
        for panel in pieces(0..size[1], self.width) {
            let (first, to) = (from.right_of(panel.start).start, to.wrapping_add(panel.start * size[0]));
            // SAFETY: the caller's promise.
            unsafe {
                match from.strides {
                    [stride, 1] => self.packed(first, stride, [size[0], panel.len()], to),
                    [_, stride] => self.transposed(first, stride, [size[0], panel.len()], to),
                }
            };
        }
        Factor::packed(to, size)
    }

    /// Multiplies `rows` rows of `a` by `b`, into `c`.
    ///
    /// # Safety
    /// All three are in bounds, and the columns of `c` lie side by side.
    #[inline]
    pub unsafe fn product(&self, rows: usize, a: Matrix, b: Factor, c: Matrix, outcome: Outcome) {
        for first in (0..b.size[1]).step_by(self.width) {
            // SAFETY: the caller's promise.
            unsafe { self.panel_product(rows, a, (b, first), (c, outcome), None) }
        }
    }

    /// The same, for the panel that starts at this column.
    ///
    /// # Safety
    /// As for [`product`](Self::product).
    #[inline]
    pub unsafe fn panel_product(
        &self,
        rows: usize,
        a: Matrix,
        (b, column): (Factor, usize),
        (c, outcome): (Matrix, Outcome),
        fetcher: Option<&mut Fetcher<'_>>,
    ) {
        let (first, b_stride) = match b.stored {
            [depth, columns] if b.packed => (column * depth, self.padded(columns - column)),
            [_, columns] => (column, columns),
        };
        let strip = Strip {
            depth: b.size[0],
            a: a.start,
            a_strides: a.strides,
            b: b.start.wrapping_add(first),
            b_stride,
            resume: matches!(outcome, Outcome::Add),
            touches: match outcome {
                Outcome::Biased(bias) => Touches { bias: bias.wrapping_add(column), ..Touches::default() },
                _ => Touches::default(),
            },
            ..Strip::of([rows, self.width.min(b.size[1] - column)], c.right_of(column).start, c.strides[0])
        };
        // SAFETY: the caller's promise.
        unsafe { (self.multiply)(&strip, fetcher) };
    }
}
