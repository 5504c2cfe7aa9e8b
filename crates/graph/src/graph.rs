use std::collections::BTreeSet;
use std::mem;
use std::ops::Index;

use smallvec::SmallVec;

use crate::{Op, Result, Scalar, Source, Span, Spec};

/// A node's position in its graph. Every node comes after its inputs.
pub type NodeId = usize;

/// One operation applied to earlier nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// What it is computed from.
    pub inputs: SmallVec<[NodeId; 3]>,
    /// The result's shape and type.
    pub spec: Spec,
}

/// An assignment, which takes effect after the whole graph has read the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    /// The input that changes.
    pub input: NodeId,
    /// Its new value.
    pub value: NodeId,
}

/// A straight-line program over tensors. Nodes are checked as they are added, so a graph is always valid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    nodes: Vec<Node>,
    /// The values that a run returns.
    pub outputs: Vec<NodeId>,
    pub(crate) updates: Vec<Update>,
}

impl Graph {
    /// Adds an input. A plan takes its inputs in the order in which they stand in the graph.
    pub fn input(&mut self, source: Source, spec: Spec) -> NodeId {
        self.push(Node { op: Op::Input(source), inputs: SmallVec::new(), spec })
    }

    /// Adds an operation, unless its inputs do not suit it.
    pub fn add(&mut self, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
        let spec = self.infer(&op, inputs)?;
        Ok(self.push(Node { op, inputs: SmallVec::from_slice(inputs), spec }))
    }

    /// Adds operations of one input, each applied to the result of the one before.
    pub fn pipe(&mut self, input: NodeId, ops: impl IntoIterator<Item = Op>) -> Result<NodeId> {
        ops.into_iter().try_fold(input, |input, op| self.add(op, &[input]))
    }

    /// Adds `input` with this many zeros at the end of each of its first axes.
    pub fn extend_with_zeros(&mut self, input: NodeId, extra: &[usize]) -> Result<NodeId> {
        let Spec { mut shape, dtype } = self[input].spec.clone();
        let spans = shape.iter().map(|&len| Span::from(0..len)).collect();
        shape.iter_mut().zip(extra).for_each(|(len, extra)| *len += extra);
        if shape == self[input].spec.shape {
            return Ok(input);
        }
        let zeros = self.add(Op::Fill(Scalar::new(0.0, dtype), shape), &[])?;
        self.add(Op::Paste(spans), &[zeros, input])
    }

    /// Assigns `value` to `input`.
    ///
    /// # Panics
    /// If `input` is not an input of `value`'s spec.
    pub fn update(&mut self, input: NodeId, value: NodeId) {
        assert!(matches!(self[input].op, Op::Input(_)) && self[input].spec == self[value].spec);
        self.updates.push(Update { input, value });
    }

    /// All nodes, each after its inputs.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The assignments.
    pub fn updates(&self) -> &[Update] {
        &self.updates
    }

    /// The inputs, in the order in which a plan takes them.
    pub fn inputs(&self) -> impl Iterator<Item = (NodeId, Source)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match node.op {
            Op::Input(source) => Some((id, source)),
            _ => None,
        })
    }

    /// For each node, how often it is an input, an output or an assigned value.
    pub fn reader_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        let results = self.outputs.iter().chain(self.updates.iter().map(|update| &update.value));
        self.nodes.iter().flat_map(|node| &node.inputs).chain(results).for_each(|&id| counts[id] += 1);
        counts
    }

    /// Rebuilds the graph. `rewrite` gets each node's old id and the node, with its inputs already
    /// translated, and returns its equivalent in the new graph.
    pub fn rewrite(
        &self,
        mut rewrite: impl FnMut(&mut Graph, NodeId, Node) -> Result<NodeId>,
    ) -> Result<Self> {
        let mut graph = self.with_same_capacity();
        let mut ids = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let node = node.translated(|input| ids[input]);
            ids.push(rewrite(&mut graph, id, node)?);
        }
        Ok(graph.with_results_of(self, &ids))
    }

    /// Adds a node that [`rewrite`](Self::rewrite) handed out.
    #[inline]
    pub fn keep(&mut self, mut node: Node) -> Result<NodeId> {
        if !matches!(node.op, Op::Input(_)) {
            node.spec = self.infer(&node.op, &node.inputs)?;
        }
        Ok(self.push(node))
    }

    /// The graph without the nodes that no output or update needs.
    pub fn pruned(self) -> Self {
        self.keeping(|_| false)
    }

    /// Like [`pruned`](Self::pruned), but a plan of it takes the same inputs.
    pub fn without_unused(self) -> Self {
        self.keeping(|node| matches!(node.op, Op::Input(_)))
    }

    /// It works in place, since nearly every pass ends with it and most remove little.
    fn keeping(mut self, always: impl Fn(&Node) -> bool) -> Self {
        let mut needed: Vec<_> = self.nodes.iter().map(always).collect();
        let updated = self.updates.iter().flat_map(|update| [update.input, update.value]);
        self.outputs.iter().copied().chain(updated).for_each(|id| needed[id] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        let ids: Vec<_> = needed
            .iter()
            .scan(0, |next, &kept| Some(mem::replace(next, *next + usize::from(kept))))
            .collect();
        let mut needed = needed.into_iter();
        self.nodes.retain(|_| needed.next() == Some(true));
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        let updated = self.updates.iter_mut().flat_map(|update| [&mut update.input, &mut update.value]);
        inputs.chain(&mut self.outputs).chain(updated).for_each(|id| *id = ids[*id]);
        self
    }

    /// The graph that computes just `outputs`, in time that depends on its own size alone.
    pub(crate) fn extract(&self, outputs: &[NodeId]) -> Self {
        let (mut needed, mut unvisited) = (BTreeSet::new(), outputs.to_vec());
        while let Some(id) = unvisited.pop() {
            if needed.insert(id) {
                unvisited.extend(&self[id].inputs);
            }
        }
        let needed = Vec::from_iter(needed);
        let moved = |id: NodeId| needed.partition_point(|&earlier| earlier < id);
        Self {
            nodes: needed.iter().map(|&id| self[id].translated(moved)).collect(),
            outputs: outputs.iter().copied().map(moved).collect(),
            updates: Vec::new(),
        }
    }

    /// The graph of these nodes in this order, which must list each after its inputs.
    pub(crate) fn reordered(&self, order: impl Iterator<Item = NodeId>) -> Self {
        let mut graph = self.with_same_capacity();
        let mut ids = vec![NodeId::MAX; self.nodes.len()];
        for id in order {
            ids[id] = graph.push(self[id].translated(|input| ids[input]));
        }
        graph.with_results_of(self, &ids)
    }

    #[inline]
    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn infer(&self, op: &Op, inputs: &[NodeId]) -> Result<Spec> {
        op.infer(&inputs.iter().map(|&input| &self[input].spec).collect::<SmallVec<[_; 3]>>())
    }

    fn with_same_capacity(&self) -> Self {
        Self { nodes: Vec::with_capacity(self.nodes.len()), ..Self::default() }
    }

    fn with_results_of(mut self, old: &Self, ids: &[NodeId]) -> Self {
        self.outputs = old.outputs.iter().map(|&id| ids[id]).collect();
        old.updates.iter().for_each(|update| self.update(ids[update.input], ids[update.value]));
        self
    }
}

impl Node {
    #[inline]
    fn translated(&self, moved: impl Fn(NodeId) -> NodeId) -> Self {
        let inputs = self.inputs.iter().copied().map(moved).collect();
        Self { op: self.op.clone(), inputs, spec: self.spec.clone() }
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
