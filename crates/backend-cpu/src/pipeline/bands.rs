//! Chooses the kernels that run together on a band of lines, where images are too few or too large to be chunks.
//!
//! A band computes again the lines that its windows share with its neighbours. That must cost less than sending the
//! tensors between the kernels through memory, and those lines from core to core.

use quadrel_graph::passes::{Kernel, Views};
use quadrel_graph::{Graph, NodeId, Op, pieces};

use super::body::{Body, Cut};
use super::grouping::{Stage, Uses};
use super::lines;
use crate::native::{Packed, Special};

const MAX_KERNELS: usize = 8;
/// The most that a band should have of one tensor.
const BAND_BYTES: usize = 384 << 10;
/// A smaller tensor is not worth a plan for each band.
pub const MIN_BYTES: usize = 128 << 10;
/// The bytes that a core takes in a cycle from the cache that all share.
const BYTES_PER_CYCLE: usize = 16;
/// What each thread loses when all wait for a step to end.
const WAIT_CYCLES: usize = 4000;

/// The cheapest way to run kernels in this order.
pub fn group(views: &Views, uses: &Uses, kernels: Vec<Kernel>, threads: usize) -> Vec<Stage> {
    // For each number of kernels: the most cycles that they can save, where their last stage starts, and its bands.
    let mut best = vec![(0, 0, Vec::new())];
    for end in 1..=kernels.len() {
        let banded = (end.saturating_sub(MAX_KERNELS)..end - 1).filter_map(|start| {
            let (saved, bands) = Run { views, kernels: &kernels[start..end], threads }.cheapest(uses)?;
            Some((best[start].0 + saved, start, bands))
        });
        best.push(
            banded
                .chain([(best[end - 1].0, end - 1, Vec::new())])
                .max_by_key(|way| way.0)
                .expect("not empty"),
        );
    }
    let (mut stages, mut end) = (Vec::new(), kernels.len());
    while end > 0 {
        let (_, start, bands) = best.swap_remove(end);
        stages.push(if bands.is_empty() {
            Stage::Kernel(kernels[start].clone())
        } else {
            Stage::Pipeline(bands)
        });
        end = start;
    }
    stages.reverse();
    stages
}

struct Run<'a> {
    views: &'a Views,
    kernels: &'a [Kernel],
    threads: usize,
}

impl Run<'_> {
    /// The bands, if they save any cycles, and how many.
    fn cheapest(&self, uses: &Uses) -> Option<(usize, Vec<Body>)> {
        let (graph, (last, earlier)) = (&self.views.graph, self.kernels.split_last()?);
        let passed = || earlier.iter().flat_map(|kernel| kernel.stored.iter().copied());
        let largest = passed().map(|id| graph[id].spec.bytes()).max().filter(|&bytes| bytes >= MIN_BYTES)?;
        let &[result] = &last.stored[..] else { return None };
        let &[batch, height, _, ..] = &graph[result].spec.shape[..] else { return None };
        let escapes = uses.after(self.kernels);
        if passed().any(escapes) || self.kernels.iter().any(|kernel| uses.is_ordered(kernel)) {
            return None;
        }

        let wished = largest.div_ceil(BAND_BYTES).next_multiple_of(self.threads).div_ceil(batch.max(1));
        let grain = last.anchor.map_or(1, |id| lines::grain(&graph[id].op));
        let each = height.div_ceil(wished).max(1).next_multiple_of(grain);
        let bands =
            pieces(0..height, each).map(|lines| Body::of_lines(self.views, self.kernels, result, lines));
        let bands = bands.collect::<Option<Vec<_>>>()?;
        let chunks = batch * bands.len();

        let apart = self.kernels.iter().flat_map(Kernel::nodes).map(|id| cycles(graph, id)).sum::<usize>()
            + passed().map(|id| self.passing_cycles(id)).sum::<usize>();
        let slowest = bands.iter().map(|band| self.band_cycles(band)).max()?;
        let saved = apart.checked_sub(slowest * chunks.next_multiple_of(self.threads))?;
        (saved > 0 && chunks > 0).then_some((saved, bands))
    }

    /// What it costs to have a tensor whole between two steps.
    fn passing_cycles(&self, id: NodeId) -> usize {
        let spec = &self.views.graph[id].spec;
        let spilled = if spec.bytes() > self.threads * BAND_BYTES { 2 * spec.bytes() } else { 0 };
        // A line crosses each border in each direction, at about a byte a cycle.
        let crossing = 2 * spec.bytes() / spec.shape.iter().take(2).product::<usize>().max(1);
        spilled / BYTES_PER_CYCLE + (self.threads - 1) * (crossing + 2 * WAIT_CYCLES)
    }

    fn band_cycles(&self, band: &Body) -> usize {
        let whole = band.boundary.iter().filter(|&&(_, cut)| cut == Cut::Whole);
        let weights: usize = whole.map(|&(id, _)| self.views.graph[id].spec.bytes()).sum();
        let fetched = weights.saturating_sub(BAND_BYTES) / BYTES_PER_CYCLE;
        fetched + (0..band.graph.nodes().len()).map(|id| cycles(&band.graph, id)).sum::<usize>()
    }
}

/// Roughly, for any instruction set.
fn cycles(graph: &Graph, id: NodeId) -> usize {
    let node = &graph[id];
    let of_weights = |kernel: &[usize]| kernel[..kernel.len() - 1].iter().product::<usize>();
    let multiplications = match &node.op {
        Op::Input(_) | Op::Fill(..) => 0,
        op if op.is_view() => 0,
        Op::MatMul(layout) => layout.lhs_dims(&graph[node.inputs[0]].spec.shape).1[1],
        Op::Conv(conv) => 2 * conv.sweeps.lengths(|sweep| sweep.size).count(),
        Op::Native(native) => match Special::of(native) {
            Special::Conv(Packed { kernel, tiling, pool, conv, .. }) => {
                of_weights(kernel) * pool.pow(conv.sweeps.0.len() as u32)
                    / tiling.map_or(1, |tiling| (tiling as usize).min(3))
            }
            Special::WinogradKernel(_) | Special::RowSums(_) => 1,
            Special::Words(_) => 8,
        },
        _ => 2,
    };
    node.spec.shape.count().saturating_mul(multiplications) / 32
}
