//! Groups nodes into kernels.
//!
//! Each node gets a depth: the most unfusable edges on any path from it to a result. Elementwise neighbours
//! of equal depth form a chain. Every edge between kernels then leads to a smaller depth, so fusion cannot
//! close a cycle, and cheap work sinks to where it is used instead of being stored.

use rustc_hash::FxHashMap;

use super::Views;
use crate::{Graph, NodeId, Op};

/// Nodes that run as one pass over memory. It has a chain, an anchor or both.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// Elementwise nodes with equally many elements, each after its inputs.
    pub chain: Vec<NodeId>,
    /// Any other node. With a chain, it is a matrix product or a convolution that feeds the chain, or a reduction
    /// that is the only reader of the chain.
    pub anchor: Option<NodeId>,
    /// The other nodes of the anchor's [family](Op::family) that have its inputs.
    pub siblings: Vec<NodeId>,
    /// The nodes that are needed outside the kernel.
    pub stored: Vec<NodeId>,
}

impl Kernel {
    /// The anchor, its siblings and the chain.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.anchor.into_iter().chain(self.siblings.iter().chain(&self.chain).copied())
    }

    /// One line: the spec of the last node, and every operation in order.
    pub fn describe(&self, graph: &Graph) -> String {
        let mut nodes: Vec<_> = self.nodes().collect();
        nodes.sort_unstable();
        let ops: Vec<_> = nodes.iter().map(|&id| graph[id].op.to_string()).collect();
        format!("{} = {}", graph[nodes[nodes.len() - 1]].spec, ops.join(", "))
    }
}

/// Fuses a graph into kernels, in no particular order. The nodes of one chain and their operands number at
/// most `limit`, which must be 4 or more.
pub fn fuse(views: &Views, limit: usize) -> Vec<Kernel> {
    let mut fuser = Fuser::new(views);
    let computed: Vec<_> = (0..views.graph.nodes().len()).filter(|&id| views.is_computed(id)).collect();
    for &id in computed.iter().rev() {
        fuser.place(id, limit);
    }
    let mut eldest = FxHashMap::default();
    for &id in &computed {
        let node = &views.graph[id];
        match (&node.op, node.op.family()) {
            (op, _) if op.takes_epilogue() => fuser.attach_epilogue(id),
            (Op::Reduce(..), _) => fuser.attach_producer(id),
            (_, Some(family)) => {
                fuser.attach_sibling(id, *eldest.entry((family, &node.inputs)).or_insert(id))
            }
            _ => {}
        }
    }
    fuser.finish()
}

#[derive(Clone, Copy)]
struct Reader {
    node: NodeId,
    /// Whether it is elementwise and reads each element at its own position.
    aligned: bool,
}

struct Fuser<'a> {
    views: &'a Views,
    readers: Vec<Vec<Reader>>,
    is_result: Vec<bool>,
    depth: Vec<usize>,
    kernel_of: Vec<usize>,
    /// One for each node, empty once merged into another.
    kernels: Vec<Kernel>,
    /// For each kernel, whether it is a chain that exists only to be reduced.
    is_reduced: Vec<bool>,
}

impl<'a> Fuser<'a> {
    fn new(views: &'a Views) -> Self {
        let count = views.graph.nodes().len();
        let mut readers = vec![Vec::new(); count];
        for node in (0..count).filter(|&id| views.is_computed(id)) {
            for operand in views.operands(node) {
                let aligned = views.is_elementwise(node) && views.is_whole(&operand);
                readers[operand.node].push(Reader { node, aligned });
            }
        }
        let mut is_result = vec![false; count];
        let updated = views.graph.updates().iter().map(|update| &update.value);
        views.graph.outputs.iter().chain(updated).for_each(|&id| is_result[id] = true);
        let (depth, kernel_of, kernels) =
            (vec![0; count], (0..count).collect(), vec![Kernel::default(); count]);
        Self { views, readers, is_result, depth, kernel_of, kernels, is_reduced: vec![false; count] }
    }

