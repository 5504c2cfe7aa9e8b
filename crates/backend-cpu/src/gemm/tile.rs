//! The register tile: the one loop in which the multiplications happen.

use std::{array, ptr};

use fearless_simd::prelude::*;
use quadrel_graph::pieces;

use super::ahead::Fetcher;
use super::touches::Touches;
use crate::simd::dot::Dot;
use crate::simd::{Isa, opaque, prefetch};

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
    /// This many rows, 1, 2 or 4, make one of `c`, which takes their largest before it is touched.
    pub group: usize,
    pub touches: Touches<*const f32>,
}

impl Strip<'_> {
    /// Rows times depth, as a [`Fetcher`] counts it.
    #[inline(always)]
    pub fn work(&self) -> usize {
        self.rows * self.depth * self.runs.len()
    }

    /// One of no depth, which leaves `c` as it is.
    pub fn of([rows, columns]: [usize; 2], c: *mut f32, c_stride: usize) -> Self {
        let (a, b) = (ptr::null(), ptr::null());
        let (depth, a_strides, b_stride, touches, a_rows) = Default::default();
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
            group: 1,
            touches,
        }
    }
}

/// # Safety
/// The processor has `S` and `D`, and the strip's matrices are in bounds.
pub unsafe fn multiply<S: Isa, D: Dot<S>>(strip: &Strip<'_>, fetcher: Option<&mut Fetcher<'_>>) {
    // SAFETY: the caller's promise.
    unsafe {
        match strip.columns.div_ceil(S::LANES) {
            1 => tiles::<S, D, 8, 1>(strip, fetcher),
            _ if S::VECTORS == 2 => tiles::<S, D, 6, 2>(strip, fetcher),
            2 => tiles::<S, D, 8, 2>(strip, fetcher),
            3 => tiles::<S, D, 8, 3>(strip, fetcher),
            _ => tiles::<S, D, 6, 4>(strip, fetcher),
        }
    }
}

#[inline(never)]
unsafe fn tiles<S: Isa, D: Dot<S>, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip<'_>,
    mut fetcher: Option<&mut Fetcher<'_>>,
) {
    // SAFETY: the tiles cover the strip's rows exactly.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut row = 0;

                while row < strip.rows {
                    row += match strip.rows - row {
                        rest if rest >= ROWS && ROWS & (strip.group - 1) == 0 => {
                            tile::<S, D, ROWS, VECTORS>(simd, strip, row, fetcher.as_deref_mut())
                        }
                        4.. => tile::<S, D, 4, VECTORS>(simd, strip, row, fetcher.as_deref_mut()),
                        3 => tile::<S, D, 3, VECTORS>(simd, strip, row, fetcher.as_deref_mut()),
                        2 => tile::<S, D, 2, VECTORS>(simd, strip, row, fetcher.as_deref_mut()),
                        _ => tile::<S, D, 1, VECTORS>(simd, strip, row, fetcher.as_deref_mut()),
                    };
                }
            },
        );
    }
}

/// Computes `ROWS` rows from `first` on, and returns their number.
#[inline(always)]
unsafe fn tile<S: Isa, D: Dot<S>, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    strip: &Strip<'_>,
    first: usize,
    fetcher: Option<&mut Fetcher<'_>>,
) -> usize {
    let &Strip { a_strides: [a_row, a_depth], b_stride, c_stride, .. } = strip;
    let last_lanes = strip.columns - (VECTORS - 1) * S::LANES;
    let lanes = |vector: usize| if vector + 1 < VECTORS { S::LANES } else { last_lanes };
    let (c, halvings) = (strip.c, strip.group.trailing_zeros());
    let top = first >> halvings;
    let c = |row: usize, vector: usize| c.wrapping_add((top + row) * c_stride + vector * S::LANES);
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

    let Touches { residual, stride, .. } = strip.touches;
    if !residual.is_null() {
        each!(|row, vector| prefetch(residual.wrapping_add((top + row) * stride + vector * S::LANES)));
    }
    // SAFETY: the strip is in bounds, and `c` and the bias are touched only up to its last column.
    unsafe {
        if strip.resume && !D::IS_INTEGER {
            each!(|row, vector| sums[row][vector] = simd.load_first(lanes(vector), c(row, vector)));
        }
        // Left to itself, the optimizer derives each row's address from the last, advances them all at each step, or
        // computes them in a vector.
        let a: [_; ROWS] = match strip.a_rows {
            [] => {
                let mut next = strip.a.wrapping_add(first * a_row);
                array::from_fn(|_| {
                    let start = next.map_addr(opaque);
                    next = start.wrapping_add(a_row);
                    start
                })
            }
            listed => array::from_fn(|row| {
                strip.a.wrapping_add(opaque(*listed.as_ptr().add(first + row))).map_addr(opaque)
            }),
        };
        let mut b = strip.b;
        macro_rules! multiply {
            ($at:ident, $steps:expr) => {
                for _ in 0..$steps {
                    let mut across = [simd.splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        across[vector] = simd.load(b.add(vector * S::LANES));
                    }
                    each!(|row, vector| sums[row][vector] =
                        D::add(simd, sums[row][vector], simd.splat(*a[row].add($at)), across[vector]));
                    ($at, b) = (opaque($at + a_depth), b.wrapping_add(b_stride));
                }
            };
        }
        if let (4.., Some(fetcher)) = (ROWS, fetcher) {
            let at_once = fetcher.steps(ROWS);
            for &(mut at) in strip.runs {
                for steps in pieces(0..strip.depth, at_once) {
                    fetcher.advance(ROWS * steps.len());
                    multiply!(at, opaque(steps.len()));
                }
            }
        } else {
            for &(mut at) in strip.runs {
                multiply!(at, strip.depth);
            }
        }
        if D::IS_INTEGER {
            each!(|row, vector| sums[row][vector] = sums[row][vector].bitcast::<S::i32s>().to_float());
            if strip.resume {
                each!(|row, vector| sums[row][vector] += simd.load_first(lanes(vector), c(row, vector)));
            }
        }
        if ROWS > 1 && halvings > 0 {
            let mut largest = [[simd.splat(0.0); VECTORS]; 4];
            each!(|row, vector| if row % 2 == 1 {
                largest[row / 2][vector] = simd.maximum(sums[row][vector], sums[row - 1][vector]);
            });
            each!(|row, vector| if halvings > 1 && row % 4 == 3 {
                largest[row / 4][vector] =
                    simd.maximum(largest[row / 2][vector], largest[row / 2 - 1][vector]);
            });
            let lanes = |row: usize, vector: usize| if row < ROWS >> halvings { lanes(vector) } else { 0 };
            strip
                .touches
                .apply(simd, &mut largest, |row, vector| [top + row, vector * S::LANES, lanes(row, vector)]);
            each!(|row, vector| if row < ROWS / 2 && row < ROWS >> halvings {
                simd.store_first(lanes(row, vector), c(row, vector), largest[row][vector]);
            });
            return ROWS;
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
            move |simd| {
                if columns == S::WIDTH {
                    for row in 0..depth {
                        for at in (0..S::VECTORS).map(|vector| vector * S::LANES) {
                            simd.store(to.add(row * S::WIDTH + at), simd.load(from.add(row * stride + at)));
                        }
                    }
                    return;
                }
                for row in 0..depth {
                    for part in pieces(0..columns, S::LANES) {
                        let values = simd.load_first(part.len(), from.add(row * stride + part.start));
                        simd.store(to.add(row * padded + part.start), values);
                    }
                }
            },
        );
    }
}
