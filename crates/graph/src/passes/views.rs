use std::mem;

use smallvec::SmallVec;

use crate::{Graph, Node, NodeId, Op, Strided, Unary};

/// A way to read a node's elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// An input, a computed node, a fill or an iota; never a view.
    pub node: NodeId,
    /// Which of its elements are read, in what order.
    pub layout: Strided,
}

/// A graph whose views have become strides, so that they cost no pass of their own.
///
/// Each of its outputs and updates is a computed node that no other output or update names, so a kernel can
/// write it straight to its destination.
pub struct Views {
    /// The graph, with the copies that this takes.
    pub graph: Graph,
    resolved: Vec<Operand>,
}

impl Views {
    /// Resolves the views of `graph`.
    pub fn new(graph: &Graph) -> Self {
        let mut views = Self { graph: graph.clone(), resolved: Vec::with_capacity(graph.nodes().len()) };
        (0..graph.nodes().len()).for_each(|id| views.resolve(id));

        let mut claimed = vec![false; graph.nodes().len()];
        views.graph.outputs = graph.outputs.iter().map(|&id| views.claim(id, &mut claimed)).collect();
        for (index, update) in graph.updates().iter().enumerate() {
            views.graph.updates[index].value = views.claim(update.value, &mut claimed);
        }
        views
    }

    /// Whether a kernel computes this node. The others are supplied, generated or read through strides.
    pub fn is_computed(&self, id: NodeId) -> bool {
        self.resolved[id].node == id && !self.graph[id].inputs.is_empty()
    }

    /// Whether a computed node goes element by element. A reshape that strides cannot express does: it copies.
    pub fn is_elementwise(&self, id: NodeId) -> bool {
        self.graph[id].op.is_elementwise() || self.graph[id].op.is_view()
    }

    /// What a computed node reads. An elementwise node's operands are broadcast to its shape.
    pub fn operands(&self, id: NodeId) -> SmallVec<[Operand; 3]> {
        let Node { op, inputs, spec } = &self.graph[id];
        let operands = inputs.iter().map(|&input| {
            let Operand { node, layout } = &self.resolved[input];
            let layout = if op.is_elementwise() { layout.broadcast(&spec.shape) } else { layout.clone() };
            Operand { node: *node, layout }
        });
        operands.collect()
    }

    /// Whether `operand` is all of its node, in order.
    pub fn is_whole(&self, operand: &Operand) -> bool {
        operand.layout.is_contiguous()
            && operand.layout.count() == self.graph[operand.node].spec.shape.count()
    }

    fn resolve(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let view = node.inputs.first().and_then(|&input| {
            let Operand { node: base, layout } = &self.resolved[input];
            Some(Operand { node: *base, layout: layout.then(&node.op)? })
        });
        let own = || Operand { node: id, layout: Strided::contiguous(&node.spec.shape) };
        self.resolved.push(view.unwrap_or_else(own));
    }

    /// A computed node that holds the elements of `id` and that nothing else has claimed.
    fn claim(&mut self, id: NodeId, claimed: &mut [bool]) -> NodeId {
        let operand = &self.resolved[id];
        let usable = self.is_computed(operand.node) && self.is_whole(operand);
        if usable && !mem::replace(&mut claimed[operand.node], true) {
            return operand.node;
        }
        let spec = self.graph[id].spec.clone();
        let copy = self.graph.push(Node { op: Op::Unary(Unary::Copy), inputs: [id][..].into(), spec });
        self.resolve(copy);
        copy
    }
}
