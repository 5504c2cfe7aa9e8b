//! Instruction sets. Each kernel is written once over [`Isa`], and a plan picks its instance by [`with_isa`].
//!
//! Whatever runs inside [`Isa::enter`], closures included, must be `#[inline(always)]`. If it is not, it is
//! compiled for the baseline and runs several times slower, which only the benchmarks notice. Its closure must be
//! `move`, and should hold numbers instead of references to them: what is behind a reference is read again after every store.

pub mod dot;
pub mod math;
pub mod transpose;
pub mod wide_math;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use fearless_simd::Fallback as Baseline;
#[cfg(target_arch = "aarch64")]
pub use fearless_simd::Neon as Baseline;
use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
pub use fearless_simd::{Avx2, Avx512, Sse2 as Baseline};

/// The lanes of the widest vector.
pub const MAX_LANES: usize = 16;
/// The most vectors in a row of a register tile.
pub const MAX_VECTORS: usize = 4;
/// The most elements in a row of a register tile.
pub const MAX_WIDTH: usize = MAX_LANES * MAX_VECTORS;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SimdLevel {
    /// AVX-512, as on Ice Lake, Zen 4 and later.
    Avx512,
    /// AVX2 with fused multiply-add.
    Avx2,
    /// What every processor of the architecture has: SSE2 on x86-64, NEON on AArch64.
    Baseline,
}

impl SimdLevel {
    /// The levels that this processor runs, best first.
    pub fn available() -> &'static [Self] {
        #[cfg(target_arch = "x86_64")]
        match fearless_simd::Level::new() {
            level if level.as_avx512().is_some() => return &[Self::Avx512, Self::Avx2, Self::Baseline],
            level if level.as_avx2().is_some() => return &[Self::Avx2, Self::Baseline],
            _ => {}
        }
        &[Self::Baseline]
    }

    pub(crate) fn lanes(self) -> usize {
        with_isa!(self, S => S::LANES)
    }

    pub(crate) fn width(self) -> usize {
        with_isa!(self, S => S::WIDTH)
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Baseline if cfg!(target_arch = "x86_64") => "SSE2",
            Self::Baseline if cfg!(target_arch = "aarch64") => "NEON",
            Self::Baseline => "no SIMD",
        })
    }
}

/// Evaluates an expression with a type name bound to the [`Isa`] of a level.
macro_rules! with_isa {
    ($level:expr, $isa:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::SimdLevel::Avx512 => {
                type $isa = $crate::simd::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::SimdLevel::Avx2 => {
                type $isa = $crate::simd::Avx2;
                $body
            }
            _ => {
                type $isa = $crate::simd::Baseline;
                $body
            }
        }
    };
}
pub(crate) use with_isa;

/// `for $index in 0..$count`, for a constant count of at most 6, where the body is too long for the optimizer to unroll.
/// Only then do the arrays that it indexes stay in registers.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        $crate::simd::unrolled!($index < $count => $body; 0 1 2 3 4 5)
    };
    ($index:ident < $count:expr => $body:block; $($value:literal)*) => {{$(
        let $index: usize = $value;
        if $index < $count $body
    )*}};
}
pub(crate) use unrolled;

