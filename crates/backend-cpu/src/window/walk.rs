//! Walks the pixels of one side of a window, with the taps that tie each to the other side. Padding is never visited.

use std::ops::Range;
use std::slice;

use quadrel_graph::{Sweep, Sweeps, pieces};

use crate::SimdLevel;

/// The elements of a piece, which are still in L1 for an epilogue.
const PIECE_ELEMENTS: usize = 4096;

/// Which side's pixels are walked.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Output,
    Input,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Tap {
    /// Its place in the window.
    pub index: usize,
    /// The pixel on the other side.
    pub source: usize,
}

/// Evenly spaced pixels that have the same taps. Pixels are counted within their image.
pub struct Stretch<'a> {
    /// Where the image starts: on this side, and on the other.
    pub image: [usize; 2],
    pub first: usize,
    pub count: usize,
    /// From one pixel to the next: on this side, and on the other.
    pub steps: [usize; 2],
    /// Those of the first pixel, in the window's order.
    pub taps: &'a [Tap],
}

/// The pixels of a piece, counted within their line.
pub struct Line<'a> {
    pub pixels: Range<usize>,
    /// The first tap of each row of the window, and where its line starts on the other side, counted through the batch.
    pub rows: &'a [Tap],
}

pub struct Walk {
    /// The lengths of the axes: on this side, and on the other.
    lengths: [[usize; 3]; 2],
    sizes: [usize; 3],
    steps: [usize; 2],
    /// The taps at each depth, and at each height.
    outer: [Vec<Vec<Tap>>; 2],
    /// The pieces of a line.
    pieces: Vec<Piece>,
    batch: usize,
}

struct Piece {
    pixels: Range<usize>,
    /// The first pixel of each stretch, its count, and its taps along the line.
    stretches: Vec<(usize, usize, Vec<Tap>)>,
}

impl Walk {
    pub fn new(sweeps: &Sweeps, side: Side, batch: usize, channels: usize) -> Self {
        let volume @ [.., line] = sweeps.volume();
        let (outputs, inputs) = (volume.map(|sweep| sweep.output), volume.map(|sweep| sweep.input));
        let (lengths, steps) = match side {
            Side::Output => ([outputs, inputs], [1, line.stride]),
            Side::Input => ([inputs, outputs], [line.stride, 1]),
        };
        let piece = |pixels: Range<usize>| {
            let mut stretches: Vec<(usize, usize, Vec<Tap>)> = Vec::new();
            let starts = pixels.start..pixels.end.min(pixels.start + steps[0]);
            for at in starts.flat_map(|start| (start..pixels.end).step_by(steps[0])) {
                let own = taps(line, side, at);
                match stretches.last_mut() {
                    Some((first, count, shared))
                        if at == *first + *count * steps[0]
                            && shared.iter().map(|tap| tap.index).eq(own.iter().map(|tap| tap.index)) =>
                    {
                        *count += 1;
                    }
                    _ => stretches.push((at, 1, own)),
                }
            }
            Piece { pixels, stretches }
        };
        let width = lengths[0][2];
        let each = width
            .div_ceil((width * channels / PIECE_ELEMENTS).clamp(1, width.div_ceil(16)))
            .next_multiple_of(8);
        Self {
            outer: [0, 1].map(|axis| (0..lengths[0][axis]).map(|at| taps(volume[axis], side, at)).collect()),
            pieces: pieces(0..width, each).map(piece).collect(),
            sizes: volume.map(|sweep| sweep.size),
            lengths,
            steps,
            batch,
        }
    }

    /// The number of pieces in the whole batch.
    pub fn count(&self) -> usize {
        self.batch * self.lengths[0][0] * self.lengths[0][1] * self.pieces.len()
    }

    /// The most pixels in one piece.
    pub fn piece_pixels(&self) -> usize {
        self.pieces[0].pixels.len()
    }

    pub fn taps(&self) -> usize {
        self.sizes.iter().product()
    }

    pub fn cycles(&self, level: SimdLevel, channels: usize) -> usize {
        let [here, there] = self.lengths.map(|lengths| lengths.iter().product::<usize>());
        let visits =
            here.min(there).saturating_mul(self.taps().min(there)).saturating_add(3 * (here + there));
        visits.saturating_mul(self.batch * channels.div_ceil(level.lanes()))
    }

    /// What [`visit`](Self::visit) needs.
    pub fn scratch_bytes(&self) -> usize {
        self.taps().min(self.lengths[1].iter().product()) * size_of::<Tap>()
    }

