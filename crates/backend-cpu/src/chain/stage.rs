//! Brings operands that are broadcast, strided, generated or narrow into the form that the interpreter reads.

use std::ops::Range;
use std::{array, slice};

use quadrel_graph::{DType, Strided};

use super::narrow;
use crate::SimdLevel;
use crate::kernels::{Runs, copy_run};
use crate::plan::{Frame, Place};
use crate::simd::{Isa, with_isa};

/// A staging area extends this many elements past its block, so short runs can be written in one go.
pub const SLACK: usize = 16;

pub enum Origin {
    Words(Place),
    Narrow(Place, DType),
    /// Each element is its own position.
    Iota,
}

pub struct Staged {
    origin: Origin,
    runs: Runs,
    read: unsafe fn(&Self, Frame<'_>, Range<usize>, *mut u32),
}

impl Staged {
    pub fn new(origin: Origin, layout: &Strided, level: SimdLevel) -> Self {
        Self { origin, runs: Runs::new(layout), read: with_isa!(level, S => Self::read_with::<S>) }
    }

    /// # Safety
    /// As for [`Step::run`](crate::plan::Step::run), and `to` has room for `elements` and the slack.
    #[inline]
    pub unsafe fn read(&self, frame: Frame<'_>, elements: Range<usize>, to: *mut u32) {
        // SAFETY: the caller's promise.
        unsafe { (self.read)(self, frame, elements, to) }
    }

    unsafe fn read_with<S: Isa>(&self, frame: Frame<'_>, elements: Range<usize>, to: *mut u32) {
        // SAFETY: as for `read`, and the plan's processor has `S`.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| self.copy(simd, frame, elements, to),
            )
        }
    }

    #[inline(always)]
    unsafe fn copy<S: Isa>(&self, simd: S, frame: Frame<'_>, elements: Range<usize>, to: *mut u32) {
        let step = self.runs.step();
        // SAFETY: the layout's positions lie inside the origin.
        unsafe {
            match self.origin {
                Origin::Words(place) if step == 0 => self.runs.visit(
                    elements,
                    #[inline(always)]
                    |position, done, len| {
                        let repeated = simd.splat(*frame.at::<f32>(place).add(position));
                        for vector in 0..len.div_ceil(S::LANES) {
                            simd.store(to.add(done + vector * S::LANES).cast(), repeated);
                        }
                    },
                ),
                Origin::Words(place) if step == 1 => self.runs.visit(
                    elements,
                    #[inline(always)]
                    |position, done, len| {
                        copy_run(simd, frame.at::<f32>(place).add(position), to.add(done).cast(), len);
                    },
                ),
                Origin::Words(place) => {
                    self.convert(elements, to, |position| *frame.at::<u32>(place).add(position))
                }
                Origin::Narrow(place, dtype) => self.runs.visit(
                    elements,
                    #[inline(always)]
                    |position, done, len| {
                        let from = frame.at::<u8>(place).add(position * dtype.size());
                        narrow::widen(dtype, from, step, slice::from_raw_parts_mut(to.add(done), len));
                    },
                ),
                Origin::Iota if step == 1 => self.runs.visit(
                    elements,
                    #[inline(always)]
                    |position, done, len| {
                        for at in (0..len).step_by(SLACK) {
                            to.add(done + at)
                                .cast::<[u32; SLACK]>()
                                .write(array::from_fn(|lane| (position + at + lane) as u32));
                        }
                    },
                ),
                Origin::Iota => self.convert(elements, to, |position| position as u32),
            }
        }
    }

    /// # Safety
    /// `to` has room for `elements`.
    #[inline(always)]
    unsafe fn convert(&self, elements: Range<usize>, to: *mut u32, element: impl Fn(usize) -> u32) {
        let step = self.runs.step();
        self.runs.visit(
            elements,
            #[inline(always)]
            |position, done, len| {
                // SAFETY: the runs add up to `elements`.
                let run = unsafe { slice::from_raw_parts_mut(to.add(done), len) }.iter_mut().enumerate();
                // Apart, so that the common case vectorizes.
                if step == 1 {
                    run.for_each(|(index, word)| *word = element(position + index));
                } else {
                    run.for_each(|(index, word)| {
                        *word = element(position.wrapping_add_signed(index as isize * step))
                    });
                }
            },
        );
    }
}
