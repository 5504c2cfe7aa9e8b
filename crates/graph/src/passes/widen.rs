use std::borrow::Cow;

use crate::{DType, Graph, Node, NodeId, Op, Result};

/// Spells out what arithmetic on narrow types means. Afterwards such values are only moved, or cast to and from the type
/// that they are computed in.
pub fn widen(graph: &Graph) -> Result<Cow<'_, Graph>> {
    if !graph.nodes().iter().any(|node| node.spec.dtype.is_narrow()) {
        return Ok(Cow::Borrowed(graph));
    }
    let widened = graph.rewrite(|new, _, node| {
        let narrow = node.inputs.iter().map(|&input| new[input].spec.dtype).find(|dtype| dtype.is_narrow());
        match (&node.op, narrow) {
            (&Op::Cast(to), _) => new.cast(node.inputs[0], to),
            (op, Some(narrow)) if !op.only_moves() => {
                let Node { op, mut inputs, spec } = node;
                for input in &mut inputs {
                    *input = new.cast(*input, new[*input].spec.dtype.widened())?;
                }
                let result = new.add(op.with_factors(narrow), &inputs)?;
                new.cast(result, spec.dtype)
            }
            _ => new.keep(node),
        }
    })?;
    Ok(Cow::Owned(widened))
}

impl Graph {
    /// Converts a node by way of the types that each end is computed in, unless it has just been widened from `to`.
    pub fn cast(&mut self, id: NodeId, to: DType) -> Result<NodeId> {
        let Node { op, inputs, spec } = &self[id];
        if *op == Op::Cast(to.widened()) && to.is_narrow() && self[inputs[0]].spec.dtype == to {
            return Ok(inputs[0]);
        }
        let mut types = vec![spec.dtype, spec.dtype.widened(), to.widened(), to];
        types.dedup();
        if spec.dtype == to { Ok(id) } else { self.pipe(id, types[1..].iter().copied().map(Op::Cast)) }
    }
}
