//! Some kernels of a graph, rebuilt for one chunk of the batch or for some lines of one image.

use std::ops::Range;

use quadrel_graph::passes::{Kernel, Views};
use quadrel_graph::{Conv, Graph, Node, NodeId, Op, Reduction, Role, Shape, Source, Span, Spec};
use rustc_hash::FxHashMap;

use super::lines;
use crate::gemm::{ROW_GRAIN, Words};
use crate::native::Special;

/// What a chunk has of a tensor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    Whole,
    /// Its share of the first axis.
    Rows,
    /// Its share of the terms of each element's sum.
    Terms,
    /// A range of the second axis, at one index of the first.
    Lines {
        start: usize,
        end: usize,
    },
}

impl Cut {
    pub fn lines(Range { start, end }: Range<usize>) -> Self {
        Self::Lines { start, end }
    }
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
        let mut builder = Builder::new(views, kernels, chunks);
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

    /// One that gives these lines of the only node that escapes.
    pub fn of_lines(views: &Views, kernels: &[Kernel], result: NodeId, lines: Range<usize>) -> Option<Self> {
        let mut builder = Builder::new(views, kernels, views.graph[result].spec.shape[0]);
        let cut = Cut::lines(lines);
        builder.body.graph.outputs = vec![builder.get(result, cut)?];
        builder.body.boundary.push((result, cut));
        Some(builder.body)
    }
}

struct Builder<'a> {
    views: &'a Views,
    /// The kernels' nodes, each with the [grain](lines::grain) of its kernel.
    inside: FxHashMap<NodeId, usize>,
    built: FxHashMap<(NodeId, Cut), NodeId>,
    body: Body,
}

impl<'a> Builder<'a> {
    fn new(views: &'a Views, kernels: &[Kernel], chunks: usize) -> Self {
        let grain = |kernel: &Kernel| kernel.anchor.map_or(1, |id| lines::grain(&views.graph[id].op));
        let inside =
            kernels.iter().flat_map(|kernel| kernel.nodes().map(move |id| (id, grain(kernel)))).collect();
        let body = Body { graph: Graph::default(), chunks, boundary: Vec::new() };
        Self { views, inside, built: FxHashMap::default(), body }
    }

    fn get(&mut self, id: NodeId, cut: Cut) -> Option<NodeId> {
        if let Some(&built) = self.built.get(&(id, cut)) {
            return Some(built);
        }
        let (graph, inside) = (&self.views.graph, self.inside.contains_key(&id));
        let node @ Node { op, inputs, spec } = &graph[id];
        let shape = self.chunk_of(&spec.shape, cut)?;
        let built = if let Some((wider, within)) = self.widened(id, cut) {
            let mut spans: Vec<Span> = shape.iter().map(|&len| (0..len).into()).collect();
            spans[1] = within.into();
            let wider = self.get(id, wider)?;
            self.body.graph.add(Op::Slice(spans), &[wider]).ok()?
        } else if inside && cut != cut_of(op) && !matches!(cut, Cut::Lines { .. }) {
            return None;
        } else if !inside && (self.views.is_computed(id) || matches!(op, Op::Input(_))) {
            self.body.boundary.push((id, cut));
            self.body
                .graph
                .input(Source::Argument(self.body.boundary.len() - 1), Spec::new(&shape, spec.dtype))
        } else {
            let (op, cuts) = match cut {
                Cut::Whole => (op.clone(), vec![Cut::Whole; inputs.len()]),
                Cut::Lines { start, end } => lines::rule(graph, node, start..end, &shape)?,
                Cut::Rows | Cut::Terms => rule(graph, node, &shape)?,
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

    /// Lines that do not fit a node's grain are these of some that do.
    fn widened(&self, id: NodeId, cut: Cut) -> Option<(Cut, Range<usize>)> {
        let (Cut::Lines { start, end }, &grain) = (cut, self.inside.get(&id)?) else { return None };
        let wider =
            start / grain * grain..end.next_multiple_of(grain).min(*self.views.graph[id].spec.shape.get(1)?);
        (wider != (start..end)).then(|| (Cut::lines(wider.clone()), start - wider.start..end - wider.start))
    }

    fn chunk_of(&self, shape: &Shape, cut: Cut) -> Option<Shape> {
        match (cut, &shape[..]) {
            (Cut::Whole | Cut::Terms, _) => Some(shape.clone()),
            (Cut::Rows, &[rows, ..]) if rows.is_multiple_of(self.body.chunks) => {
                Some(shape.splice(0..1, &[rows / self.body.chunks]))
            }
            (Cut::Lines { start, end }, &[images, _, ..]) if images == self.body.chunks => {
                Some(shape.splice(0..2, &[1, end - start]))
            }
            _ => None,
        }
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
        Op::Native(native) => match Special::of(native) {
            Special::Conv(_) => (same, vec![Rows, Whole]),
            Special::Words(Words { axis: 1.., .. }) => (same, rows),
            _ => return None,
        },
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
