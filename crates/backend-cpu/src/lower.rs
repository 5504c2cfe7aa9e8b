//! Turns scheduled kernels into steps, and gives every value a home.

use std::sync::Arc;

use quadrel_graph::passes::{Kernel, Operand, Views, fuse, schedule};
use quadrel_graph::{DType, Graph, Node, NodeId, Op, Strided};
use rustc_hash::FxHashMap;

use crate::arena::{self, Lifetime};
use crate::listing::{Line, Listing};
use crate::memory::CACHE_LINE;
use crate::native::Special;
use crate::pipeline::{self, Stage};
use crate::plan::{CpuPlan, Input, Place, ScheduledStep, Step};
use crate::{Cpu, SimdLevel, chain, conv, gemm, kernels, sequence, window};

/// Work of fewer cycles than this, about 10 µs, is done sooner alone than shared.
const WORTH_SHARING: usize = 32_000;
/// Several tasks for each thread let the others cover for one that is held up.
const TASKS_PER_THREAD: usize = 4;
/// A shorter task is better waited for than taken over, since its data is in its owner's cache.
const WORTH_STEALING: usize = 128_000;
/// A smaller tensor is likely to be in the cache of the core that needs it.
const WARM_BYTES: usize = 128 << 10;
/// Unused bytes after each thread's scratch. Prefetchers run this far past a strided write, and would take the next
/// thread's lines from it.
const SCRATCH_GAP: usize = 128 << 10;

pub fn lower(graph: &Graph, cpu: &Cpu) -> CpuPlan {
    lower_in_stages(graph, cpu, cpu.pool.threads(), pipeline::group)
}

/// Kernel by kernel, on this many threads.
pub fn lower_kernels(graph: &Graph, cpu: &Cpu, threads: usize) -> CpuPlan {
    lower_in_stages(graph, cpu, threads, |_, kernels, _| kernels.into_iter().map(Stage::Kernel).collect())
}

fn lower_in_stages(
    graph: &Graph,
    cpu: &Cpu,
    threads: usize,
    group: fn(&Views, Vec<Kernel>, usize) -> Vec<Stage>,
) -> CpuPlan {
    let views = Views::new(graph);
    let graph = &views.graph;
    let schedule = schedule(&views, fuse(&views, chain::MAX_SLOTS));

    let mut lowering = Lowering::new(&views, cpu, threads);
    let mut deferred = Vec::new();
    for (update, in_place) in graph.updates().iter().zip(schedule.in_place) {
        if in_place {
            lowering.homes[update.value] = lowering.homes[update.input];
        } else {
            deferred.push(update);
        }
    }
    let mut listing = Listing::new(cpu.timed);
    for stage in group(&views, schedule.kernels, threads) {
        lowering.clock += 1;
        let line = match stage {
            Stage::Kernel(kernel) => {
                lowering.kernel(&kernel);
                Line::Kernel(kernel.describe(graph))
            }
            Stage::Pipeline(bodies) => pipeline::lower(&mut lowering, &bodies),
        };
        listing.push(line, lowering.steps.len());
    }
    for update in deferred {
        let Node { spec, .. } = &graph[update.value];
        let (from, to) = (lowering.home(update.value), lowering.home(update.input));
        kernels::spread(&mut lowering, from, to, Strided::contiguous(&spec.shape), spec.dtype);
    }
    lowering.finish(listing)
}

/// What kernels ask for memory and threads while they emit their steps.
pub struct Lowering<'a> {
    pub views: &'a Views,
    pub graph: &'a Graph,
    pub successor: gemm::Successor,
    cpu: &'a Cpu,
    threads: usize,
    homes: Vec<Option<usize>>,
    /// The number of inputs and outputs, which come before the temporaries.
    external: usize,
    temporaries: Vec<Lifetime>,
    copies: FxHashMap<Operand, Place>,
    /// Counts stages. Whatever a stage touches stays alive for all of its steps.
    clock: usize,
    steps: Vec<ScheduledStep>,
    scratch_bytes: usize,
}

