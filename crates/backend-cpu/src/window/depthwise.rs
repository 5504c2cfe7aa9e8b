//! Convolutions with one filter for each channel.

use fearless_simd::prelude::*;
use quadrel_graph::passes::Kernel;
use quadrel_graph::{Conv, NodeId, Role, Sweep};

use super::slide::{Slide, Slider, slider};
use super::walk::{Side, Stretch, Walk, blocks};
use crate::gemm::{Epilogue, Planned, Reach};
use crate::kernels::Shares;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, with_isa};

/// The convolution or its transpose. Returns the nodes of the kernel's chain that it leaves undone.
pub fn depthwise<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    conv: &Conv,
    kernel: &'a Kernel,
) -> &'a [NodeId] {
    let (channels, shape) = (conv.groups, &lowering.graph[id].spec.shape);
    let (side, [source, weights]) = match (conv.gives, lowering.dense_inputs(id)) {
        (Role::Input, [weights, gradient]) => (Side::Input, [gradient, weights]),
        (_, inputs) => (Side::Output, inputs),
    };
    let walk = Walk::new(&conv.sweeps, side, shape[0], channels);
    let Planned { epilogue, mut scratch, cycles, unfused } =
        Epilogue::plan(lowering, id, kernel, Reach::Rows, Some(walk.piece_pixels()));
    let cycles = cycles + walk.cycles(lowering.level(), channels);
    let [.., line] = conv.sweeps.volume();
    let step = Depthwise {
        slider: slider(line, channels, lowering.level())
            .filter(|_| side == Side::Output)
            .map(|it| (it, line)),
        source,
        weights,
        pieces: Split::new(walk.count(), lowering.parts(cycles), 1),
        taps_at: scratch.take(walk.scratch_bytes()),
        walk,
        channels,
        epilogue,
        kernel: with_isa!(lowering.level(), S => Depthwise::convolve::<S>),
    };
    lowering.emit(step, cycles, scratch.bytes);
    unfused
}

struct Depthwise {
    source: Place,
    weights: Place,
    walk: Walk,
    pieces: Split,
    channels: usize,
    epilogue: Epilogue,
    /// In scratch.
    taps_at: usize,
    kernel: unsafe fn(&Self, Frame<'_>, usize),
    /// What runs in its place, with the sweep along a line.
    slider: Option<(Slider, Sweep)>,
}

impl Step for Depthwise {
    fn tasks(&self) -> usize {
        self.pieces.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        for piece in self.pieces.range(task) {
            // SAFETY: the caller's promise; the piece is this task's own.
            unsafe {
                let pixels = self.walk.pixels(piece);
                match self.slider {
                    None => (self.kernel)(self, frame, piece),
                    Some((slider, sweep)) => slider(&Slide {
                        line: self.walk.line(piece, frame.scratch(self.taps_at)),
                        sweep,
                        channels: self.channels,
                        image: frame.at(self.source),
                        weights: frame.at(self.weights),
                        results: self.epilogue.target(frame, pixels.start, 0),
                        touches: self.epilogue.touches.at(frame, pixels.start, 0),
                    }),
                }
                self.epilogue.finish(frame, pixels, 0..self.channels);
            }
        }
    }
}

impl Depthwise {
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn convolve<S: Isa>(&self, frame: Frame<'_>, piece: usize) {
        let (channels, first_pixel) = (self.channels, self.walk.pixels(piece).start);
        let (source, weights) = (frame.at::<f32>(self.source), frame.at::<f32>(self.weights));
        let (results, touches) =
            (self.epilogue.target(frame, first_pixel, 0), self.epilogue.touches.at(frame, first_pixel, 0));
        // SAFETY: the walk names only pixels of the two sides and taps of the window.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    self.walk.visit(
                        piece,
                        frame.scratch(self.taps_at),
                        #[inline(always)]
                        |Stretch { image, first, count, steps, taps }| {
                            let (first, source_step) = (image[0] + first - first_pixel, steps[1] * channels);
                            blocks!(S, count, channels, |N, pixel, channel, lanes| {
                                let from =
                                    source.wrapping_add(image[1] * channels + pixel * source_step + channel);
                                let mut sums = [[simd.splat(0.0)]; N];
                                for tap in taps {
                                    let weight =
                                        simd.load_first(lanes, weights.add(tap.index * channels + channel));
                                    for at in 0..N {
                                        let x = simd.load_first(
                                            lanes,
                                            from.add(tap.source * channels + at * source_step),
                                        );
                                        sums[at][0] = x.mul_add(weight, sums[at][0]);
                                    }
                                }
                                let row = |at: usize| first + (pixel + at) * steps[0];
                                touches.apply(simd, &mut sums, |at, _| [row(at), channel, lanes]);
                                for at in 0..N {
                                    simd.store_first(lanes, results.row(row(at)).add(channel), sums[at][0]);
                                }
                            });
                        },
                    );
                },
            );
        }
    }
}

