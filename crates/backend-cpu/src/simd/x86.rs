//! The x86 instructions that have no portable spelling.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use super::{Avx2, Avx512, Isa};

impl Isa for Avx512 {
    const VECTORS: usize = 4;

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
