//! A kernel's way into Winograd's domain, and its gradient's way out.

use std::ops::Range;

use fearless_simd::prelude::*;
use quadrel_graph::{NodeId, pieces};

use super::transforms::of_taps;
use super::{Tiling, with_side};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, MAX_LANES, prefetch, unrolled, with_isa};

pub fn lower_kernel(lowering: &mut Lowering<'_>, id: NodeId, tiling: Tiling) {
    let count = lowering.input(id, 0).spec.shape.count() / 9;
    let cycles = count * tiling.points() / 4;
    let step = Transform {
        from: lowering.dense_inputs::<1>(id)[0],
        to: lowering.home(id),
        elements: Split::new(count, lowering.parts(cycles), MAX_LANES),
        transform: with_isa!(lowering.level(), S => with_side!(tiling, M => transform::<S, M, false>)),
    };
    lowering.emit(step, cycles, 0);
}

struct Transform {
    from: Place,
    to: Place,
    elements: Split,
    transform: Transformer,
}

impl Step for Transform {
    fn tasks(&self) -> usize {
        self.elements.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let count = self.elements.count;
        // SAFETY: the caller's promise; these elements are the task's own.
        unsafe {
            (self.transform)(
                (frame.at(self.from), count),
                (frame.at(self.to), count),
                self.elements.range(task),
            )
        }
    }
}

pub type Transformer = unsafe fn((*const f32, usize), (*mut f32, usize), Range<usize>);

/// Turns some elements of each of nine taps into those of each point or, if `BACK`, applies the transpose of that. Each
/// side is where its first tap or point starts, and the distance to the next. Points go by columns.
///
/// # Safety
/// The processor has `S`, and both sides have these elements.
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
pub unsafe fn transform<S: Isa, const M: usize, const BACK: bool>(
    (from, from_stride): (*const f32, usize),
    (to, to_stride): (*mut f32, usize),
    elements: Range<usize>,
) {
    let [ins, outs] = if BACK { [M + 2, 3] } else { [3, M + 2] };
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let matrix = const { of_taps::<M>() };
                macro_rules! combined {
                    ($out:expr, |$index:ident| $term:expr) => {{
                        let mut sum = simd.splat(0.0);
                        for $index in 0..ins {
                            let weight = if BACK { matrix[$index][$out] } else { matrix[$out][$index] };
                            if weight != 0.0 {
                                sum = $term.mul_add(weight, sum);
                            }
                        }
                        sum
                    }};
                }
                for vector in pieces(elements, S::LANES) {
                    let mut halfway = [[simd.splat(0.0); 6]; 6];
                    unrolled!(line < ins => {
                        for out in 0..outs {
                            let term = |at: usize| from.add((line * ins + at) * from_stride + vector.start);
                            halfway[out][line] = combined!(out, |at| simd.load_first(vector.len(), term(at)));
                        }
                    });
                    unrolled!(line < outs => {
                        for out in 0..outs {
                            let to = to.add((line * outs + out) * to_stride + vector.start);
                            // There are too many streams for the processor to foresee.
                            prefetch(to.wrapping_add(2 * MAX_LANES));
                            simd.store_first(vector.len(), to, combined!(out, |at| halfway[line][at]));
                        }
                    });
                }
            },
        );
    }
}
