//! Attention's two products for a single query, as in generating text. Each key and value is used once, so it is read where it
//! lies instead of being packed, and the heads take turns at each so that memory is read in order.

use fearless_simd::prelude::*;
use quadrel_graph::pieces;

use crate::gemm::Matrix;
use crate::simd::{Isa, prefetch};

const ROWS_AHEAD: usize = 4;

/// One head's part of the work.
pub struct Head {
    pub query: *const f32,
    pub key: Matrix,
    pub value: Matrix,
    /// How many rows of those two matter.
    pub keys: usize,
    pub scores: Matrix,
    pub output: *mut f32,
}

/// [`score`] or [`mix`], for some heads of a width.
pub type Product = unsafe fn(&[Head], usize);

/// Sets the scores to the dot products of the query with the keys.
///
/// # Safety
/// The processor has `S`, and each head is in bounds.
pub unsafe fn score<S: Isa>(heads: &[Head], width: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..most_keys(heads) {
                    for &Head { query, key, scores, .. } in heads.iter().filter(|head| row < head.keys) {
                        let mut sum = simd.splat(0.0);
                        for part in pieces(0..width, S::LANES) {
                            prefetch(key.row(row + ROWS_AHEAD).wrapping_add(part.start));
                            let query = simd.load_first(part.len(), query.add(part.start));
                            sum =
                                query.mul_add(simd.load_first(part.len(), key.row(row).add(part.start)), sum);
                        }
                        *scores.start.add(row) = sum.reduce_sum();
                    }
                }
            },
        );
    }
}

/// Sets the output to the sum of the values, each times its score.
///
/// # Safety
/// As for [`score`].
pub unsafe fn mix<S: Isa>(heads: &[Head], width: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        heads.iter().for_each(|head| head.output.write_bytes(0, width));
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..most_keys(heads) {
                    for &Head { value, scores, output, .. } in heads.iter().filter(|head| row < head.keys) {
                        let weight = simd.splat(*scores.start.add(row));
                        for part in pieces(0..width, S::LANES) {
                            prefetch(value.row(row + ROWS_AHEAD).wrapping_add(part.start));
                            let (value, sum) = (value.row(row).add(part.start), output.add(part.start));
                            let added = weight.mul_add(
                                simd.load_first(part.len(), value),
                                simd.load_first(part.len(), sum),
                            );
                            simd.store_first(part.len(), sum, added);
                        }
                    }
                }
            },
        );
    }
}

fn most_keys(heads: &[Head]) -> usize {
    heads.iter().map(|head| head.keys).fold(0, usize::max)
}
