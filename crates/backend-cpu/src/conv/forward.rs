//! The convolution itself: pixels are rows, and taps and channels are depth.

use std::ops::Range;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{NodeId, pieces};

use super::Sizes;
use super::slabs::Slabs;
use crate::gemm::{
    Area, Epilogue, Fetcher, PANEL_BYTES, Planned, ROW_GRAIN, Reach, Routines, Strip, Touches,
};
use crate::lower::Lowering;
use crate::native::Packed;
use crate::plan::{Frame, Place, Split, Step};

/// The input of a slab, which shares L2 with the weights that pass it.
const SLAB_BYTES: usize = 128 << 10;
/// The results that are finished at once, and are still in L1 for the epilogue.
const STRIP_ELEMENTS: usize = 4096;

/// Returns the nodes of the kernel's chain that it leaves undone.
pub fn lower<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    packed @ Packed { conv, pool, .. }: &Packed,
    sizes: Sizes,
    kernel: &'a Kernel,
) -> &'a [NodeId] {
    let (routines, Sizes { batch, channels, filters }) =
        (Routines::of(lowering.level()).on_words(conv.factors, lowering.level()), sizes);
    let [panel_count, depth, width] = lowering.input(id, 1).spec.shape.around(1..2);
    let group = pool.pow(conv.sweeps.0.len() as u32);
    let pixels = lowering.graph[id].spec.shape.count() / filters * group;
    let cycles = (pixels + 5).saturating_mul(depth * panel_count * width / lowering.level().lanes()) / 2;

    // Tasks that differ in their pixels each fetch all the weights, and those that differ in their filters all the input.
    let (parts, panel_bytes) = (lowering.parts(cycles), depth * width * size_of::<f32>());
    let heavy = panel_count * panel_bytes > 2 * PANEL_BYTES;
    let by_filters = if heavy && filters * depth > pixels * channels { parts } else { 1 };
    let fitting = Split::new(panel_count, panel_count.div_ceil((PANEL_BYTES / panel_bytes.max(1)).max(1)), 1);
    let columns = Split::new(panel_count, by_filters, 1);
    let cached = (SLAB_BYTES / size_of::<f32>() / channels.max(1)).clamp(if heavy { 384 } else { 96 }, 2048);
    let by_pixels = parts.div_ceil(columns.parts());
    let slabs = Slabs::new(
        &packed.squares(),
        batch,
        channels,
        cached.min(pixels / by_pixels).max(ROW_GRAIN).div_ceil(group),
    );
    let square = slabs.grid(conv.sweeps.0.iter().map(|sweep| (*pool, sweep.stride)));
    let rows = Split::new(slabs.count(), by_pixels, 1);
    let columns = Split::new(panel_count, parts.div_ceil(rows.parts()), 1);
    let band = fitting.each.min(columns.each);

    let limit = PANEL_BYTES / size_of::<f32>() / width;
    let (runs, run) = runs(slabs.taps(&conv.sweeps), channels / conv.groups, limit);
    let blocks = Split::new(runs.len(), depth.div_ceil(limit).max(1), 1);

    let reach = if band == panel_count { Reach::Rows } else { Reach::Panels };
    let strip_rows =
        (STRIP_ELEMENTS / if reach == Reach::Rows { filters } else { width } / ROW_GRAIN).max(1) * ROW_GRAIN;
    let hot_rows = (blocks.parts() == 1).then_some(strip_rows);
    let Planned { epilogue, mut scratch, cycles: more, unfused } =
        Epilogue::plan(lowering, id, kernel, reach, hot_rows);

    let (each, inputs) = (filters / conv.groups, channels / conv.groups);
    let panels = (0..conv.groups).flat_map(|group| {
        pieces(group * each..(group + 1) * each, width)
            .map(move |filters| Panel { channel: group * inputs, filters })
    });
    let step = Convolution {
        inputs: lowering.dense_inputs(id),
        slab_at: scratch.take(slabs.scratch_bytes),
        fetches: lowering.is_cold(id),
        windows: slabs
            .windows
            .iter()
            .flat_map(|start| square.iter().map(|offset| start.wrapping_add(*offset)))
            .collect(),
        group,
        panels: panels.collect(),
        panel_size: [depth, width],
        slabs,
        runs,
        run,
        rows,
        columns,
        band,
        blocks,
        strip_rows,
        epilogue,
        routines,
    };
    lowering.emit(step, cycles + more, scratch.bytes);
    unfused
}

/// A window as runs of consecutive elements: where each starts, and their common length, within `limit` if it can be.
fn runs(taps: Vec<usize>, channels: usize, limit: usize) -> (Vec<usize>, usize) {
    let joined = taps.chunk_by(|&tap, &next| tap + channels == next).map(<[_]>::len).min().unwrap_or(1);
    let joined = if taps.chunks(joined).all(|run| run[0] + (joined - 1) * channels == run[run.len() - 1]) {
        joined
    } else {
        1
    };
    let whole = joined * channels;
    let len = (limit / 4..=limit).rfind(|len| whole > limit && whole.is_multiple_of(*len)).unwrap_or(whole);
    let starts = taps.iter().step_by(joined).flat_map(|&tap| (tap..tap + whole.max(1)).step_by(len.max(1)));
    (starts.collect(), len)
}

