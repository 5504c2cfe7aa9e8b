use quadrel_graph::passes::stable_nodes;
use quadrel_graph::{DType, Graph, MatMul, NodeId, Op, Result, Rhs, Scalar, Span};

use crate::SimdLevel;

/// Makes each product with a weight matrix read it as panels, which the prelude then builds once.
pub fn pack_weights(graph: &Graph, level: SimdLevel) -> Result<Graph> {
    let stable = stable_nodes(graph);
    graph.rewrite(|packed, id, mut node| {
        if let Op::MatMul(layout) = node.op
            && let [_, weights] = graph[id].inputs[..]
            && stable[weights]
            && !stable[id]
            && let [_, _] = graph[weights].spec.shape[..]
            && graph[weights].spec.bytes() > 0
        {
            let (_, [_, columns]) = layout.rhs_dims(&graph[weights].spec.shape);
            let width = columns.next_multiple_of(level.lanes()).min(level.width());
            node.inputs[1] = panels(packed, node.inputs[1], layout, width)?;
            node.op = Op::MatMul(MatMul { rhs: Rhs::Panels(columns), ..layout });
        }
        packed.keep(node)
    })
}

fn panels(graph: &mut Graph, mut weights: NodeId, layout: MatMul, width: usize) -> Result<NodeId> {
    let (_, [depth, columns]) = layout.rhs_dims(&graph[weights].spec.shape);
    if layout.rhs == Rhs::Transposed {
        weights = graph.add(Op::Transpose([1, 0][..].into()), &[weights])?;
    }
    let count = columns.div_ceil(width);
    if count * width > columns {
        let zeros = graph.add(Op::Fill(Scalar::new(0.0, DType::F32), [depth, count * width].into()), &[])?;
        weights =
            graph.add(Op::Paste(vec![Span::from(0..depth), Span::from(0..columns)]), &[zeros, weights])?;
    }
    let cut = graph.add(Op::Reshape([depth, count, width].into()), &[weights])?;
    graph.add(Op::Transpose([1, 0, 2][..].into()), &[cut])
}
