//! Transposition, a square of registers at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use quadrel_graph::pieces;

use super::{Isa, MAX_LANES};

/// A square of elements in the first [`Isa::LANES`] vectors.
pub type Square<S> = [<S as Simd>::f32s; MAX_LANES];

/// Each perfect shuffle moves one bit of the row number into the column number.
#[inline(always)]
pub fn transposed<S: Isa>(mut square: Square<S>) -> Square<S> {
    for _ in 0..S::LANES.ilog2() {
        let rows = square;
        for row in 0..S::LANES / 2 {
            (square[2 * row], square[2 * row + 1]) = rows[row].interleave(rows[row + S::LANES / 2]);
        }
    }
    square
}

/// Loads up to a square of a matrix, padded with zeros.
///
/// # Safety
/// `rows` rows of `columns` elements must be readable.
#[inline(always)]
pub unsafe fn load_square<S: Isa>(
    simd: S,
    from: *const f32,
    stride: isize,
    [rows, columns]: [usize; 2],
) -> Square<S> {
    let mut square = [simd.splat(0.0); MAX_LANES];
    for (row, vector) in square.iter_mut().enumerate().take(S::LANES) {
        if row < rows {
            // SAFETY: the caller's promise.
            *vector = unsafe { simd.load_first(columns, from.offset(row as isize * stride)) };
        }
    }
    square
}

/// # Safety
/// `rows` rows of `columns` elements must be writable.
#[inline(always)]
pub unsafe fn store_square<S: Isa>(
    simd: S,
    to: *mut f32,
    stride: usize,
    [rows, columns]: [usize; 2],
    square: &Square<S>,
) {
    for (row, &vector) in square.iter().enumerate().take(S::LANES) {
        if row < rows {
            // SAFETY: the caller's promise.
            unsafe { simd.store_first(columns, to.add(row * stride), vector) };
        }
    }
}

/// A matrix, and where its transpose goes.
pub struct Transposition {
    pub from: *const f32,
    pub from_stride: isize,
    pub rows: usize,
    pub columns: usize,
    pub to: *mut f32,
    pub to_stride: usize,
    /// Whether each row of the result is filled up with zeros to a whole number of vectors.
    pub padded: bool,
}

/// # Safety
/// The processor must have `S`, and both matrices must be in bounds.
pub unsafe fn transpose<S: Isa>(job: &Transposition) {
    let [rows, columns] = [job.rows, job.columns].map(|len| len - len % S::LANES);
    // SAFETY: the caller's promise; the three parts cover the matrix.
    unsafe {
        squares::<S, true>(job, 0..rows, 0..columns);
        squares::<S, false>(job, 0..rows, columns..job.columns);
        squares::<S, false>(job, rows..job.rows, 0..job.columns);
    }
}

/// `WHOLE` squares need no masks and no bounds.
#[inline(always)]
unsafe fn squares<S: Isa, const WHOLE: bool>(job: &Transposition, rows: Range<usize>, columns: Range<usize>) {
    if rows.is_empty() || columns.is_empty() {
        return;
    }
    let &Transposition { from, from_stride, to, to_stride, padded, .. } = job;
    // SAFETY: each square lies within the matrices.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for rows in pieces(rows, S::LANES) {
                    for columns in pieces(columns.clone(), S::LANES) {
                        let from = from.offset(rows.start as isize * from_stride).add(columns.start);
                        let to = to.add(columns.start * to_stride + rows.start);
                        let size = if WHOLE { [S::LANES; 2] } else { [rows.len(), columns.len()] };
                        let square = transposed::<S>(load_square(simd, from, from_stride, size));
                        store_square(
                            simd,
                            to,
                            to_stride,
                            [size[1], if padded { S::LANES } else { size[0] }],
                            &square,
                        );
                    }
                }
            },
        );
    }
}
