//! A product with a single row. One running sum for each column would wait for every multiplication in turn, so it adds
//! up short sums, which overlap. They start at multiples of the lanes, as every block of depth does.

use fearless_simd::prelude::*;

use super::ahead::Fetcher;
use super::tile::Strip;
use crate::simd::{Isa, opaque};

/// # Safety
/// As for [`multiply`](super::tile::multiply), with one row and one run.
pub unsafe fn multiply<S: Isa>(strip: &Strip<'_>, _: Option<&mut Fetcher<'_>>) {
    // SAFETY: the caller's promise.
    unsafe {
        match strip.columns.div_ceil(S::LANES) {
            1 => row::<S, 1>(strip),
            2 => row::<S, 2>(strip),
            3 => row::<S, 3>(strip),
            _ => row::<S, 4>(strip),
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
unsafe fn row<S: Isa, const VECTORS: usize>(strip: &Strip<'_>) {
    let &Strip { depth, mut a, a_strides: [_, a_stride], mut b, b_stride, c, .. } = strip;
    let lanes =
        move |vector: usize| if vector + 1 < VECTORS { S::LANES } else { strip.columns - vector * S::LANES };
    // SAFETY: the strip is in bounds, and `c` is touched only up to its last column.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut sums = [simd.splat(0.0); VECTORS];
                for vector in (0..VECTORS).filter(|_| strip.resume) {
                    sums[vector] = simd.load_first(lanes(vector), c.add(vector * S::LANES));
                }
                macro_rules! add_terms {
                    ($count:expr) => {
                        let mut short = [simd.splat(0.0); VECTORS];
                        for _ in 0..$count {
                            for vector in 0..VECTORS {
                                let weights = simd.load(b.add(vector * S::LANES));
                                short[vector] = simd.splat(*a).mul_add(weights, short[vector]);
                            }
                            (a, b) = (a.wrapping_add(a_stride), b.wrapping_add(b_stride));
                        }
                        for vector in 0..VECTORS {
                            sums[vector] += short[vector];
                        }
                    };
                }
                for _ in 0..depth / S::LANES {
                    // Unrolled, each load would stride too far for the processor to foresee.
                    add_terms!(opaque(S::LANES));
                }
                add_terms!(depth % S::LANES);
                let sums = &mut [sums];
                strip.touches.apply(simd, sums, |_, vector| [0, vector * S::LANES, lanes(vector)]);
                for vector in 0..VECTORS {
                    simd.store_first(lanes(vector), c.add(vector * S::LANES), sums[0][vector]);
                }
            },
        );
    }
}
