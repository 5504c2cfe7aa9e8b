//! The gradient of a kernel: taps and channels are rows, and pixels are depth.

use quadrel_graph::{Conv, NodeId};

use super::Sizes;
use super::slabs::Slabs;
use crate::gemm::{Area, Fetcher, ROW_GRAIN, Routines, Strip};
use crate::kernels::Shares;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions, Split, Step};

/// A slab's input and a panel of its gradient, which stay in L1 together when they are narrow.
const SLAB_BYTES: usize = 32 << 10;
/// Fewer pixels would not repay loading and storing the sums.
const MIN_SLAB_PIXELS: usize = 192;

pub fn lower(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    conv: &Conv,
    Sizes { batch, channels, filters }: Sizes,
) {
    let routines = Routines::of(lowering.level());
    let cached = SLAB_BYTES / size_of::<f32>() / (channels + filters.min(routines.width));
    let slabs = Slabs::new(&conv.sweeps, batch, channels, cached.max(MIN_SLAB_PIXELS));
    let (inputs, last) = (channels / conv.groups, conv.sweeps.0[conv.sweeps.0.len() - 1]);
    let rows: Vec<_> = slabs.taps(&conv.sweeps).into_iter().flat_map(|tap| tap..tap + inputs).collect();

    let pixels = batch * conv.sweeps.lengths(|sweep| sweep.output).count();
    let each = filters / conv.groups;
    let cycles =
        pixels.saturating_mul(rows.len() * conv.groups * each.div_ceil(lowering.level().lanes())) / 2;
    let shares = Shares::new(lowering, id, slabs.count(), pixels);
    let parts = lowering.parts(cycles).div_ceil(shares.count());
    let columns = Split::new(conv.groups * each.div_ceil(routines.width), parts, 1);

    let line = last.output.min(slabs.windows.len());
    let mut scratch = Regions::default();
    let panel_bytes = Routines::packed_bytes([slabs.windows.len(), each.min(routines.width)]);
    let [_, slab_at] = [panel_bytes, slabs.scratch_bytes].map(|bytes| scratch.take(bytes));
    let step = KernelGradient {
        inputs: lowering.dense_inputs(id),
        fetches: lowering.is_cold(lowering.graph[id].inputs[0]),
        shares,
        row_parts: Split::new(rows.len(), parts.div_ceil(columns.parts()), ROW_GRAIN),
        columns,
        rows,
        lines: slabs.windows.iter().step_by(line).copied().collect(),
        line,
        pixel_stride: last.stride * channels,
        group: [inputs, each],
        filters,
        slabs,
        slab_at,
        routines,
    };
    lowering.emit(step, cycles, scratch.bytes);
    shares.add_up(lowering, id);
}

struct KernelGradient {
    /// The images and the gradient of the output.
    inputs: [Place; 2],
    /// Whether each slab fetches the next.
    fetches: bool,
    shares: Shares,
    /// The tasks' rows and panels, within a share of the slabs.
    row_parts: Split,
    columns: Split,
    /// Where each row of the kernel is in a window.
    rows: Vec<usize>,
    /// Where each line of windows along the last axis starts, how many it has, and the distance between those.
    lines: Vec<usize>,
    line: usize,
    pixel_stride: usize,
    /// The channels and the filters of one group.
    group: [usize; 2],
    filters: usize,
    slabs: Slabs,
    /// In scratch, after a packed panel.
    slab_at: usize,
    routines: Routines,
}

impl Step for KernelGradient {
    fn tasks(&self) -> usize {
        self.shares.count() * self.columns.parts() * self.row_parts.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (Self { filters: n, group: [inputs, each], routines, .. }, parts) =
            (self, self.row_parts.parts());
        let (rows, panels) =
            (self.row_parts.range(task % parts), self.columns.range(task / parts % self.columns.parts()));
        let (slabs, sums) = self.shares.get(frame, task / parts / self.columns.parts());
        let in_group = each.div_ceil(routines.width);
        for slab in slabs.clone() {
            let pixels = self.slabs.pixels(slab);
            let line = self.line.min(pixels.len());
            // SAFETY: the caller's promise. These rows of these panels of the share are the task's own.
            unsafe {
                let image = self.slabs.read(slab, frame.at(self.inputs[0]), frame.scratch(self.slab_at));
                let next = self.slabs.pixels((slab + 1).min(slabs.end - 1));
                let ahead = [
                    self.slabs.area(slab + 1, frame.at(self.inputs[0])),
                    Area::dense(frame.at::<f32>(self.inputs[1]).wrapping_add(next.start * n), next.len() * n),
                ];
                let work = rows.len() * pixels.len() * panels.len();
                let mut fetcher = Fetcher::new(&ahead, work).filter(|_| self.fetches && slab + 1 < slabs.end);
                for panel in panels.clone() {
                    let (group, first) = (panel / in_group, panel % in_group * routines.width);
                    let (column, columns) = (group * each + first, routines.width.min(each - first));
                    let gradient = frame.at::<f32>(self.inputs[1]).add(pixels.start * n + column);
                    let (b, b_stride) = match columns == *n && routines.padded(columns) == columns {
                        true => (gradient.cast_const(), *n),
                        false => routines.packed(gradient, *n, [pixels.len(), columns], frame.scratch(0)),
                    };
                    (routines.multiply)(
                        &Strip {
                            depth: line,
                            runs: &self.lines[..pixels.len() / line],
                            a: image.add(group * inputs),
                            a_strides: [0, self.pixel_stride],
                            a_rows: &self.rows[rows.start..],
                            b,
                            b_stride,
                            resume: slab > slabs.start,
                            ..Strip::of([rows.len(), columns], sums.add(rows.start * n + column), *n)
                        },
                        fetcher.as_mut(),
                    );
                }
            }
        }
    }
}