    /// Gives a node its depth and its kernel, once its readers have theirs.
    fn place(&mut self, id: NodeId, limit: usize) {
        let elementwise = self.views.is_elementwise(id);
        let depth_past =
            |reader: &Reader| self.depth[reader.node] + usize::from(!(elementwise && reader.aligned));
        self.depth[id] = self.readers[id].iter().map(depth_past).max().unwrap_or(0);
        if !elementwise {
            self.kernels[id].anchor = Some(id);
            return;
        }
        self.kernels[id].chain.push(id);

        let level = self.readers[id].iter().filter(|reader| self.depth[reader.node] == self.depth[id]);
        let mut chains: Vec<_> = level.map(|reader| self.kernel_of[reader.node]).collect();
        chains.sort_unstable();
        chains.dedup();
        let members = chains.iter().flat_map(|&chain| &self.kernels[chain].chain).chain([&id]);
        let too_long =
            members.map(|&member| 1 + self.views.graph[member].inputs.len()).sum::<usize>() > limit;
        // If this node is stored anyway, joining a chain that could be folded away would store that chain's end too.
        let spoils = |&chain: &usize| self.is_reduced[chain] && !self.is_private(id, chain);
        if too_long || chains.iter().any(spoils) {
            self.depth[id] += 1;
        } else {
            let reduces = |reader: &Reader| matches!(self.views.graph[reader.node].op, Op::Reduce(..));
            self.is_reduced[id] = match chains[..] {
                [] => !self.is_result[id] && matches!(&self.readers[id][..], [only] if reduces(only)),
                [only] => self.is_reduced[only],
                _ => false,
            };
            chains.into_iter().for_each(|chain| self.merge(chain, id));
        }
    }

    /// Whether only this kernel reads the node.
    fn is_private(&self, id: NodeId, kernel: usize) -> bool {
        !self.is_result[id] && self.readers[id].iter().all(|reader| self.kernel_of[reader.node] == kernel)
    }

    /// Joins a matrix product to the chain that reads it first.
    fn attach_epilogue(&mut self, product: NodeId) {
        let readers = &self.readers[product];
        let mut first = readers.iter().filter(|reader| self.depth[reader.node] + 1 == self.depth[product]);
        let Some(chain) = first.clone().next().map(|reader| self.kernel_of[reader.node]) else { return };
        let exclusive = first.all(|reader| reader.aligned && self.kernel_of[reader.node] == chain);
        if exclusive && self.kernels[chain].anchor.is_none() {
            self.merge(product, chain);
        }
    }

    /// Joins a reduction to a chain that exists only to be reduced.
    fn attach_producer(&mut self, reduction: NodeId) {
        let operand = &self.views.operands(reduction)[0];
        let chain = self.kernel_of[operand.node];
        let private = |&id: &NodeId| {
            let inside = |reader: &Reader| reader.node == reduction || self.kernel_of[reader.node] == chain;
            !self.is_result[id] && self.readers[id].iter().all(inside)
        };
        let Kernel { chain: members, anchor, .. } = &self.kernels[chain];
        if self.views.is_whole(operand)
            && anchor.is_none()
            && !members.is_empty()
            && members.iter().all(private)
        {
            self.merge(reduction, chain);
        }
    }

    /// Nodes with the same inputs cannot depend on each other, so this closes no cycle.
    fn attach_sibling(&mut self, id: NodeId, eldest: NodeId) {
        let graph = &self.views.graph;
        if self.kernels[eldest].nodes().all(|member| graph[member].op != graph[id].op) {
            self.kernels[id].anchor = None;
            self.kernels[eldest].siblings.push(id);
            self.kernel_of[id] = eldest;
        }
    }

    fn merge(&mut self, from: usize, into: usize) {
        let from = std::mem::take(&mut self.kernels[from]);
        from.nodes().for_each(|id| self.kernel_of[id] = into);
        let kernel = &mut self.kernels[into];
        kernel.anchor = kernel.anchor.or(from.anchor);
        kernel.chain.extend(from.chain);
    }

    fn finish(self) -> Vec<Kernel> {
        let Self { readers, is_result, kernel_of, mut kernels, .. } = self;
        kernels.retain(|kernel| kernel.nodes().next().is_some());
        for kernel in &mut kernels {
            kernel.chain.sort_unstable();
            let leaves =
                |id: NodeId| readers[id].iter().any(|reader| kernel_of[reader.node] != kernel_of[id]);
            kernel.stored = kernel.nodes().filter(|&id| is_result[id] || leaves(id)).collect();
        }
        kernels
    }
}
