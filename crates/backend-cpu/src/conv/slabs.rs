//! Cuts a batch of images into pieces that stay in the cache, each with its padding in place.

use std::ops::Range;

use quadrel_graph::{Stride, Strided, Sweep, Sweeps};

use crate::gemm::Area;
use crate::plan::Split;

/// A slab is some whole images, or some lines of one: a range of outputs along the first spatial axis.
pub struct Slabs {
    sweeps: Box<[Sweep]>,
    images: Split,
    lines: Split,
    line_pixels: usize,
    /// The distances between images and along each spatial axis: in the batch, and in a slab.
    strides: Vec<usize>,
    slab_strides: Vec<usize>,
    /// Where the window of each of a slab's outputs starts.
    pub windows: Vec<usize>,
    /// Zero if there is no padding, so that slabs are read where they lie.
    pub scratch_bytes: usize,
}

impl Slabs {
    /// Slabs of about this many output `pixels`.
    pub fn new(sweeps: &Sweeps, batch: usize, channels: usize, pixels: usize) -> Self {
        let (first, rest) = (sweeps.0[0], &sweeps.0[1..]);
        let line_pixels: usize = rest.iter().map(|sweep| sweep.output).product();
        let padded = sweeps.0.iter().any(|sweep| sweep.before > 0 || sweep.reach() > sweep.input);
        // Neighbouring slabs both copy the lines between them, which must not be most of what they copy.
        let shared = if padded { (first.size - 1) * first.dilation / first.stride } else { 0 };
        let wanted = pixels.div_ceil(line_pixels).max(shared).max(1);
        let lines = Split::new(first.output, (first.output / wanted).max(1), 1);
        let images = Split { count: batch, each: (wanted / first.output).clamp(1, batch.max(1)) };

        let strides_of = |lengths: &[usize]| {
            let within =
                |axis: usize| lengths[axis..].iter().fold(channels, |size, &len| size.saturating_mul(len));
            (0..=lengths.len()).map(within).collect::<Vec<_>>()
        };
        let strides = strides_of(&sweeps.lengths(|sweep| sweep.input));
        let mut reaches = sweeps.lengths(|sweep| sweep.reach());
        reaches[0] = Sweep { output: lines.each, ..first }.reach();
        let slab_strides = if padded { strides_of(&reaches) } else { strides.clone() };
        let copied = if padded { slab_strides[0].saturating_mul(images.each) } else { 0 };

        let mut places = vec![(images.each, 1), (lines.each, first.stride)];
        places.extend(rest.iter().map(|sweep| (sweep.output, sweep.stride)));
        Self {
            windows: offsets(places, &slab_strides),
            scratch_bytes: copied.saturating_mul(size_of::<f32>()),
            sweeps: sweeps.0.clone(),
            images,
            lines,
            line_pixels,
            strides,
            slab_strides,
        }
    }

    pub fn count(&self) -> usize {
        self.images.parts() * self.lines.parts()
    }

    /// The distances in a slab along its first two spatial axes.
    pub fn strides(&self) -> [usize; 2] {
        [self.slab_strides[1], self.slab_strides[2]]
    }

    /// Where each tap of these sweeps is, from the start of its window.
    pub fn taps(&self, sweeps: &Sweeps) -> Vec<usize> {
        self.grid(sweeps.0.iter().map(|sweep| (sweep.size, sweep.dilation)))
    }

    /// Where each point of a grid of pixels is, given their number and spacing along each axis.
    pub fn grid(&self, axes: impl IntoIterator<Item = (usize, usize)>) -> Vec<usize> {
        offsets(axes, &self.slab_strides[1..])
    }

    /// A slab's outputs, counted through the whole batch.
    pub fn pixels(&self, slab: usize) -> Range<usize> {
        let (images, lines) = self.place(slab);
        let at = |image: usize, line: usize| (image * self.lines.count + line) * self.line_pixels;
        at(images.start, lines.start)..at(images.end - 1, lines.end)
    }

    /// Where a slab starts, after copying it to `scratch` if it has padding.
    ///
    /// # Safety
    /// `batch` holds the images, and `scratch` has [`scratch_bytes`](Self::scratch_bytes).
    pub unsafe fn read(&self, slab: usize, batch: *const f32, scratch: *mut f32) -> *const f32 {
        let ((images, lines), first) = (self.place(slab), self.sweeps[0]);
        let start = lines.start * first.stride;
        if self.scratch_bytes == 0 {
            return batch.wrapping_add(images.start * self.strides[0] + start * self.strides[1]);
        }
        let reach = start..start + Sweep { output: lines.len(), ..first }.reach();
        for (index, image) in images.enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let (from, to) =
                    (batch.add(image * self.strides[0]), scratch.add(index * self.slab_strides[0]));
                self.copy(0, reach.clone(), from, to);
            }
        }
        scratch
    }

    /// What a slab reads of the batch, or nothing if it is past the last.
    pub fn area(&self, slab: usize, batch: *const f32) -> Area {
        if slab >= self.count() {
            return Area::NONE;
        }
        let ((images, lines), first) = (self.place(slab), self.sweeps[0]);
        let start = lines.start * first.stride;
        let at = |image: usize, padded: usize| {
            image * self.strides[0] + padded.saturating_sub(first.before).min(first.input) * self.strides[1]
        };
        let end = at(images.end - 1, start + Sweep { output: lines.len(), ..first }.reach());
        Area::dense(batch.wrapping_add(at(images.start, start)), end - at(images.start, start))
    }

    fn place(&self, slab: usize) -> (Range<usize>, Range<usize>) {
        (self.images.range(slab / self.lines.parts()), self.lines.range(slab % self.lines.parts()))
    }

    /// Copies a range of one padded axis, with all that lies within it.
    ///
    /// # Safety
    /// `from` holds the whole axis, and `to` has room for the range.
    unsafe fn copy(&self, axis: usize, range: Range<usize>, from: *const f32, to: *mut f32) {
        let (sweep, from_step, to_step) =
            (self.sweeps[axis], self.strides[axis + 1], self.slab_strides[axis + 1]);
        let [first, end] =
            [sweep.before, sweep.before + sweep.input].map(|at| at.clamp(range.start, range.end));
        let source = |at: usize| from.wrapping_add(at.wrapping_sub(sweep.before).wrapping_mul(from_step));
        let target = |at: usize| to.wrapping_add((at - range.start) * to_step);
        // SAFETY: the caller's promise, and only `first..end` is read.
        unsafe {
            to.write_bytes(0, (first - range.start) * to_step);
            match self.sweeps.get(axis + 1) {
                Some(next) => {
                    (first..end).for_each(|at| self.copy(axis + 1, 0..next.reach(), source(at), target(at)))
                }
                None => target(first).copy_from_nonoverlapping(source(first), (end - first) * to_step),
            }
            target(end).write_bytes(0, (range.end - end) * to_step);
        }
    }
}

/// Every point of a grid, in row-major order, given the number of points along each axis and their spacing.
fn offsets(axes: impl IntoIterator<Item = (usize, usize)>, strides: &[usize]) -> Vec<usize> {
    // A slab so large that this wraps cannot be allocated.
    let axis = |((len, spacing), &stride): ((usize, usize), _)| Stride {
        len,
        step: spacing.wrapping_mul(stride) as isize,
    };
    let grid = Strided { offset: 0, axes: axes.into_iter().zip(strides).map(axis).collect() };
    (0..grid.count()).map(|index| grid.position(index)).collect()
}
