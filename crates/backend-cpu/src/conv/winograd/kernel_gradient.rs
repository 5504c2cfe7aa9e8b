//! The gradient of the kernel: each point's is a sum over the tiles, and only the total leaves Winograd's domain.

use quadrel_graph::{Conv, NodeId, Sweep, Sweeps, pieces};

use super::kernel::{Transformer, transform};
use super::transforms::{Tiles, to_points};
use super::{Tiling, with_side};
use crate::conv::Sizes;
use crate::conv::slabs::Slabs;
use crate::gemm::{Fetcher, Routines, Strip};
use crate::kernels::Shares;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions, Split, Step};
use crate::simd::{MAX_LANES, MAX_WIDTH, with_isa};

/// The tiles that are summed at once. More would push the sums out of L2, and fewer not repay loading them.
const BLOCK: usize = 32;

pub fn lower_kernel_gradient(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    (conv, tiling): (&Conv, Tiling),
    sizes: Sizes,
) {
    let (level, Sizes { batch, channels, filters }, side) = (lowering.level(), sizes, tiling as usize);
    let tiles = tiling.tiles(&conv.sweeps);
    let unshared =
        |(tile, sweep): (&Sweep, &Sweep)| Sweep { input: sweep.output, size: side, before: 0, ..*tile };
    let outputs = Sweeps(tiles.0.iter().zip(&conv.sweeps.0).map(unshared).collect());
    let slabs = [(&tiles, channels), (&outputs, filters)]
        .map(|(sweeps, width)| Slabs::new(sweeps, batch, width, BLOCK));

    let count = batch * tiles.lengths(|sweep| sweep.output).count();
    let shares = Shares::new(lowering, id, slabs[0].count(), 8 * count);
    let parts = [channels, filters].map(|len| Split::new(len, len.div_ceil(MAX_WIDTH), MAX_LANES));
    let widths = parts.map(|part| part.each);
    let block = Split::new(slabs[0].windows.len(), (slabs[0].windows.len() / BLOCK).max(1), 1).each;

    let mut scratch = Regions::default();
    let tile_strides = widths.map(|width| tiling.points() * width + level.lanes());
    let step = KernelGradient {
        inputs: lowering.dense_inputs(id),
        slabs_at: slabs.each_ref().map(|slabs| scratch.take(slabs.scratch_bytes)),
        points_at: tile_strides.map(|stride| scratch.take(block * stride * size_of::<f32>())),
        sums_at: scratch.take(tiling.points() * (widths[0] * widths[1] + MAX_LANES) * size_of::<f32>()),
        to_points: with_isa!(level, S => with_side!(tiling, M => [to_points::<S, M, false>, to_points::<S, M, true>])),
        to_taps: with_isa!(level, S => with_side!(tiling, M => transform::<S, M, true>)),
        routines: Routines::of(level),
        points: tiling.points(),
        fetches: lowering.is_cold(lowering.graph[id].inputs[0]),
        slabs,
        shares,
        parts,
        block,
        tile_strides,
    };
    lowering.emit(step, tiling.cycles(&conv.sweeps, sizes, level), scratch.bytes);
    shares.add_up(lowering, id);
}

/// Pairs are for the images and for the gradient of the output.
struct KernelGradient {
    inputs: [Place; 2],
    slabs: [Slabs; 2],
    /// Whether each slab fetches the next.
    fetches: bool,
    shares: Shares,
    /// The tasks' channels and filters, within a share of the slabs.
    parts: [Split; 2],
    block: usize,
    points: usize,
    tile_strides: [usize; 2],
    /// Offsets in scratch.
    slabs_at: [usize; 2],
    points_at: [usize; 2],
    sums_at: usize,
    to_points: [unsafe fn(&Tiles<'_>); 2],
    to_taps: Transformer,
    routines: Routines,
}

impl Step for KernelGradient {
    fn tasks(&self) -> usize {
        self.shares.count() * self.parts[0].parts() * self.parts[1].parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let ([down, across], widths) = (self.parts.map(Split::parts), self.parts.map(|part| part.each));
        let ranges @ [channels, filters] =
            &[self.parts[0].range(task / across % down), self.parts[1].range(task % across)];
        let (slabs, result) = self.shares.get(frame, task / across / down);
        let (points, sums) =
            (self.points_at.map(|at| frame.scratch::<f32>(at)), frame.scratch::<f32>(self.sums_at));
        let (point_stride, mut resume) = (widths[0] * widths[1] + MAX_LANES, false);
        // SAFETY: the caller's promise. This part of the share is the task's own, and scratch holds a block and the sums.
        unsafe {
            for slab in slabs {
                let images = [0, 1].map(|side| {
                    self.slabs[side].read(
                        slab,
                        frame.at(self.inputs[side]),
                        frame.scratch(self.slabs_at[side]),
                    )
                });
                let (tiles, ahead) = (
                    self.slabs[0].pixels(slab).len(),
                    [0, 1].map(|side| self.slabs[side].area(slab + 1, frame.at(self.inputs[side]))),
                );
                let work = tiles * self.points * channels.len() * filters.len().div_ceil(self.routines.width);
                let mut fetcher = Fetcher::new(&ahead, work).filter(|_| self.fetches);
                for block in pieces(0..tiles, self.block) {
                    for side in 0..2 {
                        (self.to_points[side])(&Tiles {
                            image: images[side],
                            starts: &self.slabs[side].windows[block.clone()],
                            strides: self.slabs[side].strides(),
                            channels: ranges[side].clone(),
                            to: points[side],
                            to_strides: [self.tile_strides[side], widths[side]],
                        });
                    }
                    for panel in pieces(0..filters.len(), self.routines.width) {
                        let first = Strip {
                            depth: block.len(),
                            a: points[0],
                            a_strides: [1, self.tile_strides[0]],
                            b: points[1].add(panel.start),
                            b_stride: self.tile_strides[1],
                            resume,
                            ..Strip::of(
                                [channels.len(), self.routines.padded(panel.len())],
                                sums.add(panel.start),
                                widths[1],
                            )
                        };
                        self.routines.multiply_many(
                            first,
                            self.points,
                            [widths[0], widths[1], point_stride],
                            fetcher.as_mut(),
                        );
                    }
                    resume = true;
                }
            }
            let [all_channels, all_filters] = self.parts.map(|part| part.count);
            for (row, channel) in channels.clone().enumerate() {
                let to = (result.add(channel * all_filters + filters.start), all_channels * all_filters);
                (self.to_taps)((sums.add(row * widths[1]), point_stride), to, 0..filters.len());
            }
        }
    }
}
