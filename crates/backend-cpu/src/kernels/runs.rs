use std::ops::Range;

use quadrel_graph::{Dims, Stride, Strided, pieces};

use crate::simd::Isa;

/// Walks a strided view along its innermost axis.
pub struct Runs {
    offset: usize,
    /// The axes around those two, innermost first.
    others: Vec<Stride>,
    outer: Stride,
    inner: Stride,
}

impl Runs {
    pub fn new(layout: &Strided) -> Self {
        let Strided { offset, axes } = layout.collapsed();
        let mut axes = axes.into_iter().rev();
        let [inner, outer] = [(); 2].map(|()| axes.next().unwrap_or(Stride { len: 1, step: 1 }));
        Self { offset, others: axes.collect(), outer, inner }
    }

    /// The distance between the elements of a run.
    pub fn step(&self) -> isize {
        self.inner.step
    }

    /// Calls `run` with each run's first position, the number of `elements` before it, and its length.
    #[inline(always)]
    pub fn visit(&self, elements: Range<usize>, mut run: impl FnMut(usize, usize, usize)) {
        let Self { outer, inner, .. } = *self;
        if elements.is_empty() {
            return;
        }
        let (mut rest, mut column) = (elements.start / inner.len, elements.start % inner.len);
        let mut digit = |axis: Stride| {
            let at = rest % axis.len;
            rest /= axis.len;
            at
        };
        let (mut row, mut matrix, mut done) = (digit(outer), self.offset, 0);
        let mut counters: Dims = self.others.iter().map(|&axis| digit(axis)).collect();
        for (axis, &at) in self.others.iter().zip(&counters) {
            matrix = matrix.wrapping_add_signed(at as isize * axis.step);
        }
        loop {
            for row in std::mem::take(&mut row)..outer.len {
                let len = (inner.len - column).min(elements.len() - done);
                run(
                    matrix.wrapping_add_signed(row as isize * outer.step + column as isize * inner.step),
                    done,
                    len,
                );
                (done, column) = (done + len, 0);
                if done == elements.len() {
                    return;
                }
            }
            for (axis, at) in self.others.iter().zip(&mut counters) {
                (*at, matrix) = (*at + 1, matrix.wrapping_add_signed(axis.step));
                if *at < axis.len {
                    break;
                }
                (*at, matrix) = (0, matrix.wrapping_add_signed(-(axis.len as isize) * axis.step));
            }
        }
    }
}

/// Copies words. A call to `memcpy` would take longer than a short run does.
///
/// # Safety
/// Both have `len` of them, and they do not overlap.
#[inline(always)]
pub unsafe fn copy_run<S: Isa>(simd: S, from: *const f32, to: *mut f32, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len > 16 * S::LANES {
            return to.copy_from_nonoverlapping(from, len);
        }
        for part in pieces(0..len, S::LANES) {
            simd.store_first(
                part.len(),
                to.add(part.start),
                simd.load_first(part.len(), from.add(part.start)),
            );
        }
    }
}

/// Adds `from` to `to`.
///
/// # Safety
/// Both have `len` elements.
#[inline(always)]
pub unsafe fn add_run<S: Isa>(simd: S, from: *const f32, to: *mut f32, len: usize) {
    // Whole vectors only: a masked store holds up the next load, which is often of the same run.
    let whole = len - len % S::LANES;
    // SAFETY: the caller's promise.
    unsafe {
        for at in (0..whole).step_by(S::LANES) {
            simd.store(to.add(at), simd.load(to.add(at)) + simd.load(from.add(at)));
        }
        (whole..len).for_each(|at| *to.add(at) += *from.add(at));
    }
}