impl<'a> Lowering<'a> {
    fn new(views: &'a Views, cpu: &'a Cpu, threads: usize) -> Self {
        let graph = &views.graph;
        let mut homes = vec![None; graph.nodes().len()];
        let external: Vec<_> =
            graph.inputs().map(|(id, _)| id).chain(graph.outputs.iter().copied()).collect();
        external.iter().enumerate().for_each(|(value, &id)| homes[id] = Some(value));
        Self {
            views,
            graph,
            successor: gemm::Successor::default(),
            cpu,
            threads,
            homes,
            external: external.len(),
            temporaries: Vec::new(),
            copies: FxHashMap::default(),
            clock: 0,
            steps: Vec::new(),
            scratch_bytes: 0,
        }
    }

    fn kernel(&mut self, kernel: &Kernel) {
        if kernel.stored.iter().all(|&id| self.graph[id].spec.bytes() == 0) {
            return;
        }
        let Some(id) = kernel.anchor else { return chain::lower(self, &kernel.chain, &kernel.stored) };
        let mut unfused = &[][..];
        match self.graph[id].op {
            Op::MatMul(layout) => unfused = gemm::lower(self, id, layout, kernel),
            Op::Native(ref native) => match *Special::of(native) {
                Special::Conv(ref packed) => unfused = conv::lower_packed(self, id, packed, kernel),
                Special::WinogradKernel(tiling) => conv::lower_kernel(self, id, tiling),
                Special::RowSums(_) => kernels::row_sums(self, id, kernel),
                Special::Words(words) => words.lower(self, id),
            },
            Op::Reduce(op, ref axes) => kernels::reduce(self, id, op, axes.clone(), &kernel.chain),
            Op::Softmax { log } => kernels::softmax(self, id, log),
            Op::Cumsum { axis, reverse } => kernels::cumsum(self, id, axis, reverse),
            Op::TopK { axis, k, largest } => kernels::top_k(self, id, axis, k, largest),
            Op::Concat(axis) => kernels::concat(self, id, axis),
            Op::Paste(ref spans) => kernels::paste(self, id, spans),
            Op::Gather(indexing) => kernels::gather(self, id, indexing),
            Op::Scatter { indexing, add } => kernels::scatter(self, id, indexing, add),
            Op::Conv(ref conv) => unfused = conv::lower(self, id, conv, kernel),
            Op::MaxPool { ref sweeps, .. } => window::max_pool(self, id, sweeps, kernel),
            Op::Unpool(ref sweeps) => window::unpool(self, id, sweeps),
            Op::Attention(attention) => sequence::attention(self, id, attention, kernel),
            Op::Recurrent(recurrent) => sequence::recurrent(self, id, recurrent, kernel),
            Op::Input(_) | Op::Fill(..) | Op::Iota(_) => unreachable!("leaves are never computed"),
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) => {
                unreachable!("chained")
            }
            Op::Reshape(_) | Op::Broadcast(_) | Op::Transpose(_) | Op::Slice(_) => unreachable!("strided"),
        }
        if !unfused.is_empty() {
            chain::lower(self, unfused, &kernel.stored);
        }
    }

    pub fn level(&self) -> SimdLevel {
        self.cpu.level
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn cpu(&self) -> &'a Cpu {
        self.cpu
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.graph[id].spec.dtype
    }

    /// The `index`th input of a node, as that node sees it.
    pub fn input(&self, id: NodeId, index: usize) -> &'a Node {
        &self.graph[self.graph[id].inputs[index]]
    }

    /// Whether a tensor is likely to lie beyond L2, so that fetching it ahead pays.
    pub fn is_cold(&self, id: NodeId) -> bool {
        self.graph[id].spec.bytes() > WARM_BYTES
    }

    /// How many tasks to cut this much work into. Results must not depend on the answer.
    pub fn parts(&self, cycles: usize) -> usize {
        let threads = self.threads();
        match cycles / (WORTH_SHARING / 2) {
            _ if threads == 1 => 1,
            parts if parts < threads => parts.max(1),
            _ => threads * (cycles / threads / WORTH_STEALING).clamp(1, TASKS_PER_THREAD),
        }
    }

    /// Appends a step that takes about `cycles` on one core and needs `scratch_bytes` on each.
    pub fn emit(&mut self, step: impl Step + 'static, cycles: usize, scratch_bytes: usize) {
        self.scratch_bytes =
            self.scratch_bytes.max(scratch_bytes.min(isize::MAX as usize).next_multiple_of(CACHE_LINE));
        let tasks = step.tasks();
        self.steps.push(ScheduledStep {
            step: Box::new(step),
            tasks,
            parallel: tasks.min(self.parts(cycles)) > 1,
        });
    }

    /// Memory that lives until the last kernel that uses it.
    pub fn temporary(&mut self, bytes: usize) -> Place {
        self.temporaries.push(Lifetime { bytes, first: self.clock, last: self.clock });
        Place { value: self.external + self.temporaries.len() - 1, offset: 0 }
    }

    /// Where an input or a stored node is.
    pub fn home(&mut self, id: NodeId) -> Place {
        let value = self.homes[id].unwrap_or_else(|| self.temporary(self.graph[id].spec.bytes()).value);
        self.homes[id] = Some(value);
        self.keep_alive(Place { value, offset: 0 })
    }

    /// The home of the kernel's result with such an op, if it has one.
    pub fn sibling(&mut self, kernel: &Kernel, is_it: impl Fn(&Op) -> bool) -> Option<Place> {
        kernel.nodes().find(|&id| is_it(&self.graph[id].op)).map(|id| self.home(id))
    }

    /// Whether an operand's elements are in memory already, side by side and in order.
    pub fn is_dense(&self, operand: &Operand) -> bool {
        !matches!(self.graph[operand.node].op, Op::Fill(..) | Op::Iota(_)) && operand.layout.is_contiguous()
    }

    /// Where an operand's elements are, side by side and in order. They are copied there if need be.
    pub fn dense(&mut self, operand: &Operand) -> Place {
        let size = self.dtype(operand.node).size();
        if self.is_dense(operand) {
            return Place { offset: operand.layout.offset * size, ..self.home(operand.node) };
        }
        if let Some(&copy) = self.copies.get(operand) {
            return self.keep_alive(copy);
        }
        let copy = self.temporary(operand.layout.count() * size);
        kernels::materialize(self, operand, copy);
        self.copies.insert(operand.clone(), copy);
        copy
    }

    /// Where the first `N` inputs of a node are, each made dense.
    pub fn dense_inputs<const N: usize>(&mut self, id: NodeId) -> [Place; N] {
        let operands = self.views.operands(id);
        std::array::from_fn(|index| self.dense(&operands[index]))
    }

    fn keep_alive(&mut self, place: Place) -> Place {
        if let Some(index) = place.value.checked_sub(self.external) {
            self.temporaries[index].last = self.clock;
        }
        place
    }

    fn finish(self, listing: Listing) -> CpuPlan {
        let Self { graph, cpu, steps, scratch_bytes, .. } = self;
        let threads = if steps.iter().any(|step| step.parallel) { self.threads } else { 1 };
        let scratch_bytes = scratch_bytes + if threads > 1 && scratch_bytes > 0 { SCRATCH_GAP } else { 0 };
        let all_scratch = scratch_bytes.saturating_mul(threads);
        let (offsets, temporary_bytes) = arena::pack(&self.temporaries, threads);
        let mut updated = vec![false; graph.nodes().len()];
        graph.updates().iter().for_each(|update| updated[update.input] = true);
        let input = |(id, _)| Input { bytes: graph[id].spec.bytes(), updated: updated[id] };
        CpuPlan {
            inputs: graph.inputs().map(input).collect(),
            output_bytes: graph.outputs.iter().map(|&id| graph[id].spec.bytes()).collect(),
            temporaries: offsets.iter().map(|offset| offset.saturating_add(all_scratch)).collect(),
            scratch_bytes,
            arena_bytes: temporary_bytes.saturating_add(all_scratch),
            steps,
            pool: Arc::clone(&cpu.pool),
            spares: Arc::clone(&cpu.spares),
            listing,
        }
    }
}
