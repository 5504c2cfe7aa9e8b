//! What attention does to each row of scores between its products.

use std::slice;

use fearless_simd::prelude::*;
use quadrel_graph::Attention;

use crate::gemm::Matrix;
use crate::simd::{Isa, math};

/// One head's part of a bool mask.
#[derive(Clone, Copy)]
pub struct Mask {
    pub start: *const u8,
    /// Either is zero if the mask is the same for all queries, or for all keys.
    pub strides: [usize; 2],
}

impl Mask {
    /// # Safety
    /// It covers this query and this key.
    #[inline(always)]
    pub unsafe fn is_open(&self, query: usize, key: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { *self.start.add(query * self.strides[0] + key * self.strides[1]) != 0 }
    }
}

/// The scores of some consecutive queries. Each row has room for whole vectors.
pub struct Block<'a> {
    pub attention: Attention,
    pub scores: Matrix,
    pub size: [usize; 2],
    pub first_query: usize,
    pub masks: &'a [Mask],
    /// The first query's number among those of all heads, and the seed: what dropout hashes.
    pub first_row: usize,
    pub seed: u32,
    /// On the way back, the gradient of the probabilities after dropout, which becomes that of the scores.
    pub gradient: Option<Matrix>,
}

/// Turns scores into probabilities, after dropout.
///
/// # Safety
/// The processor has `S`, and the matrices and masks cover the block.
pub unsafe fn normalize<S: Isa>(block: &Block<'_>) {
    let &Block { attention, size: [rows, keys], .. } = block;
    let padded = keys.next_multiple_of(S::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..rows {
                    let scores = slice::from_raw_parts_mut(block.scores.row(row), padded);
                    hide(block, block.first_query + row, &mut scores[..keys]);
                    let last = scores.as_mut_ptr().add(padded - S::LANES);
                    simd.store(
                        last,
                        simd.keep_first(keys + S::LANES - padded, simd.load(last), f32::NEG_INFINITY),
                    );
                }
                for row in 0..rows {
                    let (scores, vectors) = (block.scores.row(row), (0..padded).step_by(S::LANES));
                    let (mut max, mut sum) = (simd.load(scores), simd.splat(0.0));
                    for at in vectors.clone() {
                        max = max.max(simd.load(scores.add(at)));
                    }
                    // A NaN may get past the maximum, but not past the sum.
                    let max = max.reduce_max();
                    for at in vectors.clone() {
                        let exp = math::exp_of_negative(simd, simd.load(scores.add(at)) - max);
                        simd.store(scores.add(at), exp);
                        sum += exp;
                    }
                    let scale = sum.reduce_sum().recip();

                    let key =
                        math::hash::<S>(S::u32s::splat(simd, (block.first_row + row) as u32 ^ block.seed));
                    let Some(gradient) = block.gradient.map(|gradient| gradient.row(row)) else {
                        for at in vectors {
                            simd.store(
                                scores.add(at),
                                drop(simd, attention, key, at, simd.load(scores.add(at)) * scale),
                            );
                        }
                        continue;
                    };
                    let mut mean = simd.splat(0.0);
                    for at in vectors.clone() {
                        let slope = simd.keep_first(keys - at, simd.load(gradient.add(at)), 0.0);
                        let slope = drop(simd, attention, key, at, slope);
                        simd.store(gradient.add(at), slope);
                        mean = simd.load(scores.add(at)).mul_add(slope, mean);
                    }
                    // Hidden scores have no gradient, which shows only if all are hidden.
                    let (mean, open) = (mean.reduce_sum() * scale, f32::from(max != Attention::HIDDEN));
                    for at in vectors {
                        let probability = simd.load(scores.add(at)) * scale;
                        simd.store(
                            gradient.add(at),
                            (simd.load(gradient.add(at)) - mean) * probability * open,
                        );
                        simd.store(scores.add(at), drop(simd, attention, key, at, probability));
                    }
                }
            },
        );
    }
}

/// # Safety
/// The masks cover this query and these keys.
#[inline(always)]
unsafe fn hide(block: &Block<'_>, query: usize, scores: &mut [f32]) {
    if block.attention.causal {
        scores.iter_mut().skip(query + 1).for_each(|score| *score = Attention::HIDDEN);
    }
    for &Mask { start, strides: [query_stride, key_stride] } in block.masks {
        // SAFETY: the caller's promise.
        match unsafe {
            slice::from_raw_parts(start.add(query * query_stride), (key_stride * scores.len()).max(1))
        } {
            [0] => scores.fill(Attention::HIDDEN),
            [_] => {}
            open => {
                for (score, &open) in scores.iter_mut().zip(open) {
                    *score = if open == 0 { Attention::HIDDEN } else { *score };
                }
            }
        }
    }
}

/// `values`, which belong to the keys from `first` on, with the dropped ones zeroed.
#[inline(always)]
fn drop<S: Isa>(simd: S, attention: Attention, row: S::u32s, first: usize, values: S::f32s) -> S::f32s {
    if attention.drop_below == 0 {
        return values;
    }
    let keys = (simd.lane_numbers() + first as i32).bitcast::<S::u32s>();
    let draws = math::hash::<S>(row ^ keys).bitcast::<S::i32s>() & Attention::DRAW_MASK;
    draws.simd_lt(attention.drop_below).select(simd.splat(0.0), values)
}
