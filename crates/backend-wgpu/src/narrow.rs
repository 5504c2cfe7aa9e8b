//! Gives half-precision factors to the products that allow them, which halves what they read.

use quadrel_graph::{DType, Graph, Op, Result};
use rustc_hash::FxHashMap;

pub fn narrow_factors(graph: &Graph) -> Result<Graph> {
    let mut made = FxHashMap::default();
    let narrowed = graph.rewrite(|new, _, mut node| {
        // A depthwise convolution reads each element too few times to repay converting it.
        let is_dense = !matches!(&node.op, Op::Conv(conv) if conv.groups > 1);
        if let dtype @ (DType::F16 | DType::BF16) = node.op.factors()
            && is_dense
        {
            for input in &mut node.inputs {
                let narrow =
                    made.get(&(*input, dtype)).copied().map_or_else(|| new.cast(*input, dtype), Ok)?;
                made.insert((*input, dtype), narrow);
                *input = narrow;
            }
        }
        new.keep(node)
    })?;
    Ok(narrowed.without_unused())
}
