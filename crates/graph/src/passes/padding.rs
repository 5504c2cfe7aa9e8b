use crate::{Conv, Graph, Node, Op, Result, Role, Span, Sweep};

/// Makes a convolution read an image in place of a copy that is padded with zeros.
pub fn absorb_padding(graph: &Graph) -> Result<Graph> {
    let absorbed = graph.rewrite(|graph, _, mut node| {
        if let Op::Conv(Conv { sweeps, gives: Role::Output | Role::Kernel, .. }) = &mut node.op
            && let Node { op: Op::Paste(spans), inputs, spec } = &graph[node.inputs[0]]
            && matches!(graph[inputs[0]].op, Op::Fill(value, _) if value == 0.0.into())
            && [0, spans.len() - 1].into_iter().all(|axis| spans[axis] == Span::from(0..spec.shape[axis]))
            && spans.iter().all(|span| span.step == 1 && span.len > 0)
        {
            for (sweep, span) in sweeps.0.iter_mut().zip(&spans[1..]) {
                *sweep = Sweep { input: span.len, before: sweep.before + span.start, ..*sweep };
            }
            node.inputs[0] = inputs[1];
        }
        graph.keep(node)
    })?;
    Ok(absorbed.without_unused())
}
