use crate::{Compare, Graph, NodeId, Op, Result};

/// Applies the gradient of a ReLU before that of the max pool that follows it. Only winners have a gradient, and the
/// pooled tensor holds their values, so the large tensor need not be kept or read again. No result changes.
pub fn mask_before_unpooling(graph: &Graph) -> Result<Graph> {
    let is_fill =
        |graph: &Graph, id: NodeId| matches!(graph[id].op, Op::Fill(..)) && graph[id].spec.shape.rank() == 0;
    let masked = graph.rewrite(|graph, _, node| {
        if let (Op::Select, &[passes, unpooled, zero]) = (&node.op, &node.inputs[..])
            && graph[zero].op == Op::Fill(0.0.into(), [].into())
            && let (Op::Unpool(sweeps), &[winners, gradient]) =
                (graph[unpooled].op.clone(), &graph[unpooled].inputs[..])
            && graph[winners].op == (Op::MaxPool { sweeps: sweeps.clone(), winners: true })
            && let (Op::Compare(Compare::Greater), &[y, threshold]) =
                (&graph[passes].op, &graph[passes].inputs[..])
            && y == graph[winners].inputs[0]
            && is_fill(graph, threshold)
        {
            let pooled = graph.add(Op::MaxPool { sweeps: sweeps.clone(), winners: false }, &[y])?;
            let passes = graph.add(Op::Compare(Compare::Greater), &[pooled, threshold])?;
            let gradient = graph.add(Op::Select, &[passes, gradient, zero])?;
            return graph.add(Op::Unpool(sweeps), &[winners, gradient]);
        }
        graph.keep(node)
    })?;
    Ok(masked.without_unused())
}
