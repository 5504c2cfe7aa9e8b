//! The way of a convolution's products out of Winograd's domain.

use std::ops::Range;

use quadrel_graph::pieces;

use super::transforms::{column_of, to_outputs};
use crate::gemm::{Matrix, Touches};
use crate::simd::{Isa, opaque, unrolled};

/// How tiles lie on the result.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The height and width of an image: in pixels, and in tiles.
    pub image: [usize; 2],
    pub grid: [usize; 2],
    /// That of a tile, after pooling.
    pub side: usize,
}

impl Layout {
    /// Those of whole lines of tiles. Both are counted through the whole batch.
    #[inline(always)]
    pub fn pixels(self, tiles: &Range<usize>) -> Range<usize> {
        self.first_pixel(tiles.start / self.grid[1])..self.first_pixel(tiles.end / self.grid[1])
    }

    #[inline(always)]
    fn first_pixel(self, line: usize) -> usize {
        (line / self.grid[0] * self.image[0] + line % self.grid[0] * self.side) * self.image[1]
    }
}

/// One panel of some tiles, and where it goes.
pub struct Products {
    pub start: *const f32,
    /// The distances between tiles and between points.
    pub strides: [usize; 2],
    pub tiles: Range<usize>,
    pub columns: usize,
    pub layout: Layout,
    /// The pixel at which the results and the touches start.
    pub first_pixel: usize,
    pub results: Matrix,
    pub touches: Touches<*const f32>,
}

/// For tiles of side `M`, which are pooled to `SIDE` if that is half.
///
/// # Safety
/// The processor has `S`, and the tiles are in bounds on both sides.
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
pub unsafe fn to_pixels<S: Isa, const M: usize, const SIDE: usize>(products: &Products) {
    let &Products {
        start,
        strides: [tile_stride, point_stride],
        columns,
        layout,
        first_pixel,
        results,
        touches,
        ..
    } = products;
    let (tiles, [height, width]) = (products.tiles.clone(), layout.image);
    // SAFETY: the caller's promise. Pixels past an edge of the image have no lanes.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let (line, mut x) = (tiles.start / layout.grid[1], tiles.start % layout.grid[1] * SIDE);
                let (mut y, mut line_start) =
                    (line % layout.grid[0] * SIDE, layout.first_pixel(line) - first_pixel);
                for tile in 0..tiles.len() {
                    for vector in pieces(0..columns, S::LANES) {
                        let mut from = start.add(tile * tile_stride + vector.start);
                        let mut square = [[simd.splat(0.0); 6]; 6];
                        unrolled!(column < M + 2 => {
                            for row in 0..M + 2 {
                                square[column][row] = simd.load(from);
                                from = from.wrapping_add(point_stride).map_addr(opaque);
                            }
                            square[column] = to_outputs::<S, M>(square[column]);
                        });
                        let mut pixels = [[simd.splat(0.0); SIDE]; SIDE];
                        unrolled!(row < M => {
                            let (values, pool) = (to_outputs::<S, M>(column_of::<S>(&square, row)), M / SIDE);
                            for column in 0..M {
                                let pixel = &mut pixels[row / pool][column / pool];
                                let is_first = [row % pool, column % pool] == [0, 0];
                                *pixel = if is_first { values[column] } else { simd.maximum(values[column], *pixel) };
                            }
                        });
                        macro_rules! store {
                            (|$row:pat_param, $column:pat_param| $lanes:expr) => {{
                                let place = |row: usize, column: usize| {
                                    let ($row, $column) = (row, column);
                                    [line_start + row * width + x + column, vector.start, $lanes]
                                };
                                touches.apply(simd, &mut pixels, place);
                                unrolled!(row < SIDE => {
                                    for column in 0..SIDE {
                                        let [pixel, first, lanes] = place(row, column);
                                        simd.store_first(lanes, results.row(pixel).wrapping_add(first), pixels[row][column]);
                                    }
                                });
                            }};
                        }
                        match y + SIDE <= height && x + SIDE <= width {
                            true => store!(|_, _| vector.len()),
                            false => store!(|row, column| if y + row < height && x + column < width {
                                vector.len()
                            } else {
                                0
                            }),
                        }
                    }
                    x += SIDE;
                    if x >= width {
                        line_start += SIDE.min(height - y) * width;
                        (x, y) = (0, if y + SIDE < height { y + SIDE } else { 0 });
                    }
                }
            },
        );
    }
}
