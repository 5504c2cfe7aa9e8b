//! Chooses the kernels that run together, and the size of their chunks.

use std::mem;

use quadrel_graph::passes::{Kernel, Views};
use quadrel_graph::{Graph, NodeId};
use rustc_hash::FxHashSet;

use super::bands;
use super::body::{Body, Cut, cut_of};

/// A smaller tensor stays in the cores' caches anyway.
const LARGE_BYTES: usize = 2 << 20;
/// The most that a chunk has of one tensor: as wished, and at worst.
const CHUNK_BYTES: [usize; 2] = [640 << 10, 1 << 20];
const MIN_CHUNKS: usize = 8;
/// The weights and sums that every chunk goes through, which must stay in L2 beside it.
const SHARED_BYTES: usize = 512 << 10;
const MAX_SUMS_BYTES: usize = 8 << 20;
/// Bounds the time that trying each kernel with those before it takes.
const MAX_KERNELS: usize = 24;

pub enum Stage {
    Kernel(Kernel),
    /// A body for each band of lines, or one for whole samples.
    Pipeline(Vec<Body>),
}

/// Kernels that assign or can fail keep their order among themselves, and none runs earlier than it did.
pub fn group(views: &Views, kernels: Vec<Kernel>, threads: usize) -> Vec<Stage> {
    let largest = views.graph.nodes().iter().map(|node| node.spec.bytes()).max().unwrap_or(0);
    if largest < bands::MIN_BYTES {
        return kernels.into_iter().map(Stage::Kernel).collect();
    }
    let uses = &Uses::new(views, &kernels);
    let (stages, open, waiting, late) = Default::default();
    let mut grouper = Grouper { views, uses, stages, open, waiting, late };
    if largest < LARGE_BYTES {
        grouper.stages.extend(kernels.into_iter().map(Stage::Kernel));
    } else {
        kernels.into_iter().flat_map(|kernel| apart(views, kernel)).for_each(|kernel| grouper.add(kernel));
        grouper.close();
    }

    let (mut stages, mut loose) = (Vec::new(), Vec::new());
    for stage in grouper.stages {
        match stage {
            Stage::Kernel(kernel) => loose.push(kernel),
            pipeline => stages.extend(
                bands::group(views, uses, mem::take(&mut loose), threads).into_iter().chain([pipeline]),
            ),
        }
    }
    stages.extend(bands::group(views, uses, loose, threads));
    stages
}

/// What needs each node.
pub struct Uses<'a> {
    graph: &'a Graph,
    readers: Vec<Vec<NodeId>>,
    assigned: FxHashSet<NodeId>,
}

impl<'a> Uses<'a> {
    fn new(views: &'a Views, kernels: &[Kernel]) -> Self {
        let graph = &views.graph;
        let mut readers = vec![Vec::new(); graph.nodes().len()];
        for id in kernels.iter().flat_map(Kernel::nodes) {
            views.operands(id).iter().for_each(|operand| readers[operand.node].push(id));
        }
        Self { graph, readers, assigned: graph.updates().iter().map(|update| update.value).collect() }
    }

    /// Tells whether a node is needed after these kernels.
    pub fn after(&self, kernels: &[Kernel]) -> impl Fn(NodeId) -> bool {
        let inside: FxHashSet<_> = kernels.iter().flat_map(Kernel::nodes).collect();
        move |id| {
            self.graph.outputs.contains(&id) || self.readers[id].iter().any(|reader| !inside.contains(reader))
        }
    }

    /// Whether a kernel assigns or can fail.
    pub fn is_ordered(&self, kernel: &Kernel) -> bool {
        kernel.nodes().any(|id| self.graph[id].op.is_fallible() || self.assigned.contains(&id))
    }
}

/// A kernel's gradient and the update that follows it, as two kernels.
fn apart(views: &Views, kernel: Kernel) -> Vec<Kernel> {
    let graph = &views.graph;
    match kernel.anchor {
        Some(id)
            if graph[id].op.takes_epilogue()
                && cut_of(&graph[id].op) == Cut::Terms
                && !kernel.chain.is_empty() =>
        {
            let stored = kernel.stored.iter().copied().filter(|&other| other != id).collect();
            vec![
                Kernel { anchor: Some(id), stored: vec![id], ..Kernel::default() },
                Kernel { anchor: None, stored, ..kernel },
            ]
        }
        _ => vec![kernel],
    }
}

