//! Max pooling inside the convolution that feeds it, so that the larger tensor never leaves the registers.

use quadrel_graph::{Binary, Graph, Node, NodeId, Op, Result, Sweep, Sweeps, Unary};

use crate::native::{Packed, Special};

/// With more weights for each filter, the pool is a small part of the work, and not worth a lower register tile.
const MAX_DEPTH: usize = 256;

/// Moves each pool of disjoint pairs or squares into the convolution before it, past a bias and a ReLU, which keep their inputs' order.
pub fn pool_in_convolutions(graph: &Graph) -> Result<Graph> {
    let readers = graph.reader_counts();
    // Whether a node is a convolution or follows from one in that way, and has a single reader.
    let mut can_pool = vec![false; readers.len()];
    let pooled = graph.rewrite(|new, id, node| {
        let follows = graph[id].inputs.first().is_some_and(|&input| can_pool[input]);
        can_pool[id] = readers[id] == 1
            && match &node.op {
                Op::Native(native) => matches!(Special::of(native), Special::Conv(Packed { pool: 1, .. })),
                _ => follows && keeps_order(new, &node),
            };
        match &node.op {
            Op::MaxPool { sweeps, winners: false } if follows => {
                pooled(new, node.inputs[0], sweeps)?.map_or_else(|| new.keep(node.clone()), Ok)
            }
            _ => new.keep(node),
        }
    })?;
    Ok(pooled.without_unused())
}

fn keeps_order(graph: &Graph, Node { op, inputs, spec }: &Node) -> bool {
    let is_row = |id: NodeId| graph[id].spec.shape.iter().rev().skip(1).all(|&len| len == 1);
    matches!(op, Op::Unary(Unary::Relu) | Op::Binary(Binary::Add))
        && graph[inputs[0]].spec == *spec
        && inputs[1..].iter().all(|&input| is_row(input))
}

/// Node `id` again, pooled, if its convolution can do that.
fn pooled(graph: &mut Graph, id: NodeId, sweeps: &Sweeps) -> Result<Option<NodeId>> {
    let Node { mut op, mut inputs, .. } = graph[id].clone();
    if let Op::Native(native) = &op
        && let Special::Conv(mut packed) = Special::of(native).clone()
    {
        let halves = |it: &Sweep| {
            (it.size, it.stride, it.dilation, it.before) == (2, 2, 1, 0) && it.reach() <= it.input
        };
        let pays = packed.tiling.is_some() || packed.panels[1] <= MAX_DEPTH;
        if !pays || sweeps.0.len() > 2 || !sweeps.0.iter().all(halves) || graph[id].spec.bytes() == 0 {
            return Ok(None);
        }
        packed.pool = 2;
        packed
            .conv
            .sweeps
            .0
            .iter_mut()
            .zip(&sweeps.0)
            .for_each(|(sweep, pool)| sweep.output = pool.output * pool.size);
        op = Special::Conv(packed).into();
    } else {
        let Some(first) = pooled(graph, inputs[0], sweeps)? else { return Ok(None) };
        inputs[0] = first;
    }
    graph.add(op, &inputs).map(Some)
}
