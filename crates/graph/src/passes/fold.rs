use super::stable_nodes;
use crate::{Binary, Conv, Graph, Node, NodeId, Op, Result, Role, Unary};

/// Moves the scales and shifts of each channel that follow a convolution, as a frozen batch normalization's do, into
/// its kernel and one bias, where a prelude computes them once. It changes rounding.
pub fn fold_into_kernels(graph: &Graph) -> Result<Graph> {
    let (stable, readers) = (stable_nodes(graph), graph.reader_counts());
    // Whether a node is a convolution by stable weights, or that scaled and shifted, and nothing else needs the steps.
    let mut is_affine = vec![false; stable.len()];
    let folded = graph.rewrite(|new, id, node| match (&node.op, &graph[id].inputs[..]) {
        (Op::Conv(Conv { gives: Role::Output, .. }), &[image, kernel]) => {
            is_affine[id] = stable[kernel] && !stable[image];
            new.keep(node)
        }
        (&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)), &[x, row])
            if is_affine[x] && readers[x] == 1 && stable[row] && is_row_of(&graph[row], &graph[x]) =>
        {
            is_affine[id] = true;
            fold(new, op, node.inputs[0], node.inputs[1])
        }
        _ => new.keep(node),
    })?;
    Ok(folded.without_unused())
}

fn is_row_of(row: &Node, x: &Node) -> bool {
    let (row, x) = (&row.spec.shape, &x.spec.shape);
    row.rank() <= x.rank() && row.last() == x.last() && Some(&row.count()) == x.last()
}

/// `x` is a convolution, or the sum of one and a bias. So is the result.
fn fold(graph: &mut Graph, op: Binary, x: NodeId, row: NodeId) -> Result<NodeId> {
    let (mut conv, bias) = match graph[x].op {
        Op::Conv(_) => (x, None),
        _ => (graph[x].inputs[0], Some(graph[x].inputs[1])),
    };
    if op == Binary::Mul {
        let Node { op, inputs, .. } = graph[conv].clone();
        let scaled = graph.add(Op::Binary(Binary::Mul), &[inputs[1], row])?;
        conv = graph.add(op, &[inputs[0], scaled])?;
    }
    let bias = match (bias, op) {
        (Some(bias), _) => graph.add(Op::Binary(op), &[bias, row])?,
        (None, Binary::Add) => row,
        (None, Binary::Sub) => graph.add(Op::Unary(Unary::Neg), &[row])?,
        (None, _) => return Ok(conv),
    };
    graph.add(Op::Binary(Binary::Add), &[conv, bias])
}