/// `value`, of which the optimizer then knows nothing. Unlike `black_box`, it stays in its register.
#[inline(always)]
pub fn opaque(#[allow(unused_mut, reason = "only some targets have `asm!`")] mut value: usize) -> usize {
    // SAFETY: it has no instruction.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

/// Starts to bring a cache line into L2. It is only a hint, and nothing where Rust has no stable way to give it.
#[inline(always)]
pub fn prefetch(_address: *const f32) {
    // SAFETY: a prefetch changes nothing and cannot fault, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

/// The same, and starts to take the line from every other cache.
#[inline(always)]
pub fn prefetch_to_write(_address: *const f32) {
    // SAFETY: as above. A processor without this instruction ignores it, but the compiler would replace the intrinsic.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

/// What kernels need from an instruction set beyond [`Simd`]. Vectors hold any 32-bit type, as `f32` bits.
pub trait Isa: Simd {
    const LANES: usize = <Self::f32s as SimdBase<Self>>::LEN;
    /// The vectors in a row of a register tile: 4 with 32 registers, 2 with 16.
    const VECTORS: usize;
    const WIDTH: usize = Self::LANES * Self::VECTORS;

    /// # Safety
    /// The processor must have these instructions.
    unsafe fn assume() -> Self;

    /// Runs `kernel`, compiled for these instructions.
    ///
    /// # Safety
    /// The processor must have them. It has those of any level that a [`Cpu`](crate::Cpu) holds.
    #[inline(always)]
    unsafe fn enter<R>(kernel: impl FnOnce(Self) -> R) -> R {
        // SAFETY: the caller's promise.
        let simd = unsafe { Self::assume() };
        simd.vectorize(
            #[inline(always)]
            || kernel(simd),
        )
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::f32s {
        Self::f32s::splat(self, value)
    }

    /// `a` if it is less than `b`, and otherwise `b`. Unlike `min`, that is so on every instruction set if either is NaN.
    #[inline(always)]
    fn lesser(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        a.simd_lt(b).select(a, b)
    }

    #[inline(always)]
    fn greater(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        a.simd_gt(b).select(a, b)
    }

    /// These four give NaN for NaN.
    #[inline(always)]
    fn at_most(self, x: Self::f32s, limit: f32) -> Self::f32s {
        self.lesser(self.splat(limit), x)
    }

    #[inline(always)]
    fn at_least(self, x: Self::f32s, limit: f32) -> Self::f32s {
        self.greater(self.splat(limit), x)
    }

    #[inline(always)]
    fn minimum(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        a.is_nan().select(a, self.lesser(a, b))
    }

    #[inline(always)]
    fn maximum(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        a.is_nan().select(a, self.greater(a, b))
    }

    /// `x` times two to a power.
    #[inline(always)]
    fn scale(self, x: Self::f32s, (_, power): math::Exponent<Self>) -> Self::f32s {
        // Two steps reach both the subnormals and infinity.
        let half = power >> 1;
        x * math::power_of_two::<Self>(half) * math::power_of_two::<Self>(power - half)
    }

    #[inline(always)]
    fn lane_numbers(self) -> Self::i32s {
        const NUMBERS: [i32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        Self::i32s::from_slice(self, &NUMBERS[..Self::LANES])
    }

    /// `vector`, with `filler` from lane `count` on.
    #[inline(always)]
    fn keep_first(self, count: usize, vector: Self::f32s, filler: f32) -> Self::f32s {
        self.lane_numbers().simd_lt(count as i32).select(vector, self.splat(filler))
    }

    /// # Safety
    /// A vector's worth of elements must be readable.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::f32s {
        // SAFETY: the caller's promise. A vector is its lanes and a token without size, which `self` proves.
        unsafe { from.cast::<Self::f32s>().read_unaligned() }
    }

    /// # Safety
    /// A vector's worth of elements must be writable.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: Self::f32s) {
        // SAFETY: as for `load`.
        unsafe { to.cast::<Self::f32s>().write_unaligned(vector) }
    }

    /// Loads the first `count` lanes, at most all, and zeroes the rest.
    ///
    /// # Safety
    /// `count` elements must be readable.
    #[inline(always)]
    unsafe fn load_first(self, count: usize, from: *const f32) -> Self::f32s {
        // SAFETY: only the first `count` elements are read.
        unsafe {
            if count == Self::LANES {
                return self.load(from);
            }
            Self::f32s::from_fn(self, |lane| if lane < count { from.add(lane).read() } else { 0.0 })
        }
    }

    /// Stores the first `count` lanes, at most all.
    ///
    /// # Safety
    /// `count` elements must be writable.
    #[inline(always)]
    unsafe fn store_first(self, count: usize, to: *mut f32, vector: Self::f32s) {
        // SAFETY: only the first `count` elements are written.
        unsafe {
            if count == Self::LANES {
                return self.store(to, vector);
            }
            for lane in (0..Self::LANES).filter(|&lane| lane < count) {
                to.add(lane).write(vector[lane]);
            }
        }
    }
}

impl Isa for Baseline {
    const VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: a token has no size, and every processor of the architecture has these instructions.
        unsafe { std::mem::transmute(()) }
    }
}
