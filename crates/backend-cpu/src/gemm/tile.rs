//! The register tile: the one loop in which the multiplications happen.

use std::ops::Range;
use std::{array, ptr};

use fearless_simd::prelude::*;
use quadrel_graph::pieces;

use super::touches::Touches;
use crate::simd::{Isa, MAX_LANES, opaque, prefetch};

/// Every tile height divides this.
pub const ROW_GRAIN: usize = 24;

/// Some rows of the left factor times one panel of the right.
pub struct Strip<'a> {
    pub rows: usize,
    /// At most a tile's width.
    pub columns: usize,
    /// That of each run.
    pub depth: usize,
    /// Where each run of depth starts within a row of `a`. In `b` they follow each other.
    pub runs: &'a [usize],
    pub a: *const f32,
    /// Where each row of `a` starts, unless they are evenly spaced and this is empty.
    pub a_rows: &'a [usize],
    /// From one row of `a` to the next, and from one depth to the next.
    pub a_strides: [usize; 2],
    /// Each row is readable up to a whole number of vectors.
    pub b: *const f32,
    pub b_stride: usize,
    pub c: *mut f32,
    pub c_stride: usize,
    /// Whether to go on from the sums in `c`. The order of additions is then the same however depth is cut.
    pub resume: bool,
    pub touches: Touches<*const f32>,
    /// The weights that come next. The first tile would otherwise wait for them, while the rest fetch nothing.
    pub upcoming: Range<*const f32>,
    /// This strip of each matrix that the epilogue will touch. Fetching them hides behind the multiplications.
    pub wanted: &'a [*const f32],
    pub wanted_stride: usize,
}

impl Strip<'_> {
    /// Makes it fetch as many weights as it reads, from this far past the start of its own.
    #[inline(always)]
    pub fn fetching(self, distance: usize) -> Self {
        let start = self.b.wrapping_add(distance);
        let len = self.depth * self.runs.len() * self.b_stride;
        Self { upcoming: start..start.wrapping_add(len), ..self }
    }

    /// One of no depth, which leaves `c` as it is.
    pub fn of([rows, columns]: [usize; 2], c: *mut f32, c_stride: usize) -> Self {
        let (a, b) = (ptr::null(), ptr::null());
        let (depth, a_strides, b_stride, touches, wanted, wanted_stride, a_rows) = Default::default();
        Self {
            rows,
            columns,
            depth,
            runs: &[0],
            a,
            a_rows,
            a_strides,
            b,
            b_stride,
            c,
            c_stride,
            resume: true,
            touches,
            upcoming: a..a,
            wanted,
            wanted_stride,
        }
    }
}

/// # Safety
/// The processor has `S`, and the strip's matrices are in bounds.
pub unsafe fn multiply<S: Isa>(strip: &Strip<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        match strip.columns.div_ceil(S::LANES) {
            1 => tiles::<S, 8, 1>(strip),
            _ if S::VECTORS == 2 => tiles::<S, 6, 2>(strip),
            2 => tiles::<S, 8, 2>(strip),
            3 => tiles::<S, 8, 3>(strip),
            _ => tiles::<S, 6, 4>(strip),
        }
    }
}

#[inline(never)]
unsafe fn tiles<S: Isa, const ROWS: usize, const VECTORS: usize>(strip: &Strip<'_>) {
    // SAFETY: the tiles cover the strip's rows exactly.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                let mut row = 0;
                while row < strip.rows {
                    row += match strip.rows - row {
                        rest if rest >= ROWS => tile::<S, ROWS, VECTORS>(simd, strip, row),
                        4.. => tile::<S, 4, VECTORS>(simd, strip, row),
                        3 => tile::<S, 3, VECTORS>(simd, strip, row),
                        2 => tile::<S, 2, VECTORS>(simd, strip, row),
                        _ => tile::<S, 1, VECTORS>(simd, strip, row),
                    };
                }
            },
        );
    }
}

