//! Max pooling and its gradient.

use fearless_simd::prelude::*;
use quadrel_graph::passes::Kernel;
use quadrel_graph::{NodeId, Op, Sweeps};

use super::walk::{Side, Stretch, Walk, blocks};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, with_isa};

pub fn max_pool(lowering: &mut Lowering<'_>, id: NodeId, sweeps: &Sweeps, kernel: &Kernel) {
    let [values, winners] = [false, true].map(|wanted| {
        lowering.sibling(kernel, |op| matches!(*op, Op::MaxPool { winners, .. } if winners == wanted))
    });
    let [image] = lowering.dense_inputs(id);
    let stretch = with_isa!(lowering.level(), S => match winners {
        Some(_) => largest::<S, true>,
        None => largest::<S, false>,
    });
    Pool::lower(lowering, id, sweeps, Side::Output, [Some(image), values, winners], stretch);
}

pub fn unpool(lowering: &mut Lowering<'_>, id: NodeId, sweeps: &Sweeps) {
    let ([winners, values], image) = (lowering.dense_inputs(id), lowering.home(id));
    let stretch = with_isa!(lowering.level(), S => return_to_winners::<S>);
    Pool::lower(lowering, id, sweeps, Side::Input, [image, values, winners].map(Some), stretch);
}

/// The images, the pooled values and the winners. A result that nothing needs is null.
type Tensors = [*mut f32; 3];

struct Pool {
    places: [Option<Place>; 3],
    walk: Walk,
    pieces: Split,
    channels: usize,
    stretch: unsafe fn(Tensors, usize, Stretch<'_>),
}

impl Pool {
    fn lower(
        lowering: &mut Lowering<'_>,
        id: NodeId,
        sweeps: &Sweeps,
        side: Side,
        places: [Option<Place>; 3],
        stretch: unsafe fn(Tensors, usize, Stretch<'_>),
    ) {
        let shape = &lowering.graph[id].spec.shape;
        let channels = shape[shape.rank() - 1];
        let walk = Walk::new(sweeps, side, shape[0], channels);
        let (cycles, scratch_bytes) = (walk.cycles(lowering.level(), channels), walk.scratch_bytes());
        let pieces = Split::new(walk.count(), lowering.parts(cycles), 1);
        lowering.emit(Self { places, walk, pieces, channels, stretch }, cycles, scratch_bytes);
    }
}

impl Step for Pool {
    fn tasks(&self) -> usize {
        self.pieces.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let tensors = self.places.map(|place| frame.at_or_null(place));
        for piece in self.pieces.range(task) {
            // SAFETY: the caller's promise; the piece is this task's own.
            unsafe {
                self.walk
                    .visit(piece, frame.scratch(0), |stretch| (self.stretch)(tensors, self.channels, stretch))
            }
        }
    }
}

/// # Safety
/// The processor has `S`, and the stretch is of the output side of these tensors. It has a tap, as every window does.
unsafe fn largest<S: Isa, const WINNERS: bool>(
    [images, values, winners]: Tensors,
    channels: usize,
    stretch: Stretch<'_>,
) {
    let Stretch { image, first, count, steps, taps } = stretch;
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let source_step = steps[1] * channels;
                blocks!(S, count, channels, |N, pixel, channel, lanes| {
                    let from = images.add(image[1] * channels + pixel * source_step + channel);
                    let mut best =
                        [(simd.splat(f32::NEG_INFINITY), S::i32s::splat(simd, taps[0].source as i32)); N];
                    for tap in taps {
                        for (at, (value, winner)) in best.iter_mut().enumerate() {
                            let x =
                                simd.load_first(lanes, from.add(tap.source * channels + at * source_step));
                            let stays = x.simd_le(*value) | value.is_nan();
                            *value = stays.select(*value, x);
                            *winner = stays.select(*winner, S::i32s::splat(simd, tap.source as i32));
                        }
                    }
                    for (at, (value, winner)) in best.into_iter().enumerate() {
                        let to = (image[0] + first + pixel + at) * channels + channel;
                        if !values.is_null() {
                            simd.store_first(lanes, values.add(to), value);
                        }
                        if WINNERS {
                            simd.store_first(
                                lanes,
                                winners.add(to),
                                (winner + ((pixel + at) * steps[1]) as i32).bitcast(),
                            );
                        }
                    }
                });
            },
        );
    }
}

/// # Safety
/// The processor has `S`, and the stretch is of the input side of these tensors.
unsafe fn return_to_winners<S: Isa>(
    [images, values, winners]: Tensors,
    channels: usize,
    stretch: Stretch<'_>,
) {
    let Stretch { image, first, count, steps, taps } = stretch;
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                blocks!(S, count, channels, |N, pixel, channel, lanes| {
                    let (own, mut sums) = (|at: usize| first + (pixel + at) * steps[0], [simd.splat(0.0); N]);
                    for tap in taps {
                        for (at, sum) in sums.iter_mut().enumerate() {
                            let from = (image[1] + tap.source + pixel + at) * channels + channel;
                            let winner = simd.load_first(lanes, winners.add(from)).bitcast::<S::i32s>();
                            *sum = winner
                                .simd_eq(own(at) as i32)
                                .select(*sum + simd.load_first(lanes, values.add(from)), *sum);
                        }
                    }
                    for (at, sum) in sums.into_iter().enumerate() {
                        simd.store_first(lanes, images.add((image[0] + own(at)) * channels + channel), sum);
                    }
                });
            },
        );
    }
}