/// The gradient of the weights.
pub fn depthwise_gradient(lowering: &mut Lowering<'_>, id: NodeId, conv: &Conv) {
    let (channels, gradient) = (conv.groups, &lowering.input(id, 1).spec.shape);
    let walk = Walk::new(&conv.sweeps, Side::Output, gradient[0], channels);
    let shares = Shares::new(lowering, id, walk.count(), 4 * gradient.count() / channels);
    let (cycles, scratch_bytes) = (walk.cycles(lowering.level(), channels), walk.scratch_bytes());
    let kernel = with_isa!(lowering.level(), S => WeightGradient::add_up::<S>);
    let inputs = lowering.dense_inputs(id);
    lowering.emit(WeightGradient { inputs, walk, shares, channels, kernel }, cycles, scratch_bytes);
    shares.add_up(lowering, id);
}

struct WeightGradient {
    /// The images and the gradient of the output.
    inputs: [Place; 2],
    walk: Walk,
    shares: Shares,
    channels: usize,
    kernel: unsafe fn(&Self, Frame<'_>, usize),
}

impl Step for WeightGradient {
    fn tasks(&self) -> usize {
        self.shares.count()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.kernel)(self, frame, task) }
    }
}

impl WeightGradient {
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn add_up<S: Isa>(&self, frame: Frame<'_>, share: usize) {
        let (channels, (share, sums)) = (self.channels, self.shares.get(frame, share));
        let [images, gradient] = self.inputs.map(|place| frame.at::<f32>(place));
        // SAFETY: the walk names only pixels of the two sides, and the share has a sum for each tap and channel.
        unsafe {
            sums.write_bytes(0, self.walk.taps() * channels);
            S::enter(
                #[inline(always)]
                move |simd| {
                    for piece in share {
                        self.walk.visit(
                            piece,
                            frame.scratch(0),
                            #[inline(always)]
                            |Stretch { image, first, count, steps, taps }| {
                                let source_step = steps[1] * channels;
                                blocks!(S, count, channels, |N, pixel, channel, lanes| {
                                    let mut slopes = [simd.splat(0.0); N];
                                    for (at, slope) in slopes.iter_mut().enumerate() {
                                        let from = gradient
                                            .add((image[0] + first + pixel + at) * channels + channel);
                                        *slope = simd.load_first(lanes, from);
                                    }
                                    for tap in taps {
                                        let from = images.add(
                                            (image[1] + tap.source) * channels
                                                + pixel * source_step
                                                + channel,
                                        );
                                        let to = sums.add(tap.index * channels + channel);
                                        let mut sum = simd.load_first(lanes, to);
                                        for (at, &slope) in slopes.iter().enumerate() {
                                            sum = simd
                                                .load_first(lanes, from.add(at * source_step))
                                                .mul_add(slope, sum);
                                        }
                                        simd.store_first(lanes, to, sum);
                                    }
                                });
                            },
                        );
                    }
                },
            );
        }
    }
}
