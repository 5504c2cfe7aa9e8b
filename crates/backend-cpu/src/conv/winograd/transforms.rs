//! The transforms along one axis, for tiles of side `M`, which is 2 or 4. A line has `M + 2` points.
//!
//! Those are 0, 1, -1 and infinity, or 0, ±[`A`], ±[`B`] and infinity. Barabasz and others ("Error Analysis and Improving
//! the Accuracy of Winograd Convolution") find that points near 1 and each other's reciprocals round least.

use std::ops::Range;

use fearless_simd::prelude::*;
use quadrel_graph::pieces;

use crate::simd::{Isa, unrolled};

const A: f32 = 0.625;
const B: f32 = 1.5;

pub type Line<S> = [<S as Simd>::f32s; 6];

/// Inputs to points.
#[inline(always)]
fn of_inputs<S: Isa, const M: usize>(d: Line<S>) -> Line<S> {
    if M == 2 {
        return [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[4], d[5]];
    }
    let (even_a, odd_a) = (d[2].mul_add(-B * B, d[4]), d[1].mul_add(-B * B, d[3]));
    let (even_b, odd_b) = (d[2].mul_add(-A * A, d[4]), d[1].mul_add(-A * A, d[3]));
    let (product, sum) = (A * A * B * B, A * A + B * B);
    [
        d[0].mul_add(product, d[2].mul_add(-sum, d[4])),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        d[1].mul_add(product, d[3].mul_add(-sum, d[5])),
    ]
}

/// Points to outputs.
#[inline(always)]
pub fn to_outputs<S: Isa, const M: usize>(m: Line<S>) -> Line<S> {
    let (even_a, odd_a) = (m[1] + m[2], m[1] - m[2]);
    if M == 2 {
        return [m[0] + even_a, odd_a + m[3], m[2], m[3], m[4], m[5]];
    }
    let (even_b, odd_b) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        odd_a.mul_add(A, odd_b * B),
        even_a.mul_add(A * A, even_b * (B * B)),
        odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, m[5])),
        m[4],
        m[5],
    ]
}

/// The transpose of that, for the outputs' gradient.
#[inline(always)]
fn of_outputs<S: Isa, const M: usize>(y: Line<S>) -> Line<S> {
    if M == 2 {
        return [y[0], y[0] + y[1], y[0] - y[1], y[1], y[4], y[5]];
    }
    let (even_a, odd_a) = (y[2].mul_add(A * A, y[0]), y[3].mul_add(A * A, y[1]));
    let (even_b, odd_b) = (y[2].mul_add(B * B, y[0]), y[3].mul_add(B * B, y[1]));
    [
        y[0],
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        y[3],
    ]
}

/// What each of a kernel's three taps adds to each point.
pub const fn of_taps<const M: usize>() -> [[f32; 3]; 6] {
    const fn at(point: f32, other: f32) -> [f32; 3] {
        let scale = 2.0 * point * point * (point * point - other * other);
        [1.0 / scale, point / scale, point * point / scale]
    }
    let infinity = [0.0, 0.0, 1.0];
    match M {
        2 => [[1.0, 0.0, 0.0], at(1.0, 0.0), at(-1.0, 0.0), infinity, [0.0; 3], [0.0; 3]],
        _ => [[1.0 / (A * A * B * B), 0.0, 0.0], at(A, B), at(-A, B), at(B, A), at(-B, A), infinity],
    }
}

/// Some tiles of an image, and where their transforms go: `[tiles, points, channels]`.
pub struct Tiles<'a> {
    pub image: *const f32,
    pub starts: &'a [usize],
    /// The distances between the image's rows and between its pixels.
    pub strides: [usize; 2],
    pub channels: Range<usize>,
    pub to: *mut f32,
    /// The distances there between tiles and between points, which leave room for whole vectors.
    pub to_strides: [usize; 2],
}

/// Transforms tiles of inputs or, if `OUTPUTS`, of the outputs' gradient.
///
/// # Safety
/// The processor has `S`, and the tiles are in bounds on both sides.
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the values in registers")]
pub unsafe fn to_points<S: Isa, const M: usize, const OUTPUTS: bool>(tiles: &Tiles<'_>) {
    let &Tiles {
        image,
        starts,
        strides: [row_stride, pixel_stride],
        to,
        to_strides: [tile_stride, point_stride],
        ..
    } = tiles;
    let side = if OUTPUTS { M } else { M + 2 };
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for (tile, start) in starts.iter().enumerate() {
                    for vector in pieces(tiles.channels.clone(), S::LANES) {
                        let (from, to) = (
                            image.add(start + vector.start),
                            to.add(tile * tile_stride + vector.start - tiles.channels.start),
                        );
                        let mut square = [[simd.splat(0.0); 6]; 6];
                        unrolled!(row < side => {
                            for column in 0..side {
                                square[row][column] = simd.load_first(vector.len(), from.add(row * row_stride + column * pixel_stride));
                            }
                            square[row] = if OUTPUTS { of_outputs::<S, M>(square[row]) } else { of_inputs::<S, M>(square[row]) };
                        });
                        unrolled!(column < M + 2 => {
                            let line = column_of::<S>(&square, column);
                            let line = if OUTPUTS { of_outputs::<S, M>(line) } else { of_inputs::<S, M>(line) };
                            for row in 0..M + 2 {
                                simd.store(to.add((column * (M + 2) + row) * point_stride), line[row]);
                            }
                        });
                    }
                }
            },
        );
    }
}

#[inline(always)]
pub fn column_of<S: Isa>(square: &[Line<S>; 6], column: usize) -> Line<S> {
    let [a, b, c, d, e, f] = square;
    [a[column], b[column], c[column], d[column], e[column], f[column]]
}
