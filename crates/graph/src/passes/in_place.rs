use rustc_hash::FxHashMap;

use crate::{Graph, Indexing, NodeId, Op, Result};

/// Checks the indices of each scatter that updates its own table before anything else is computed.
///
/// A run that fails must change no variable, so without this the table would be copied whenever a later node can fail.
pub fn check_scatters_first(graph: &Graph) -> Result<Graph> {
    let mut updates_table = vec![false; graph.nodes().len()];
    for update in graph.updates() {
        updates_table[update.value] |= graph[update.value].inputs.first() == Some(&update.input);
    }
    let mut checks = FxHashMap::default();
    let graph = graph.rewrite(|checked, id, mut node| {
        if let (true, &Op::Scatter { indexing, .. }) = (updates_table[id], &node.op) {
            let key @ (indices, len) = (node.inputs[1], node.spec.shape[indexing.axis]);
            // Picking from `arange(len)` gives the same indices, or the scatter's error.
            node.inputs[1] = match checks.get(&key) {
                Some(&check) => check,
                None => {
                    let all = checked.add(Op::Iota(len), &[])?;
                    checked.add(Op::Gather(Indexing { axis: 0, batch_axes: 0 }), &[all, indices])?
                }
            };
            checks.insert(key, node.inputs[1]);
        }
        checked.keep(node)
    })?;

    let mut is_early: Vec<_> = graph.nodes().iter().map(|node| matches!(node.op, Op::Input(_))).collect();
    checks.values().for_each(|&check| is_early[check] = true);
    for (id, node) in graph.nodes().iter().enumerate().rev() {
        if is_early[id] {
            node.inputs.iter().for_each(|&input| is_early[input] = true);
        }
    }
    let (early, late): (Vec<_>, Vec<_>) = (0..is_early.len()).partition(|&id| is_early[id]);
    Ok(graph.reordered(early.into_iter().chain(late)))
}

/// Whether a node may meet an index that is out of range. Those that were picked from a short enough `arange` are not.
pub(super) fn can_fail(graph: &Graph, id: NodeId) -> bool {
    let input = |id: NodeId, index: usize| graph[id].inputs[index];
    match graph[id].op {
        Op::Scatter { indexing, .. } if matches!(graph[input(id, 1)].op, Op::Gather(_)) => {
            !matches!(graph[input(input(id, 1), 0)].op, Op::Iota(len) if len <= graph[id].spec.shape[indexing.axis])
        }
        ref op => op.is_fallible(),
    }
}