struct Grouper<'a> {
    views: &'a Views,
    uses: &'a Uses<'a>,
    stages: Vec<Stage>,
    /// The pipeline so far, and the small kernels that must come after it.
    open: Vec<Kernel>,
    waiting: Vec<Kernel>,
    /// What those store, and the pipeline's sums: nothing that joins it can read them.
    late: FxHashSet<NodeId>,
}

impl Grouper<'_> {
    fn add(&mut self, kernel: Kernel) {
        let graph = &self.views.graph;
        let is_ordered = self.uses.is_ordered(&kernel);
        let is_large = self.largest(&kernel) >= LARGE_BYTES;
        let is_late = self.operands(&kernel).any(|id| self.late.contains(&id));
        let follows = self.operands(&kernel).any(|id| self.open.iter().any(|open| open.stored.contains(&id)));

        if !is_ordered && !is_late && (is_large || follows) && self.open.len() < MAX_KERNELS {
            self.open.push(kernel.clone());
            if self.body().is_some() {
                return self
                    .late
                    .extend(kernel.stored.iter().filter(|&&id| cut_of(&graph[id].op) == Cut::Terms));
            }
            self.open.pop();
        }
        if self.open.is_empty() || !(is_large || is_ordered || is_late || follows) {
            self.stages.push(Stage::Kernel(kernel));
        } else if is_large {
            self.close();
            self.add(kernel);
        } else {
            self.late.extend(&kernel.stored);
            self.waiting.push(kernel);
        }
    }

    fn close(&mut self) {
        match (self.open.len() > 1).then(|| self.body()).flatten() {
            Some(body) => self.stages.push(Stage::Pipeline(vec![body])),
            None => self.stages.extend(self.open.iter().cloned().map(Stage::Kernel)),
        }
        self.stages.extend(mem::take(&mut self.waiting).into_iter().map(Stage::Kernel));
        self.open.clear();
        self.late.clear();
    }

    /// That of the open pipeline, if it can be cut and that pays.
    fn body(&self) -> Option<Body> {
        let (graph, largest) =
            (&self.views.graph, self.open.iter().map(|kernel| self.largest(kernel)).max()?);
        let batch_of = |id: NodeId| {
            let rows = if cut_of(&graph[id].op) == Cut::Terms { graph[id].inputs[0] } else { id };
            graph[rows].spec.shape.first().copied().unwrap_or(1)
        };
        let batch = self.open.iter().flat_map(Kernel::nodes).map(batch_of).min()?;
        let wished = largest.div_ceil(CHUNK_BYTES[0]).max(MIN_CHUNKS).min(batch);
        let chunks = (wished..=batch.min(8 * wished)).find(|chunks| batch.is_multiple_of(*chunks))?;
        if chunks < MIN_CHUNKS || largest / chunks > CHUNK_BYTES[1] {
            return None;
        }
        let body = Body::new(self.views, &self.open, chunks, self.uses.after(&self.open))?;
        let bytes = |wanted| {
            body.boundary
                .iter()
                .filter(|&&(_, cut)| cut == wanted)
                .map(|&(id, _)| graph[id].spec.bytes())
                .sum::<usize>()
        };
        let sums = bytes(Cut::Terms);
        (bytes(Cut::Whole) + sums <= SHARED_BYTES && sums * chunks <= MAX_SUMS_BYTES).then_some(body)
    }

    fn operands(&self, kernel: &Kernel) -> impl Iterator<Item = NodeId> {
        kernel.nodes().flat_map(|id| self.views.operands(id)).map(|operand| operand.node)
    }

    fn largest(&self, kernel: &Kernel) -> usize {
        self.operands(kernel)
            .chain(kernel.nodes())
            .map(|id| self.views.graph[id].spec.bytes())
            .max()
            .unwrap_or(0)
    }
}
