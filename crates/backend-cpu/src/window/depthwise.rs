//! Convolutions with one filter for each channel.

use fearless_simd::prelude::*;
use quadrel_graph::passes::Kernel;
use quadrel_graph::{Conv, NodeId, Role};

use super::walk::{Side, Stretch, Walk, blocks};
use crate::chain::Chain;
use crate::gemm::{Epilogue, Reach};
use crate::kernels::Shares;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions, Split, Step};
use crate::simd::{Isa, math, with_isa};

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
    let Epilogue { bias, relu, product, chain, unfused } =
        Epilogue::new(lowering, id, kernel, channels, Reach::Rows);
    let stays_hot = chain.is_some() && !kernel.stored.contains(&product);

    let mut scratch = Regions { bytes: chain.as_ref().map_or(0, |chain| chain.scratch_bytes) };
    let [hot_at, taps_at] = [walk.piece_pixels() * channels * size_of::<f32>(), walk.scratch_bytes()]
        .map(|bytes| scratch.take(bytes));
    let cycles = walk.cycles(lowering.level(), channels)
        + chain.as_ref().map_or(0, |chain| chain.cycles(shape.count()));
    let step = Depthwise {
        source,
        weights,
        result: (!stays_hot).then(|| lowering.home(product)),
        pieces: Split::new(walk.count(), lowering.parts(cycles), 1),
        walk,
        channels,
        bias,
        relu,
        chain,
        hot_at,
        taps_at,
        kernel: with_isa!(lowering.level(), S => Depthwise::convolve::<S>),
    };
    lowering.emit(step, cycles, scratch.bytes);
    unfused
}

struct Depthwise {
    source: Place,
    weights: Place,
    /// `None` if only the chain needs it, and it never leaves scratch.
    result: Option<Place>,
    walk: Walk,
    pieces: Split,
    channels: usize,
    bias: Option<Place>,
    relu: bool,
    chain: Option<Chain>,
    /// Offsets in scratch.
    hot_at: usize,
    taps_at: usize,
    kernel: unsafe fn(&Self, Frame<'_>, usize, *mut f32),
}

impl Step for Depthwise {
    fn tasks(&self) -> usize {
        self.pieces.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        for piece in self.pieces.range(task) {
            let pixels = self.walk.pixels(piece);
            let elements = pixels.start * self.channels..pixels.end * self.channels;
            let stored = self.result.map(|result| frame.at::<f32>(result).wrapping_add(elements.start));
            let results = stored.unwrap_or(frame.scratch(self.hot_at));
            // SAFETY: the caller's promise; the piece is this task's own, and scratch holds one.
            unsafe {
                (self.kernel)(self, frame, piece, results.wrapping_sub(elements.start));
                if let Some(chain) = &self.chain {
                    chain.run_linked(frame, elements, results);
                }
            }
        }
    }
}

impl Depthwise {
    /// # Safety
    /// As for [`Step::run`]. `results` is where the batch would start, and has room for this piece of it.
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the sums in registers"
    )]
    unsafe fn convolve<S: Isa>(&self, frame: Frame<'_>, piece: usize, results: *mut f32) {
        let Self { channels, relu, .. } = *self;
        let (source, weights) = (frame.at::<f32>(self.source), frame.at::<f32>(self.weights));
        let bias = self.bias.map(|bias| frame.at::<f32>(bias));
        // SAFETY: the walk names only pixels of the two sides and taps of the window.
        unsafe {
            S::enter(
                #[inline(always)]
                |simd| {
                    self.walk.visit(
                        piece,
                        frame.scratch(self.taps_at),
                        #[inline(always)]
                        |Stretch { image, first, count, steps, taps }| {
                            let [step, source_step] = [steps[0] * channels, steps[1] * channels];
                            blocks!(S, count, channels, |N, pixel, channel, lanes| {
                                let from =
                                    source.wrapping_add(image[1] * channels + pixel * source_step + channel);
                                let mut sums = [simd.splat(0.0); N];
                                for tap in taps {
                                    let weight =
                                        simd.load_first(lanes, weights.add(tap.index * channels + channel));
                                    for at in 0..N {
                                        let x = simd.load_first(
                                            lanes,
                                            from.add(tap.source * channels + at * source_step),
                                        );
                                        sums[at] = x.mul_add(weight, sums[at]);
                                    }
                                }
                                let to = results
                                    .wrapping_add((image[0] + first) * channels + pixel * step + channel);
                                for at in 0..N {
                                    if let Some(bias) = bias {
                                        sums[at] += simd.load_first(lanes, bias.add(channel));
                                    }
                                    let sum = if relu { math::relu(simd, sums[at]) } else { sums[at] };
                                    simd.store_first(lanes, to.add(at * step), sum);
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
                |simd| {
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
