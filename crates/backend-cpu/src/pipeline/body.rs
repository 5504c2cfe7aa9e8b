//! Some kernels of a graph, rebuilt for one chunk of their first axis.

use quadrel_graph::passes::{Kernel, Views};
use quadrel_graph::{Conv, Graph, Node, NodeId, Op, Reduction, Role, Shape, Source, Spec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::gemm::ROW_GRAIN;
use crate::native::Special;

/// What a chunk has of a tensor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    Whole,
    /// Its share of the first axis.
    Rows,
    /// Its share of the terms of each element's sum.
    Terms,
}

pub struct Body {
    pub graph: Graph,
    pub chunks: usize,
    /// The nodes that its inputs, and then its outputs, stand for.
    pub boundary: Vec<(NodeId, Cut)>,
}

/// What a node's own chunk is, if it has one that needs no other rows than its own.
pub fn cut_of(op: &Op) -> Cut {
    match op {
        Op::Conv(Conv { gives: Role::Kernel, .. }) => Cut::Terms,
        Op::Reduce(Reduction::Sum, axes) if axes.contains(&0) => Cut::Terms,
        _ => Cut::Rows,
    }
}

impl Body {
    /// `None` if the kernels cannot be cut so. `escapes` says which stored nodes are needed after them.
    pub fn new(
        views: &Views,
        kernels: &[Kernel],
        chunks: usize,
        escapes: impl Fn(NodeId) -> bool,
    ) -> Option<Self> {
        let body = Self { graph: Graph::default(), chunks, boundary: Vec::new() };
        let inside = kernels.iter().flat_map(Kernel::nodes).collect();
        let mut builder = Builder { views, inside, built: FxHashMap::default(), body };
        let mut outputs = Vec::new();
        for kernel in kernels {
            for &id in &kernel.stored {
                let cut = cut_of(&views.graph[id].op);
                let built = builder.get(id, cut)?;
                outputs.extend(escapes(id).then_some((built, (id, cut))));
            }
        }
        let mut body = builder.body;
        body.graph.outputs = outputs.iter().map(|&(built, _)| built).collect();
        body.boundary.extend(outputs.iter().map(|&(_, node)| node));
        Some(body)
    }
}

struct Builder<'a> {
    views: &'a Views,
    inside: FxHashSet<NodeId>,
    built: FxHashMap<(NodeId, Cut), NodeId>,
    body: Body,
}

impl Builder<'_> {
    fn get(&mut self, id: NodeId, cut: Cut) -> Option<NodeId> {
        if let Some(&built) = self.built.get(&(id, cut)) {
            return Some(built);
        }
        let (graph, inside) = (&self.views.graph, self.inside.contains(&id));
        let node @ Node { op, inputs, spec } = &graph[id];
        let shape = if cut == Cut::Rows { self.chunk_of(&spec.shape)? } else { spec.shape.clone() };
        let built = if inside && cut != cut_of(op) {
            return None;
        } else if !inside && (self.views.is_computed(id) || matches!(op, Op::Input(_))) {
            self.body.boundary.push((id, cut));
            self.body
                .graph
                .input(Source::Argument(self.body.boundary.len() - 1), Spec::new(&shape, spec.dtype))
        } else {
            let (op, cuts) = if cut == Cut::Whole {
                (op.clone(), vec![Cut::Whole; inputs.len()])
            } else {
                rule(graph, node, &shape)?
            };
            let inputs = inputs
                .iter()
                .zip(cuts)
                .map(|(&input, cut)| self.get(input, cut))
                .collect::<Option<Vec<_>>>()?;
            self.body
                .graph
                .add(op, &inputs)
                .ok()
                .filter(|&built| self.body.graph[built].spec.shape == shape)?
        };
        self.built.insert((id, cut), built);
        Some(built)
    }

    fn chunk_of(&self, shape: &Shape) -> Option<Shape> {
        let rows = shape.first().filter(|rows| rows.is_multiple_of(self.body.chunks))?;
        Some(shape.splice(0..1, &[rows / self.body.chunks]))
    }
}

/// The operation that gives a node's chunk, of this shape, and what it takes of each input.
fn rule(graph: &Graph, Node { op, inputs, spec }: &Node, shape: &Shape) -> Option<(Op, Vec<Cut>)> {
    use Cut::{Rows, Whole};
    let unless_repeated = || {
        let has_rows = |input: &Shape| input.rank() == shape.rank() && input[0] == spec.shape[0];
        inputs.iter().map(|&input| if has_rows(&graph[input].spec.shape) { Rows } else { Whole }).collect()
    };
    let (rows, same) = (vec![Rows; inputs.len()], op.clone());
    Some(match op {
        _ if op.is_elementwise() => (same, unless_repeated()),
        &Op::Fill(value, _) => (Op::Fill(value, shape.clone()), rows),
        Op::Reshape(_) => (Op::Reshape(shape.clone()), rows),
        Op::Broadcast(_) => (Op::Broadcast(shape.clone()), unless_repeated()),
        Op::Slice(spans) | Op::Paste(spans) if spans[0] == (0..graph[inputs[0]].spec.shape[0]).into() => {
            let spans = [&[(0..shape[0]).into()], &spans[1..]].concat();
            (if inputs.len() == 1 { Op::Slice(spans) } else { Op::Paste(spans) }, rows)
        }
        Op::Transpose(order) if order[0] == 0 => (same, rows),
        Op::Reduce(_, axes) if !axes.contains(&0) || cut_of(op) == Cut::Terms => (same, rows),
        Op::Softmax { .. } if shape.rank() > 1 => (same, rows),
        Op::Concat(1..) | Op::MaxPool { .. } | Op::Unpool(_) => (same, rows),
        Op::Conv(conv) => {
            (same, conv.gives.others().map(|role| if role == Role::Kernel { Whole } else { Rows }).into())
        }
        Op::Native(native) if matches!(Special::of(native), Special::Conv { .. }) => {
            (same, vec![Rows, Whole])
        }
        Op::MatMul(layout)
            if !layout.lhs_transposed
                && layout.rhs_dims(&graph[inputs[1]].spec.shape).0.rank() == 0
                && shape.count() >= 4 * ROW_GRAIN * shape[shape.rank() - 1] =>
        {
            (same, vec![Rows, Whole])
        }
        _ => return None,
    })
}
