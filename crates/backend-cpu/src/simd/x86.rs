//! The x86 instructions that have no portable spelling.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use super::math::Exponent;
use super::{Avx2, Avx512, Isa};

/// These instructions give their second operand if either is NaN.
macro_rules! limits {
    ($min:ident, $max:ident) => {
        #[inline(always)]
        fn lesser(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
            // SAFETY: `self` proves that the processor has it.
            unsafe { $min(a.into(), b.into()).simd_into(self) }
        }

        #[inline(always)]
        fn greater(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
            // SAFETY: as above.
            unsafe { $max(a.into(), b.into()).simd_into(self) }
        }
    };
}

impl Isa for Avx512 {
    const VECTORS: usize = 4;

    limits!(_mm512_min_ps, _mm512_max_ps);

    #[inline(always)]
    fn scale(self, x: Self::f32s, (power, _): Exponent<Self>) -> Self::f32s {
        // SAFETY: `self` proves that the processor has it.
        unsafe { _mm512_scalef_ps(x.into(), power.into()).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::assume_supported() }
    }

    #[inline(always)]
    unsafe fn load_first(self, count: usize, from: *const f32) -> Self::f32s {
        // SAFETY: masked-off lanes are not read.
        unsafe { _mm512_maskz_loadu_ps(first_bits(count), from).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_first(self, count: usize, to: *mut f32, vector: Self::f32s) {
        // SAFETY: masked-off lanes are not written.
        unsafe { _mm512_mask_storeu_ps(to, first_bits(count), vector.into()) }
    }
}

#[inline(always)]
fn first_bits(count: usize) -> u16 {
    !(u32::MAX << count) as u16
}

impl Isa for Avx2 {
    const VECTORS: usize = 2;

    limits!(_mm256_min_ps, _mm256_max_ps);

    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::assume_supported() }
    }

    #[inline(always)]
    unsafe fn load_first(self, count: usize, from: *const f32) -> Self::f32s {
        let all = self.splat(f32::from_bits(u32::MAX));
        let mask: Self::i32s = self.keep_first(count, all, 0.0).bitcast();
        // SAFETY: masked-off lanes are not read.
        unsafe { _mm256_maskload_ps(from, mask.into()).simd_into(self) }
    }
}