/// As many filters of one group as the tile is wide.
struct Panel {
    /// The first that the group reads.
    channel: usize,
    filters: Range<usize>,
}

struct Convolution {
    /// The images and the packed weights.
    inputs: [Place; 2],
    /// Whether the images are fetched ahead.
    fetches: bool,
    panels: Vec<Panel>,
    panel_size: [usize; 2],
    slabs: Slabs,
    /// Where the windows of a slab start. Each of its pixels has a `group` of them, and takes the largest.
    windows: Vec<usize>,
    group: usize,
    runs: Vec<usize>,
    run: usize,
    /// The tasks' slabs and panels.
    rows: Split,
    columns: Split,
    /// The panels, and the runs, that stay in L2 together.
    band: usize,
    blocks: Split,
    strip_rows: usize,
    epilogue: Epilogue,
    /// In scratch.
    slab_at: usize,
    routines: Routines,
}

impl Step for Convolution {
    fn tasks(&self) -> usize {
        self.rows.parts() * self.columns.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let rows = self.rows.parts();
        for slab in self.rows.range(task % rows) {
            let pixels = self.slabs.pixels(slab);
            // SAFETY: the caller's promise. These pixels of these panels are the task's own, and blocks go in order.
            unsafe {
                let image = self.slabs.read(slab, frame.at(self.inputs[0]), frame.scratch(self.slab_at));
                let (columns, strips) =
                    (self.columns.range(task / rows), pixels.len().div_ceil(self.strip_rows));
                for band in pieces(columns.clone(), self.band) {
                    for block in pieces(0..self.runs.len(), self.blocks.each) {
                        let mut later = [self.weights_after(frame, &band, &block), Area::NONE];
                        if self.fetches && band.end == columns.end && block.end == self.runs.len() {
                            later[1] = self.slabs.area(slab + 1, frame.at(self.inputs[0]));
                        }
                        for (index, strip) in pieces(pixels.clone(), self.strip_rows).enumerate() {
                            let (windows, later) = (
                                (image, strip.start - pixels.start),
                                later.map(|area| area.part(index, strips)),
                            );
                            self.multiply(frame, windows, strip, band.clone(), block.clone(), later);
                        }
                    }
                }
            }
        }
    }
}

impl Convolution {
    /// The next block of these panels, or the next panels, unless all stay in L2.
    fn weights_after(&self, frame: Frame<'_>, band: &Range<usize>, block: &Range<usize>) -> Area {
        let [depth, width] = self.panel_size;
        let start = match block.end == self.runs.len() {
            _ if band.len() * block.len() == self.panels.len() * self.runs.len() => return Area::NONE,
            true => band.end * depth,
            false => band.start * depth + block.end * self.run,
        };
        Area::dense(
            frame.at::<f32>(self.inputs[1]).wrapping_add(start * width),
            band.len() * block.len() * self.run * width,
        )
    }

    /// # Safety
    /// As for [`Step::run`], with the pixels' windows inside `image` and their earlier blocks done.
    #[inline]
    unsafe fn multiply(
        &self,
        frame: Frame<'_>,
        (image, first_window): (*const f32, usize),
        pixels: Range<usize>,
        band: Range<usize>,
        block: Range<usize>,
        [weights, images]: [Area; 2],
    ) {
        let ([depth, width], last) = (self.panel_size, block.end == self.runs.len());
        let mut ahead = [[Area::NONE; 4], [Area::NONE, Area::NONE, weights, images]];
        if self.fetches && last {
            let columns = self.panels[band.start].filters.start..self.panels[band.end - 1].filters.end;
            let next = pixels.end..pixels.end + pixels.len();
            ahead[0] = self.epilogue.wanted(frame, &pixels, &columns);
            ahead[1][0] = self.epilogue.area(frame, self.epilogue.touches.residual, &next, &columns);
            ahead[1][1] = self.epilogue.area(frame, self.epilogue.home, &next, &columns);
        }
        let mut fetcher = Fetcher::new(
            ahead.as_flattened(),
            band.len() * pixels.len() * self.group * block.len() * self.run,
        );
        for index in band {
            let Panel { channel, ref filters } = self.panels[index];
            let c = self.epilogue.target(frame, pixels.start, filters.start);
            let strip = Strip {
                depth: self.run,
                runs: &self.runs[block.clone()],
                a: image.wrapping_add(channel),
                a_strides: [0, 1],
                a_rows: &self.windows[first_window * self.group..],
                b: frame
                    .at::<f32>(self.inputs[1])
                    .wrapping_add((index * depth + block.start * self.run) * width),
                b_stride: width,
                resume: block.start > 0,
                touches: if last {
                    self.epilogue.touches.at(frame, pixels.start, filters.start)
                } else {
                    Touches::default()
                },
                group: self.group,
                ..Strip::of([pixels.len() * self.group, filters.len()], c.start, c.strides[0])
            };
            // SAFETY: the caller's promise.
            unsafe {
                (self.routines.multiply)(&strip, fetcher.as_mut());
                if last {
                    self.epilogue.finish(frame, pixels.clone(), filters.clone());
                }
            }
        }
    }
}
