//! A depthwise convolution whose taps along a line are few and adjacent. Each input is then loaded once for all the outputs
//! of its line that it reaches. The sums are those of the general kernel, bit for bit.

use fearless_simd::prelude::*;
use quadrel_graph::{Sweep, pieces};

use super::walk::Line;
use crate::SimdLevel;
use crate::gemm::{Matrix, Touches};
use crate::simd::{Isa, with_isa};

/// The outputs that are computed at once.
const PIXELS: usize = 8;

/// Some pixels of one line of outputs.
pub struct Slide<'a> {
    pub line: Line<'a>,
    pub sweep: Sweep,
    pub channels: usize,
    pub image: *const f32,
    pub weights: *const f32,
    pub results: Matrix,
    pub touches: Touches<*const f32>,
}

pub type Slider = unsafe fn(&Slide<'_>);

/// The kernel for this sweep along a line, if there is one.
pub fn slider(sweep: Sweep, channels: usize, level: SimdLevel) -> Option<Slider> {
    with_isa!(level, S => match (sweep.size, sweep.stride) {
        _ if sweep.dilation != 1 || channels < S::LANES => None,
        (3, 1) => Some(slide::<S, 3, 1>),
        (3, 2) => Some(slide::<S, 3, 2>),
        (5, 1) => Some(slide::<S, 5, 1>),
        (5, 2) => Some(slide::<S, 5, 2>),
        (7, 1) => Some(slide::<S, 7, 1>),
        _ => None,
    })
}

/// # Safety
/// The processor has `S`, the sweep is one of this size and stride, and the tensors cover the line.
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
unsafe fn slide<S: Isa, const SIZE: usize, const STRIDE: usize>(job: &Slide<'_>) {
    let &Slide { line: Line { ref pixels, rows }, sweep, channels, image, weights, results, touches } = job;
    let pixels = pixels.clone();
    // SAFETY: the caller's promise. Only columns inside the image are read, and only the line's pixels written.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for block in pieces(pixels.clone(), PIXELS) {
                    let first = block.start * STRIDE;
                    let below = |padded: usize| !(u64::MAX << padded.saturating_sub(first).min(63));
                    let inside = below(sweep.before + sweep.input) & !below(sweep.before);
                    let image = image.wrapping_add(first * channels).wrapping_sub(sweep.before * channels);
                    // The last vector overlaps the one before it, which costs less than masks on all.
                    for channel in (0..channels).step_by(S::LANES).map(|at| at.min(channels - S::LANES)) {
                        let mut sums = [[simd.splat(0.0)]; PIXELS];
                        for row in rows {
                            let mut taps = [simd.splat(0.0); SIZE];
                            for tap in 0..SIZE {
                                taps[tap] = simd.load(weights.add((row.index + tap) * channels + channel));
                            }
                            let mut from = image.wrapping_add(row.source * channels + channel);
                            macro_rules! columns {
                                ($($column:literal)*) => {$(
                                    if $column < (PIXELS - 1) * STRIDE + SIZE && inside & 1 << $column != 0 {
                                        let x = simd.load(from);
                                        for tap in 0..SIZE {
                                            let at = usize::wrapping_sub($column, tap);
                                            if at % STRIDE == 0 && at / STRIDE < PIXELS {
                                                sums[at / STRIDE][0] = x.mul_add(taps[tap], sums[at / STRIDE][0]);
                                            }
                                        }
                                    }
                                    from = from.wrapping_add(channels);
                                )*};
                            }
                            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                            let _ = from;
                        }
                        let row = block.start - pixels.start;
                        // Pixels past the block stand in for its last one.
                        touches.apply(simd, &mut sums, |at, _| {
                            [row + at.min(block.len() - 1), channel, S::LANES]
                        });
                        for at in 0..PIXELS {
                            if at < block.len() {
                                simd.store(results.row(row + at).add(channel), sums[at][0]);
                            }
                        }
                    }
                }
            },
        );
    }
}
