//! The inner routines of one SIMD level, chosen once so that the steps need not be generic.

use quadrel_graph::DType;

use super::ahead::Fetcher;
use super::row;
use super::tile::{self, Strip};
use crate::SimdLevel;
use crate::simd::dot::{self, Floats};
use crate::simd::transpose::{Transposition, transpose};
use crate::simd::{self, Isa, with_isa};

/// A panel as the tile reads it: its start and the stride of its rows.
pub type Panel = (*const f32, usize);

pub struct Routines {
    lanes: usize,
    pub width: usize,
    pub multiply: unsafe fn(&Strip<'_>, Option<&mut Fetcher<'_>>),
    pack: unsafe fn(*const f32, usize, [usize; 2], *mut f32),
    pub transpose: unsafe fn(&Transposition),
}

impl Routines {
    pub fn of(level: SimdLevel) -> Self {
        with_isa!(level, S => Self::new::<S>())
    }

    /// For products that have this many rows in all, however they are cut.
    pub fn for_rows(rows: usize, level: SimdLevel) -> Self {
        let general = Self::of(level);
        if rows == 1 {
            Self { multiply: with_isa!(level, S => row::multiply::<S>), ..general }
        } else {
            general
        }
    }

    /// The same, multiplying words of a type that the level [`multiplies`](SimdLevel::multiplies), unless that is `f32`.
    pub fn on_words(self, dtype: DType, level: SimdLevel) -> Self {
        assert!(dtype == DType::F32 || level.multiplies(dtype), "{level} has no product of {dtype}");
        let multiply = match (level, dtype) {
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Avx512, DType::BF16) => tile::multiply::<simd::Avx512, dot::Pairs>,
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Avx512, DType::I8) => tile::multiply::<simd::Avx512, dot::Quads>,
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Avx2, DType::I8) => tile::multiply::<simd::Avx2, dot::Quads>,
            #[cfg(target_arch = "aarch64")]
            (_, DType::I8) => tile::multiply::<simd::Baseline, dot::Quads>,
            _ => self.multiply,
        };
        Self { multiply, ..self }
    }

    fn new<S: Isa>() -> Self {
        Self {
            lanes: S::LANES,
            width: S::WIDTH,
            multiply: tile::multiply::<S, Floats>,
            pack: tile::pack::<S>,
            transpose: transpose::<S>,
        }
    }

    /// Multiplies `count` strips, in each of which `a`, `b` and `c` are these `steps` further on.
    ///
    /// # Safety
    /// All are in bounds.
    #[inline(always)]
    pub unsafe fn multiply_many(
        &self,
        mut strip: Strip<'_>,
        count: usize,
        steps: [usize; 3],
        mut fetcher: Option<&mut Fetcher<'_>>,
    ) {
        for _ in 0..count {
            // SAFETY: the caller's promise.
            unsafe { (self.multiply)(&strip, fetcher.as_deref_mut()) };
            (strip.a, strip.b, strip.c) = (
                strip.a.wrapping_add(steps[0]),
                strip.b.wrapping_add(steps[1]),
                strip.c.wrapping_add(steps[2]),
            );
        }
    }

    /// The width of a packed panel of this many columns.
    #[inline(always)]
    pub fn padded(&self, columns: usize) -> usize {
        self.whole_vectors(columns).min(self.width)
    }

    #[inline(always)]
    pub fn whole_vectors(&self, len: usize) -> usize {
        (len + self.lanes - 1) & !(self.lanes - 1)
    }

    /// Makes a panel at `to` of a matrix of `[depth, columns]`.
    ///
    /// # Safety
    /// Both are in bounds.
    #[inline(always)]
    pub unsafe fn packed(&self, from: *const f32, stride: usize, size: [usize; 2], to: *mut f32) -> Panel {
        // SAFETY: the caller's promise.
        unsafe { (self.pack)(from, stride, size, to) };
        (to, self.padded(size[1]))
    }

    /// The same, of a matrix that is stored transposed.
    ///
    /// # Safety
    /// Both are in bounds.
    #[inline(always)]
    pub unsafe fn transposed(
        &self,
        from: *const f32,
        stride: usize,
        size: [usize; 2],
        to: *mut f32,
    ) -> Panel {
        let ([columns, rows], from_stride) = (size, stride as isize);
        let to_stride = self.padded(rows);
        // SAFETY: the caller's promise.
        unsafe {
            (self.transpose)(&Transposition { from, from_stride, rows, columns, to, to_stride, padded: true })
        };
        (to, to_stride)
    }
}
