use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Binary, Compare, DType, Graph, MatMul, Node, NodeId, Op, Rhs, Scalar, Unary};

/// Folds constants, drops operations that do nothing or are not needed, and computes repeated ones once.
pub fn simplify(graph: &Graph) -> Graph {
    let mut seen = FxHashMap::with_capacity_and_hasher(graph.nodes().len(), FxBuildHasher);
    let simplified = graph.rewrite(|graph, _, mut node| {
        absorb_views(graph, &mut node);
        cap_with_minimum(graph, &mut node);
        if let Some(same) = unchanged_input(graph, &node) {
            return Ok(same);
        }
        if let Some(value) = constant(graph, &node) {
            node.op = Op::Fill(value, node.spec.shape.clone());
            node.inputs.clear();
        }
        Ok(*seen.entry(node).or_insert_with_key(|node| graph.push(node.clone())))
    });
    simplified.expect("no rewrite above fails").pruned()
}

/// Lets `node` read through a view that it can express itself.
fn absorb_views(graph: &Graph, node: &mut Node) {
    match &mut node.op {
        Op::Reshape(_) => {
            let input = &graph[node.inputs[0]];
            if let Op::Reshape(_) = input.op {
                node.inputs[0] = input.inputs[0];
            }
        }
        Op::MatMul(layout) if !matches!(layout.rhs, Rhs::Panels(_)) => {
            let mut transposed = [layout.lhs_transposed, layout.rhs == Rhs::Transposed];
            for (input, transposed) in node.inputs.iter_mut().zip(&mut transposed) {
                while swaps_last_axes(&graph[*input].op) {
                    *input = graph[*input].inputs[0];
                    *transposed = !*transposed;
                }
            }
            *layout = MatMul { factors: layout.factors, ..MatMul::transposing(transposed[0], transposed[1]) };
        }
        _ => {}
    }
}

/// `select(x >= limit, limit, x)`, written so for its gradient, is a minimum.
fn cap_with_minimum(graph: &Graph, node: &mut Node) {
    if let (Op::Select, &[reached, limit, x]) = (&node.op, &node.inputs[..])
        && fill(graph, limit).is_some_and(|limit| limit > 0.0)
        && node.spec.dtype.is_float()
        && graph[reached].op == Op::Compare(Compare::GreaterEqual)
        && graph[reached].inputs[..] == [x, limit]
    {
        (node.op, node.inputs) = (Op::Binary(Binary::Minimum), [x, limit][..].into());
    }
}

fn swaps_last_axes(op: &Op) -> bool {
    let Op::Transpose(order) = op else { return false };
    let rank = order.len();
    order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]))
}

/// The input that `node` merely passes on.
fn unchanged_input(graph: &Graph, node: &Node) -> Option<NodeId> {
    let is_one = |index: usize| fill(graph, node.inputs[index]) == Some(1.0);
    let index = match &node.op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Cast(_) | Op::Concat(_) => 0,
        Op::Transpose(order) if order.is_sorted() => 0,
        Op::Slice(spans) if spans.iter().all(|span| span.step == 1) => 0,
        Op::Binary(Binary::Mul | Binary::Div) if is_one(1) => 0,
        Op::Binary(Binary::Mul) if is_one(0) => 1,
        _ => return None,
    };
    Some(node.inputs[index]).filter(|&input| graph[input].spec == node.spec)
}

/// The value of a node that is the same everywhere, such as the gradient of a mean.
fn constant(graph: &Graph, node: &Node) -> Option<Scalar> {
    let input = |index: usize| fill(graph, node.inputs[index]);
    // One f64 operation on f32 values, rounded to f32, equals the f32 operation.
    let value = match (&node.op, node.spec.dtype) {
        (op, _) if op.is_view() => input(0)?,
        (Op::Cast(_), _) => input(0)?,
        (Op::Unary(Unary::Neg), DType::F32) => -input(0)?,
        (Op::Binary(Binary::Add), DType::F32) => input(0)? + input(1)?,
        (Op::Binary(Binary::Sub), DType::F32) => input(0)? - input(1)?,
        (Op::Binary(Binary::Mul), DType::F32) => input(0)? * input(1)?,
        (Op::Binary(Binary::Div), DType::F32) => input(0)? / input(1)?,
        _ => return None,
    };
    Some(Scalar::new(value, node.spec.dtype))
}

fn fill(graph: &Graph, id: NodeId) -> Option<f64> {
    match graph[id].op {
        Op::Fill(value, _) => Some(value.to_f64()),
        _ => None,
    }
}
