//! The convolution: a block of tiles goes to points, through the products and back, all within the nearest caches.

use quadrel_graph::passes::Kernel;
use quadrel_graph::{NodeId, pieces};

use super::pixels::{Layout, Products, to_pixels};
use super::transforms::{Tiles, to_points};
use super::{Tiling, with_side};
use crate::conv::Sizes;
use crate::conv::slabs::Slabs;
use crate::gemm::{Area, Epilogue, Fetcher, PANEL_BYTES, Planned, ROW_GRAIN, Reach, Routines, Strip};
use crate::lower::Lowering;
use crate::native::Packed;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::with_isa;

/// The points of a block, before and after the products, if the weights stay in L2 beside them.
const BLOCK_BYTES: usize = 256 << 10;
/// Otherwise each block fetches all the weights, which takes this many tiles to repay.
const HEAVY_BLOCK: usize = 54;

/// Returns the nodes of the kernel's chain that it leaves undone.
pub fn lower<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    (Packed { conv, pool, .. }, tiling): (&Packed, Tiling),
    sizes: Sizes,
    kernel: &'a Kernel,
) -> &'a [NodeId] {
    let (level, Sizes { batch, channels, .. }) = (lowering.level(), sizes);
    let (weights, sweeps, points) =
        (&lowering.input(id, 1).spec, tiling.tiles(&conv.sweeps), tiling.points());
    let [panels, _, width] = weights.shape.around(1..2);
    let (grid, cycles) =
        ([0, 1].map(|axis| sweeps.0[axis].output), tiling.cycles(&conv.sweeps, sizes, level));
    let (tiles, parts) = (batch * grid[0] * grid[1], lowering.parts(cycles));

    let padded = channels.next_multiple_of(level.lanes());
    let fitting = BLOCK_BYTES / size_of::<f32>() / points / (padded + width);
    let heavy = weights.bytes() > 3 * PANEL_BYTES;
    let block = if heavy { HEAVY_BLOCK } else { fitting.clamp(ROW_GRAIN / 2, 2 * ROW_GRAIN) / 12 * 12 };
    // Tasks that differ in their tiles each fetch all the weights, and the others each transform all the tiles.
    let by_filters = if heavy && tiles < block * parts {
        parts.min(panels).min(lowering.threads() * tiles.div_ceil(block))
    } else {
        1
    };
    let by_tiles = if heavy { lowering.threads() } else { parts }.div_ceil(by_filters);
    let slabs = Slabs::new(&sweeps, batch, channels, block.min(tiles / by_tiles.min(parts)));
    let (rows, columns) =
        (Split::new(slabs.count(), parts.div_ceil(by_filters), 1), Split::new(panels, by_filters, 1));
    let block = Split::new(slabs.windows.len(), (slabs.windows.len() / block).max(1), 1).each;

    let side = tiling as usize / pool;
    let slab_pixels = slabs.windows.len() * side.pow(2);
    let (reach, hot_rows) =
        if columns.parts() == 1 { (Reach::Rows, Some(slab_pixels)) } else { (Reach::Panels, None) };
    let Planned { epilogue, mut scratch, cycles: more, unfused } =
        Epilogue::plan(lowering, id, kernel, reach, hot_rows);
    // One vector more keeps the rows of a register tile out of each other's cache sets.
    let tile_strides = [padded, width].map(|len| points * len + level.lanes());
    let [inputs_at, products_at] = tile_strides.map(|stride| scratch.take(block * stride * size_of::<f32>()));
    let step = Convolution {
        inputs: lowering.dense_inputs(id),
        layout: Layout { image: [0, 1].map(|axis| conv.sweeps.0[axis].output / pool), grid, side },
        offsets: [scratch.take(slabs.scratch_bytes), inputs_at, products_at],
        point_strides: [padded, width],
        to_points: with_isa!(level, S => with_side!(tiling, M => to_points::<S, M, false>)),
        to_pixels: with_isa!(level, S => with_side!(tiling, M => if *pool == 1 { to_pixels::<S, M, M> } else { to_pixels::<S, M, { M / 2 }> })),
        routines: Routines::of(level),
        tiling,
        sizes,
        slabs,
        rows,
        columns,
        block,
        heavy,
        fetches: lowering.is_cold(id),
        tile_strides,
        epilogue,
    };
    lowering.emit(step, cycles + more, scratch.bytes);
    unfused
}

