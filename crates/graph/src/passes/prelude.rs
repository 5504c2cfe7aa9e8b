use crate::{Graph, NodeId, Op, Source};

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

/// Splits off what depends only on weights, as preludes that share no weight, so that a change to one weight
/// reruns only its own.
///
/// The rest takes all the preludes' outputs in order, then the held inputs, then the arguments.
pub fn split_prelude(graph: &Graph) -> (Vec<Graph>, Graph) {
    let origins = Origins::new(graph);
    let hoisted = hoisted_nodes(graph, &origins);
    let mut reached = vec![false; hoisted.len()];
    let results = graph.outputs.iter().chain(graph.updates().iter().map(|update| &update.value));
    results.for_each(|&id| reached[id] = true);
    for (id, node) in graph.nodes().iter().enumerate().rev() {
        if reached[id] && !hoisted[id] {
            node.inputs.iter().for_each(|&input| reached[input] = true);
        }
    }

    let mut stored: Vec<_> = (0..hoisted.len()).filter(|&id| reached[id] && hoisted[id]).collect();
    stored.sort_by_cached_key(|&id| origins.group(id));
    let groups = stored.chunk_by(|&a, &b| origins.group(a) == origins.group(b));
    let preludes = groups.map(|outputs| graph.extract(outputs)).collect();

    let mut sources = vec![None; hoisted.len()];
    stored.iter().enumerate().for_each(|(index, &id)| sources[id] = Some(Source::Prelude(index)));
    let rest = graph.rewrite(|rest, id, node| match sources[id] {
        Some(source) => Ok(rest.input(source, node.spec)),
        None => Ok(rest.push(node)),
    });
    let rest = rest.expect("no rewrite above fails").pruned();
    let mut order: Vec<_> = (0..rest.nodes().len()).collect();
    order.sort_by_key(|&id| match rest[id].op {
        Op::Input(source) => (false, Some(source)),
        _ => (true, None),
    });
    (preludes, rest.reordered(order.into_iter()))
}

/// The stable nodes that are worth storing: those that derive from a weight and are no cheap view of it.
fn hoisted_nodes(graph: &Graph, origins: &Origins) -> Vec<bool> {
    let worth_storing =
        |id: NodeId| !matches!(graph[id].op, Op::Input(_) | Op::Reshape(_) | Op::Broadcast(_) | Op::Slice(_));
    (0..graph.nodes().len()).map(|id| origins.group(id).is_some() && worth_storing(id)).collect()
}

/// A union-find over the stable nodes that derive from weights.
struct Origins(Vec<Option<NodeId>>);

impl Origins {
    fn new(graph: &Graph) -> Self {
        let stable = stable_nodes(graph);
        let mut origins = Self(vec![None; stable.len()]);
        for (id, node) in graph.nodes().iter().enumerate().filter(|&(id, _)| stable[id]) {
            let groups: Vec<_> = node.inputs.iter().filter_map(|&input| origins.group(input)).collect();
            let root = groups.iter().copied().min().or(matches!(node.op, Op::Input(_)).then_some(id));
            groups.into_iter().chain([id]).for_each(|member| origins.0[member] = root);
        }
        origins
    }

    /// The first weight of the node's group, if it has one.
    fn group(&self, mut id: NodeId) -> Option<NodeId> {
        while self.0[id]? != id {
            id = self.0[id]?;
        }
        Some(id)
    }
}