    /// A piece's pixels, counted through the whole batch.
    #[inline(always)]
    pub fn pixels(&self, piece: usize) -> Range<usize> {
        let (start, within) =
            (piece / self.pieces.len() * self.lengths[0][2], &self.pieces[piece % self.pieces.len()].pixels);
        start + within.start..start + within.end
    }

    /// # Safety
    /// `scratch` has [`scratch_bytes`](Self::scratch_bytes), for as long as the result is used.
    #[inline(always)]
    pub unsafe fn line<'a>(&self, piece: usize, scratch: *mut Tap) -> Line<'a> {
        let (line, pixels) =
            (piece / self.pieces.len(), self.pieces[piece % self.pieces.len()].pixels.clone());
        let lines = self.lengths[0][0] * self.lengths[0][1];
        let source = line / lines * self.lengths[1].iter().product::<usize>();
        // SAFETY: the caller's promise.
        Line { pixels, rows: unsafe { self.join(line % lines, &[Tap { index: 0, source }], scratch) } }
    }

    /// The taps of a pixel in this line of its image, from those that it has along the line.
    ///
    /// # Safety
    /// As for [`line`](Self::line).
    #[inline(always)]
    unsafe fn join<'a>(&self, line: usize, columns: &[Tap], scratch: *mut Tap) -> &'a [Tap] {
        let ([[_, height, _], [_, source_height, source_width]], mut len) = (self.lengths, 0);
        for plane in &self.outer[0][line / height] {
            for row in &self.outer[1][line % height] {
                let index = (plane.index * self.sizes[1] + row.index) * self.sizes[2];
                let source = (plane.source * source_height + row.source) * source_width;
                for column in columns {
                    let tap = Tap { index: index + column.index, source: source + column.source };
                    // SAFETY: a pixel has at most the window's taps, each on a pixel of its own.
                    unsafe { scratch.add(len).write(tap) };
                    len += 1;
                }
            }
        }
        // SAFETY: they were just written.
        unsafe { slice::from_raw_parts(scratch, len) }
    }

    /// Shows `visit` each stretch of a piece.
    ///
    /// # Safety
    /// `scratch` has [`scratch_bytes`](Self::scratch_bytes).
    #[inline(always)]
    pub unsafe fn visit(&self, piece: usize, scratch: *mut Tap, mut visit: impl FnMut(Stretch<'_>)) {
        let [depth, height, width] = self.lengths[0];
        let (line, piece) = (piece / self.pieces.len(), &self.pieces[piece % self.pieces.len()]);
        let (image, line) = (line / (depth * height), line % (depth * height));
        let image = self.lengths.map(|lengths| image * lengths.iter().product::<usize>());
        for (first, count, columns) in &piece.stretches {
            // SAFETY: the caller's promise.
            let taps = unsafe { self.join(line, columns, scratch) };
            visit(Stretch { image, first: line * width + first, count: *count, steps: self.steps, taps });
        }
    }
}

/// The taps of one position along one axis.
fn taps(sweep: Sweep, side: Side, at: usize) -> Vec<Tap> {
    let padded = at + sweep.before;
    match side {
        Side::Output => {
            sweep.taps(at).filter_map(|index| Some(Tap { index, source: sweep.source(at, index)? })).collect()
        }
        Side::Input => {
            let nearest = padded.saturating_sub((sweep.size - 1) * sweep.dilation).div_ceil(sweep.stride);
            let covering = (nearest..sweep.output.min(padded / sweep.stride + 1)).rev();
            let tap = |source: usize| {
                let within = padded - source * sweep.stride;
                within
                    .is_multiple_of(sweep.dilation)
                    .then_some(Tap { index: within / sweep.dilation, source })
            };
            covering.filter_map(tap).collect()
        }
    }
}

/// Runs `$body` over a stretch in blocks of `$n` pixels, from `$pixel` on, by one vector of `$lanes` from `$channel` on.
macro_rules! blocks {
    ($isa:ty, $count:expr, $channels:expr, |$n:ident, $pixel:ident, $channel:ident, $lanes:ident| $body:expr) => {{
        let mut $pixel = 0;
        macro_rules! of {
            ($size:literal) => {
                for _ in 0..($count - $pixel) / $size {
                    const $n: usize = $size;
                    for vector in quadrel_graph::pieces(0..$channels, <$isa>::LANES) {
                        let ($channel, $lanes) = (vector.start, vector.len());
                        $body;
                    }
                    $pixel += $size;
                }
            };
        }
        of!(6);
        of!(2);
        of!(1);
    }};
}
pub(super) use blocks;
