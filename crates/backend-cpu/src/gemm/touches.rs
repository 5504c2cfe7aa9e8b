//! What is done to a product while it is still in registers.

use std::ptr;

use crate::plan::{Frame, Place};
use crate::simd::{Isa, math};

/// In the order in which they apply. `P` is a [`Place`], or once a run has found it a pointer, which may be null.
#[derive(Clone, Copy, Default)]
pub struct Touches<P> {
    /// One value for each column.
    pub bias: P,
    /// A matrix like the product.
    pub residual: P,
    pub relu: bool,
    pub ceiling: Option<f32>,
    /// The columns of the whole product.
    pub stride: usize,
}

impl Touches<Option<Place>> {
    pub fn is_empty(&self) -> bool {
        self.bias.is_none() && self.residual.is_none() && !self.relu && self.ceiling.is_none()
    }

    /// Those of the part of the product that starts here.
    #[inline(always)]
    pub fn at(&self, frame: Frame<'_>, row: usize, column: usize) -> Touches<*const f32> {
        let at = |place: Option<Place>, skipped| {
            place.map_or(ptr::null(), |place| frame.at::<f32>(place).wrapping_add(skipped).cast_const())
        };
        let Self { relu, ceiling, stride, .. } = *self;
        Touches {
            bias: at(self.bias, column),
            residual: at(self.residual, row * stride + column),
            relu,
            ceiling,
            stride,
        }
    }
}

impl Touches<*const f32> {
    /// Applies them to vectors of sums. `place` gives each one's row, first column and number of lanes.
    ///
    /// # Safety
    /// Those lie inside the product.
    #[inline(always)]
    pub unsafe fn apply<S: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::f32s; VECTORS]; ROWS],
        place: impl Fn(usize, usize) -> [usize; 3],
    ) {
        macro_rules! each {
            ($needed:expr, |$sum:ident, $place:pat_param| $value:expr) => {
                if $needed {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let ($sum, $place) = (sums[row][vector], place(row, vector));
                            sums[row][vector] = $value;
                        }
                    }
                }
            };
        }
        let Self { bias, residual, relu, ceiling, stride } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            each!(!bias.is_null(), |sum, [_, column, lanes]| sum + simd.load_first(lanes, bias.add(column)));
            each!(!residual.is_null(), |sum, [row, column, lanes]| sum
                + simd.load_first(lanes, residual.wrapping_add(row * stride + column)));
        }
        each!(relu, |sum, _| math::relu(simd, sum));
        each!(ceiling.is_some(), |sum, _| simd.at_most(sum, ceiling.unwrap_or_default()));
    }
}
