//! The convolution: a block of tiles goes to points, through the products and back, all within the nearest caches.

use std::ops::Range;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{Conv, NodeId, pieces};

use super::transforms::{Tiles, column_of, to_outputs, to_points};
use super::{Tiling, with_side};
use crate::conv::Sizes;
use crate::conv::slabs::Slabs;
use crate::gemm::{Epilogue, Matrix, PANEL_BYTES, Planned, ROW_GRAIN, Reach, Routines, Strip, Touches};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, unrolled, with_isa};

/// The points of a block, before and after the products, if the weights stay in L2 beside them.
const BLOCK_BYTES: usize = 256 << 10;
/// Otherwise each block fetches all the weights, which takes this many tiles to repay.
const HEAVY_BLOCK: usize = 54;

/// Returns the nodes of the kernel's chain that it leaves undone.
pub fn lower<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    (conv, tiling): (&Conv, Tiling),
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

    let slab_pixels = slabs.windows.len() * (tiling as usize).pow(2);
    let (reach, hot_rows) =
        if columns.parts() == 1 { (Reach::Rows, Some(slab_pixels)) } else { (Reach::Panels, None) };
    let Planned { epilogue, mut scratch, cycles: more, unfused } =
        Epilogue::plan(lowering, id, kernel, reach, hot_rows);
    // One vector more keeps the rows of a register tile out of each other's cache sets.
    let tile_strides = [padded, width].map(|len| points * len + level.lanes());
    let [inputs_at, products_at] = tile_strides.map(|stride| scratch.take(block * stride * size_of::<f32>()));
    let step = Convolution {
        inputs: lowering.dense_inputs(id),
        image: [0, 1].map(|axis| conv.sweeps.0[axis].output),
        offsets: [scratch.take(slabs.scratch_bytes), inputs_at, products_at],
        point_strides: [padded, width],
        to_points: with_isa!(level, S => with_side!(tiling, M => to_points::<S, M, false>)),
        to_pixels: with_isa!(level, S => with_side!(tiling, M => Convolution::to_pixels::<S, M>)),
        routines: Routines::of(level),
        tiling,
        sizes,
        grid,
        slabs,
        rows,
        columns,
        block,
        heavy,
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
    /// The height and width of an output: in pixels, and in tiles.
    image: [usize; 2],
    grid: [usize; 2],
    slabs: Slabs,
    /// The tasks' slabs and panels.
    rows: Split,
    columns: Split,
    block: usize,
    /// Whether the weights are too large to stay in L2.
    heavy: bool,
    /// In scratch: of a padded slab, of a block's inputs as points, and of one panel of their products.
    offsets: [usize; 3],
    /// Those of the last two.
    tile_strides: [usize; 2],
    point_strides: [usize; 2],
    epilogue: Epilogue,
    to_points: unsafe fn(&Tiles<'_>),
    to_pixels: unsafe fn(&Self, *const f32, Range<usize>, &Target),
    routines: Routines,
}

/// One panel of a slab's outputs.
struct Target {
    first_pixel: usize,
    columns: usize,
    results: Matrix,
    touches: Touches<*const f32>,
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
            let pixels =
                self.first_pixel(tiles.start / self.grid[1])..self.first_pixel(tiles.end / self.grid[1]);
            // SAFETY: the caller's promise. These pixels of these panels are the task's own, and scratch holds a block.
            unsafe {
                let image = self.slabs.read(slab, frame.at(self.inputs[0]), slab_at);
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
                        let first = if self.heavy { first.fetching(channels * width) } else { first };
                        self.routines.multiply_many(first, points, [padded, channels * width, width]);
                        let target = Target {
                            first_pixel: pixels.start,
                            columns: panel.len(),
                            results: self.epilogue.target(frame, pixels.start, panel.start),
                            touches: self.epilogue.touches.at(frame, pixels.start, panel.start),
                        };
                        (self.to_pixels)(self, products, block.clone(), &target);
                    }
                }
                panels().for_each(|panel| self.epilogue.finish(frame, pixels.clone(), panel));
            }
        }
    }
}

impl Convolution {
    /// That of a line of tiles. Both are counted through the whole batch.
    #[inline(always)]
    fn first_pixel(&self, line: usize) -> usize {
        (line / self.grid[0] * self.image[0] + line % self.grid[0] * self.tiling as usize) * self.image[1]
    }

    /// # Safety
    /// The processor has `S`, `products` holds these tiles, and they lie in the target.
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the values in registers"
    )]
    unsafe fn to_pixels<S: Isa, const M: usize>(
        &self,
        products: *const f32,
        tiles: Range<usize>,
        target: &Target,
    ) {
        let ([height, width], point_stride) = (self.image, self.point_strides[1]);
        let &Target { first_pixel, columns, results, touches } = target;
        // SAFETY: the caller's promise. Pixels past an edge of the image have no lanes.
        unsafe {
            S::enter(
                #[inline(always)]
                |simd| {
                    let (mut line, mut x) = (tiles.start / self.grid[1], tiles.start % self.grid[1] * M);
                    let (mut start, mut y) = (self.first_pixel(line) - first_pixel, line % self.grid[0] * M);
                    for tile in 0..tiles.len() {
                        for vector in pieces(0..columns, S::LANES) {
                            let from = products.add(tile * self.tile_strides[1] + vector.start);
                            let mut square = [[simd.splat(0.0); 6]; 6];
                            unrolled!(column < M + 2 => {
                                for row in 0..M + 2 {
                                    square[column][row] = simd.load(from.add((column * (M + 2) + row) * point_stride));
                                }
                                square[column] = to_outputs::<S, M>(square[column]);
                            });
                            let lanes = |column: usize| if x + column < width { vector.len() } else { 0 };
                            unrolled!(row < M.min(height - y) => {
                                let (values, first) = (to_outputs::<S, M>(column_of::<S>(&square, row)), start + row * width + x);
                                let mut pixels = [[values[0]; M]];
                                pixels[0].copy_from_slice(&values[..M]);
                                touches.apply(simd, &mut pixels, |_, column| [first + column, vector.start, lanes(column)]);
                                for column in 0..M {
                                    simd.store_first(lanes(column), results.row(first + column).wrapping_add(vector.start), pixels[0][column]);
                                }
                            });
                        }
                        x += M;
                        if x >= width {
                            line += 1;
                            (x, y, start) =
                                (0, line % self.grid[0] * M, self.first_pixel(line) - first_pixel);
                        }
                    }
                },
            );
        }
    }
}
