use crate::{Binary, Compare, Graph, Node, NodeId, Op, Reduction, Result, Scalar, Shape, Unary};

/// Writes softmax, argmax and argmin as the primitives that define them, except where the backend `has_kernel`.
pub fn decompose(graph: &Graph, has_kernel: impl Fn(&Node) -> bool) -> Result<Graph> {
    graph.rewrite(|graph, _, node| match node.op {
        _ if node.spec.bytes() == 0 || has_kernel(&node) => graph.keep(node),
        Op::Softmax { log } => softmax(graph, node.inputs[0], log),
        Op::TopK { axis, k: 1, largest } => first_extreme(graph, node.inputs[0], axis, largest),
        _ => graph.keep(node),
    })
}

fn softmax(graph: &mut Graph, x: NodeId, log: bool) -> Result<NodeId> {
    let axis = graph[x].spec.shape.rank() - 1;
    let max = reduce_keeping(graph, Reduction::Max, x, axis)?;
    let shifted = graph.add(Op::Binary(Binary::Sub), &[x, max])?;
    let exp = graph.add(Op::Unary(Unary::Exp), &[shifted])?;
    let sum = reduce_keeping(graph, Reduction::Sum, exp, axis)?;
    // Computed twice and not stored, so that the sum and the result are one kernel each.
    let shifted = graph.add(Op::Binary(Binary::Sub), &[x, max])?;
    let (op, top, bottom) = match log {
        true => (Binary::Sub, shifted, graph.add(Op::Unary(Unary::Log), &[sum])?),
        false => (Binary::Div, graph.add(Op::Unary(Unary::Exp), &[shifted])?, sum),
    };
    graph.add(Op::Binary(op), &[top, bottom])
}

/// The smallest index among the elements that are NaN or equal the extreme, which is NaN if any is.
fn first_extreme(graph: &mut Graph, x: NodeId, axis: usize, largest: bool) -> Result<NodeId> {
    let shape = graph[x].spec.shape.clone();
    let extreme = reduce_keeping(graph, if largest { Reduction::Max } else { Reduction::Min }, x, axis)?;
    let equal = graph.add(Op::Compare(Compare::Equal), &[x, extreme])?;
    let nan = graph.add(Op::Compare(Compare::NotEqual), &[x, x])?;
    let found = graph.add(Op::Binary(Binary::Or), &[equal, nan])?;

    let indices = graph.add(Op::Iota(shape[axis]), &[])?;
    let along_axis: Shape =
        (axis..shape.rank()).map(|own| if own == axis { shape[axis] } else { 1 }).collect();
    let indices = graph.add(Op::Reshape(along_axis), &[indices])?;
    let last = graph.add(Op::Fill(Scalar::from(shape[axis] as i32 - 1), Shape::default()), &[])?;
    let candidates = graph.add(Op::Select, &[found, indices, last])?;
    reduce_keeping(graph, Reduction::Min, candidates, axis)
}

fn reduce_keeping(graph: &mut Graph, op: Reduction, x: NodeId, axis: usize) -> Result<NodeId> {
    let reduced = graph.add(Op::Reduce(op, axis..axis + 1), &[x])?;
    graph.add(Op::Reshape(graph[x].spec.shape.splice(axis..axis + 1, &[1])), &[reduced])
}
