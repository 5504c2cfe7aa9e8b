//! The inner loops of reductions.

use fearless_simd::prelude::*;
use quadrel_graph::{DType, Reduction, pieces};

use crate::simd::{Isa, MAX_LANES, MAX_VECTORS};

#[derive(Clone, Copy)]
pub struct Kernels {
    pub rows: unsafe fn(*const f32, [usize; 2], *mut f32),
    pub blocks: unsafe fn(*const f32, [usize; 3], *mut f32),
    pub columns: unsafe fn(*const f32, usize, [usize; 2], *mut f32, bool),
}

trait Fold {
    const IDENTITY: f32;
    fn combine<S: Isa>(a: S::f32s, b: S::f32s) -> S::f32s;
}

impl Kernels {
    pub fn new<S: Isa>(op: Reduction, dtype: DType) -> Self {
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
                Self {
                    rows: fold_rows::<S, This>,
                    blocks: fold_blocks::<S, This>,
                    columns: fold_columns::<S, This>,
                }
            }};
        }
        match (op, dtype) {
            (Reduction::Sum, DType::I32) => fold!(i32s, 0i32, |a, b| a + b),
            (Reduction::Prod, DType::I32) => fold!(i32s, 1i32, |a, b| a * b),
            (Reduction::Max, DType::I32) => fold!(i32s, i32::MIN, |a, b| a.max(b)),
            (Reduction::Min, DType::I32) => fold!(i32s, i32::MAX, |a, b| a.min(b)),
            (Reduction::Sum, _) => fold!(f32s, 0f32, |a, b| a + b),
            (Reduction::Prod, _) => fold!(f32s, 1f32, |a, b| a * b),
            (Reduction::Max, _) => fold!(f32s, f32::NEG_INFINITY, |a, b| a.token().maximum(a, b)),
            (Reduction::Min, _) => fold!(f32s, f32::INFINITY, |a, b| a.token().minimum(a, b)),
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
            move |simd| {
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

/// Folds the columns of each of many small, dense matrices, top to bottom.
///
/// # Safety
/// The processor has `S`, `from` holds the matrices, and `to` has a row for each.
unsafe fn fold_blocks<S: Isa, F: Fold>(from: *const f32, [blocks, rows, columns]: [usize; 3], to: *mut f32) {
    // SAFETY: the caller's promise; lanes past the last column are masked.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for block in 0..blocks {
                    for part in pieces(0..columns, S::LANES) {
                        let mut sum = simd.splat(F::IDENTITY);
                        for row in block * rows..(block + 1) * rows {
                            sum = F::combine::<S>(
                                sum,
                                simd.load_first(part.len(), from.add(row * columns + part.start)),
                            );
                        }
                        simd.store_first(part.len(), to.add(block * columns + part.start), sum);
                    }
                }
            },
        );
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
            move |simd| {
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
