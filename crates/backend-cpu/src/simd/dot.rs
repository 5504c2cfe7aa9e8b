//! What one lane of a product multiplies: a float, or a word of several narrow terms.

use fearless_simd::prelude::*;
use quadrel_graph::DType;

use super::{Isa, SimdLevel};

/// The operation at the heart of a register tile. Vectors hold any 32-bit type, as `f32` bits.
pub trait Dot<S: Isa> {
    /// Whether its sums are integers.
    const IS_INTEGER: bool = false;

    /// # Safety
    /// The processor has the instruction, as [`SimdLevel::multiplies`] tells.
    unsafe fn add(simd: S, sums: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s;
}

pub struct Floats;
/// Two `bf16` to a word.
#[cfg(target_arch = "x86_64")]
pub struct Pairs;
/// Four bytes to a word.
pub struct Quads;

impl Quads {
    /// What is added to the left factor, since x86 multiplies unsigned bytes by signed ones.
    pub const OFFSET: i32 = if cfg!(target_arch = "x86_64") { 128 } else { 0 };
}

impl<S: Isa> Dot<S> for Floats {
    #[inline(always)]
    unsafe fn add(_: S, sums: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
        a.mul_add(b, sums)
    }
}

/// In assembly, because an intrinsic is inlined only where its own feature is on, and a level has just those of all its
/// processors.
macro_rules! instruction {
    ($dot:ident($is_integer:literal) on $isa:ident, $feature:literal, $class:ident: $vector:ident, $text:literal) => {
        impl Dot<fearless_simd::$isa> for $dot {
            const IS_INTEGER: bool = $is_integer;

            #[inline(always)]
            unsafe fn add(simd: fearless_simd::$isa, sums: Lanes<fearless_simd::$isa>, a: Lanes<fearless_simd::$isa>, b: Lanes<fearless_simd::$isa>) -> Lanes<fearless_simd::$isa> {
                #[inline]
                #[target_feature(enable = $feature)]
                unsafe fn add(mut sums: arch::$vector, a: arch::$vector, b: arch::$vector) -> arch::$vector {
                    // SAFETY: the caller's promise, and it touches only these registers.
                    unsafe {
                        std::arch::asm!($text, inout($class) sums, in($class) a, in($class) b, options(pure, nomem, nostack, preserves_flags));
                    }
                    sums
                }
                // SAFETY: the caller's promise.
                unsafe { add(sums.into(), a.into(), b.into()).simd_into(simd) }
            }
        }
    };
}

type Lanes<S> = <S as Simd>::f32s;

#[cfg(target_arch = "x86_64")]
mod instructions {
    use std::arch::{is_x86_feature_detected, x86_64 as arch};

    use super::*;

    instruction!(Pairs(false) on Avx512, "avx512f", zmm_reg: __m512, "vdpbf16ps {}, {}, {}");
    instruction!(Quads(true) on Avx512, "avx512f", zmm_reg: __m512, "vpdpbusd {}, {}, {}");
    instruction!(Quads(true) on Avx2, "avx", ymm_reg: __m256, "{{vex}} vpdpbusd {}, {}, {}");

    pub fn exist(level: SimdLevel, dtype: DType) -> bool {
        match (level, dtype) {
            (SimdLevel::Avx512, DType::BF16) => is_x86_feature_detected!("avx512bf16"),
            (SimdLevel::Avx512, DType::I8) => is_x86_feature_detected!("avx512vnni"),
            (SimdLevel::Avx2, DType::I8) => is_x86_feature_detected!("avxvnni"),
            _ => false,
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod instructions {
    use std::arch::{aarch64 as arch, is_aarch64_feature_detected};

    use super::*;

    instruction!(Quads(true) on Neon, "neon", vreg: float32x4_t, ".arch_extension dotprod\nsdot {:v}.4s, {:v}.16b, {:v}.16b");

    pub fn exist(_: SimdLevel, dtype: DType) -> bool {
        dtype == DType::I8 && is_aarch64_feature_detected!("dotprod")
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod instructions {
    pub fn exist(_: super::SimdLevel, _: super::DType) -> bool {
        false
    }
}

impl SimdLevel {
    /// Whether this processor has, at this level, a dot product for words of a narrow type.
    pub(crate) fn multiplies(self, dtype: DType) -> bool {
        instructions::exist(self, dtype)
    }
}