/// Computes `ROWS` rows from `first` on, and returns their number.
#[inline(always)]
unsafe fn tile<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    strip: &Strip<'_>,
    first: usize,
) -> usize {
    let &Strip { a_strides: [a_row, a_depth], b_stride, c_stride, .. } = strip;
    let last_lanes = strip.columns - (VECTORS - 1) * S::LANES;
    let lanes = |vector: usize| if vector + 1 < VECTORS { S::LANES } else { last_lanes };
    let c = strip.c.wrapping_add(first * c_stride);
    let c = |row: usize, vector: usize| c.wrapping_add(row * c_stride + vector * S::LANES);
    let mut sums = [[simd.splat(0.0); VECTORS]; ROWS];
    macro_rules! each {
        (|$row:ident, $vector:ident| $body:expr) => {
            for $row in 0..ROWS {
                for $vector in 0..VECTORS {
                    $body;
                }
            }
        };
    }

    if let Touches { residual, stride, .. } = strip.touches
        && !residual.is_null()
    {
        each!(|row, vector| prefetch(residual.wrapping_add((first + row) * stride + vector * S::LANES)));
    }
    for &matrix in strip.wanted {
        each!(|row, vector| prefetch(
            matrix.wrapping_add((first + row) * strip.wanted_stride + vector * S::LANES)
        ));
    }

    // SAFETY: the strip is in bounds, and `c` and the bias are touched only up to its last column.
    unsafe {
        if strip.resume {
            each!(|row, vector| sums[row][vector] = simd.load_first(lanes(vector), c(row, vector)));
        }
        let starts: [_; ROWS] = match strip.a_rows {
            [] => array::from_fn(|row| (first + row) * a_row),
            listed => *listed.as_ptr().add(first).cast(),
        };
        // Left to itself, the optimizer derives each row's address from the last, or advances them all at each step.
        let a: [_; ROWS] = array::from_fn(|row| strip.a.wrapping_add(starts[row]).map_addr(opaque));
        let mut b = strip.b;
        // Each tile fetches a line for each step of depth.
        let skipped = first / ROWS * strip.depth * strip.runs.len() * MAX_LANES;
        let mut ahead = strip.upcoming.start.wrapping_add(skipped);
        let fetches = ROWS >= 6 && VECTORS == S::VECTORS && ahead < strip.upcoming.end;
        macro_rules! multiply {
            ($fetch:block) => {
                for &(mut at) in strip.runs {
                    for _ in 0..strip.depth {
                        let mut across = [simd.splat(0.0); VECTORS];
                        for vector in 0..VECTORS {
                            across[vector] = simd.load(b.add(vector * S::LANES));
                        }
                        $fetch
                        each!(|row, vector| sums[row][vector] = simd.splat(*a[row].add(at)).mul_add(across[vector], sums[row][vector]));
                        (at, b) = (opaque(at + a_depth), b.wrapping_add(b_stride));
                    }
                }
            };
        }
        if fetches {
            multiply!({
                prefetch(ahead);
                ahead = ahead.wrapping_add(MAX_LANES);
            });
        } else {
            multiply!({});
        }
        strip.touches.apply(simd, &mut sums, |row, vector| [first + row, vector * S::LANES, lanes(vector)]);
        each!(|row, vector| simd.store_first(lanes(vector), c(row, vector), sums[row][vector]));
    }
    ROWS
}

/// Copies `[depth, columns]` to a panel, filling each row up with zeros to a whole number of vectors.
///
/// # Safety
/// The processor has `S`, and both are in bounds.
pub unsafe fn pack<S: Isa>(from: *const f32, stride: usize, [depth, columns]: [usize; 2], to: *mut f32) {
    let padded = columns.next_multiple_of(S::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                if columns == S::WIDTH {
                    for row in 0..depth {
                        for at in (0..S::VECTORS).map(|vector| vector * S::LANES) {
                            simd.store(to.add(row * S::WIDTH + at), simd.load(from.add(row * stride + at)));
                        }
                    }
                    return;
                }
                for part in pieces(0..columns, S::LANES) {
                    for row in 0..depth {
                        let values = simd.load_first(part.len(), from.add(row * stride + part.start));
                        simd.store(to.add(row * padded + part.start), values);
                    }
                }
            },
        );
    }
}