struct Convolution {
    /// The images, and the weights as `[panels, points * channels, width]`.
    inputs: [Place; 2],
    tiling: Tiling,
    sizes: Sizes,
    layout: Layout,
    slabs: Slabs,
    /// The tasks' slabs and panels.
    rows: Split,
    columns: Split,
    block: usize,
    /// Whether the weights are too large to stay in L2.
    heavy: bool,
    /// Whether the images are fetched ahead, if the weights are not.
    fetches: bool,
    /// In scratch: of a padded slab, of a block's inputs as points, and of one panel of their products.
    offsets: [usize; 3],
    /// Those of the last two.
    tile_strides: [usize; 2],
    point_strides: [usize; 2],
    epilogue: Epilogue,
    to_points: unsafe fn(&Tiles<'_>),
    to_pixels: unsafe fn(&Products),
    routines: Routines,
}

impl Step for Convolution {
    fn tasks(&self) -> usize {
        self.rows.parts() * self.columns.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (Sizes { channels, filters, .. }, [padded, width]) = (self.sizes, self.point_strides);
        let (points, [slab_at, inputs, products]) =
            (self.tiling.points(), self.offsets.map(|at| frame.scratch::<f32>(at)));
        let panels = self.columns.range(task / self.rows.parts());
        let panels = || pieces(panels.start * width..filters.min(panels.end * width), width);
        for slab in self.rows.range(task % self.rows.parts()) {
            let tiles = self.slabs.pixels(slab);
            let pixels = self.layout.pixels(&tiles);
            // SAFETY: the caller's promise. These pixels of these panels are the task's own, and scratch holds a block.
            unsafe {
                let image = self.slabs.read(slab, frame.at(self.inputs[0]), slab_at);
                let mut ahead = [[Area::NONE; 4]; 2];
                if self.fetches && !self.heavy {
                    let of_results = |place| self.epilogue.area(frame, place, &pixels, &(0..filters));
                    let next = self.slabs.area(slab + 1, frame.at(self.inputs[0]));
                    ahead[0] = [
                        of_results(self.epilogue.touches.residual),
                        of_results(self.epilogue.home),
                        next,
                        Area::NONE,
                    ];
                    ahead[1] = self.epilogue.wanted(frame, &pixels, &(0..filters));
                }
                let mut fetcher =
                    Fetcher::new(ahead.as_flattened(), tiles.len() * panels().count() * points * channels);
                for block in pieces(tiles.clone(), self.block) {
                    (self.to_points)(&Tiles {
                        image,
                        starts: &self.slabs.windows[block.start - tiles.start..][..block.len()],
                        strides: self.slabs.strides(),
                        channels: 0..channels,
                        to: inputs,
                        to_strides: [self.tile_strides[0], padded],
                    });
                    for panel in panels() {
                        let first = Strip {
                            depth: channels,
                            a: inputs,
                            a_strides: [self.tile_strides[0], 1],
                            b: frame.at::<f32>(self.inputs[1]).add(panel.start * points * channels),
                            b_stride: width,
                            resume: false,
                            ..Strip::of(
                                [block.len(), self.routines.padded(panel.len())],
                                products,
                                self.tile_strides[1],
                            )
                        };

                        let weights =
                            [Area::dense(first.b.wrapping_add(channels * width), points * channels * width)];
                        let mut of_weights =
                            Fetcher::new(&weights[..usize::from(self.heavy)], points * first.work());
                        let steps = [padded, channels * width, width];
                        match &mut of_weights {
                            None => self.routines.multiply_many(first, points, steps, fetcher.as_mut()),
                            some => self.routines.multiply_many(first, points, steps, some.as_mut()),
                        }
                        (self.to_pixels)(&Products {
                            start: products,
                            strides: [self.tile_strides[1], width],
                            tiles: block.clone(),
                            columns: panel.len(),
                            layout: self.layout,
                            first_pixel: pixels.start,
                            results: self.epilogue.target(frame, pixels.start, panel.start),
                            touches: self.epilogue.touches.at(frame, pixels.start, panel.start),
                        });
                    }
                }
                panels().for_each(|panel| self.epilogue.finish(frame, pixels.clone(), panel));
            }
        }
    }
}
