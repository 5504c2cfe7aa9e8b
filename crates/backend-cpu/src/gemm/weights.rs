use quadrel_graph::passes::stable_nodes;
use quadrel_graph::{Graph, MatMul, NodeId, Op, Result, Rhs};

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
            let (_, [depth, columns]) = layout.rhs_dims(&graph[weights].spec.shape);
            let upright = (layout.rhs == Rhs::Transposed).then(|| Op::Transpose([1, 0][..].into()));
            let one_group = upright.into_iter().chain([Op::Reshape([depth, 1, columns].into())]);
            let weights = packed.pipe(node.inputs[1], one_group)?;
            node.inputs[1] = panels(packed, weights, level)?;
            node.op = Op::MatMul(MatMul { rhs: Rhs::Panels(columns), ..layout });
        }
        packed.keep(node)
    })
}

/// Cuts each group of `[depth, groups, columns]` into zero-padded panels, giving `[panels, depth, width]`.
pub fn panels(graph: &mut Graph, weights: NodeId, level: SimdLevel) -> Result<NodeId> {
    let [depth, groups, columns] = graph[weights].spec.shape.around(1..2);
    let width = columns.next_multiple_of(level.lanes()).min(level.width());
    let padded = graph.extend_with_zeros(weights, &[0, 0, columns.next_multiple_of(width) - columns])?;
    let cut = Op::Reshape([depth, groups * columns.div_ceil(width), width].into());
    graph.pipe(padded, [cut, Op::Transpose([1, 0, 2][..].into())])
}
