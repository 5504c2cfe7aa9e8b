use crate::{Graph, Op, Source};

/// For each node, whether it keeps its value from run to run while no variable is assigned from outside.
pub fn stable_nodes(graph: &Graph) -> Vec<bool> {
    let mut stable = vec![true; graph.nodes().len()];
    graph.updates().iter().for_each(|update| stable[update.input] = false);
    for (id, node) in graph.nodes().iter().enumerate() {
        stable[id] &= match node.op {
            Op::Input(source) => !matches!(source, Source::Argument(_)),
            _ => node.inputs.iter().all(|&input| stable[input]),
        };
    }
    stable
}

/// Splits a graph into a prelude, which computes what depends only on weights, and the rest.
///
/// The rest takes the prelude's outputs as its last inputs.
pub fn split_prelude(graph: &Graph) -> (Graph, Graph) {
    let hoisted = hoisted_nodes(graph);
    let mut wanted = vec![false; hoisted.len()];
    let remaining = graph.nodes().iter().zip(&hoisted).filter(|(_, hoisted)| !**hoisted);
    let results = graph.outputs.iter().chain(graph.updates().iter().map(|update| &update.value));
    remaining.flat_map(|(node, _)| &node.inputs).chain(results).for_each(|&id| wanted[id] = hoisted[id]);

    let mut prelude = graph.clone();
    prelude.updates.clear();
    prelude.outputs.clear();
    let rest = graph.rewrite(|rest, id, node| {
        if !wanted[id] {
            return Ok(rest.push(node));
        }
        prelude.outputs.push(id);
        Ok(rest.input(Source::Prelude(prelude.outputs.len() - 1), node.spec))
    });
    let rest = rest.expect("no rewrite above fails").pruned();

    let mut order: Vec<_> = (0..rest.nodes().len()).collect();
    order.sort_by_key(|&id| !matches!(rest[id].op, Op::Input(Source::Argument(_) | Source::Held(_))));
    (prelude.pruned(), rest.reordered(order.into_iter()))
}

/// The stable nodes that are worth storing: those that derive from a weight and are no cheap view of it.
fn hoisted_nodes(graph: &Graph) -> Vec<bool> {
    let stable = stable_nodes(graph);
    let mut from_weights = vec![false; stable.len()];
    let mut hoisted = vec![false; stable.len()];
    for (id, node) in graph.nodes().iter().enumerate() {
        let derived = node.inputs.iter().any(|&input| from_weights[input]);
        from_weights[id] = derived || matches!(node.op, Op::Input(_));
        let free = matches!(node.op, Op::Reshape(_) | Op::Broadcast(_) | Op::Slice(_));
        hoisted[id] = stable[id] && derived && !free;
    }
    hoisted
}
