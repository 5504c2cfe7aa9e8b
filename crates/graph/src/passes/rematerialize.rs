use crate::{Binary, Graph, Node, NodeId, Op};

/// The most operations that are repeated in place of one load.
const MAX_REPEATED: usize = 2;
/// A smaller tensor stays in the nearest caches, where storing it costs less than computing it twice.
const MIN_BYTES: usize = 64 << 10;

/// Gives each reader of a shifted or scaled tensor, such as `x - mean`, its own copy of that arithmetic, so that only
/// `x` is stored. It undoes the merging of repeats, so it comes after [`simplify`](super::simplify).
pub fn rematerialize(graph: &Graph) -> Graph {
    let readers = graph.reader_counts();
    // How many operations lead to each node from one that is stored anyway; 0 if it is not worth repeating.
    let mut repeated = vec![0; readers.len()];
    for (id, node) in graph.nodes().iter().enumerate() {
        if let Some(base) = scaled_or_shifted(graph, node)
            && (repeated[base] > 0 || readers[base] > 1)
            && repeated[base] < MAX_REPEATED
        {
            repeated[id] = repeated[base] + 1;
        }
    }
    let copied = graph.rewrite(|new, id, mut node| {
        let old = &graph[id].inputs;
        for index in 0..old.len() {
            node.inputs[index] = match old[..index].iter().position(|&earlier| earlier == old[index]) {
                Some(earlier) => node.inputs[earlier],
                None if node.op.is_elementwise() => copy(new, node.inputs[index], repeated[old[index]]),
                None => node.inputs[index],
            };
        }
        Ok(new.push(node))
    });
    copied.expect("no rewrite above fails").without_unused()
}

/// The first input, if the second is a small one that it is scaled or shifted by.
fn scaled_or_shifted(graph: &Graph, node: &Node) -> Option<NodeId> {
    let (Op::Binary(Binary::Add | Binary::Sub | Binary::Mul), &[base, by]) = (&node.op, &node.inputs[..])
    else {
        return None;
    };
    let bytes = node.spec.bytes();
    (bytes >= MIN_BYTES && graph[base].spec == node.spec && graph[by].spec.bytes() <= bytes / 8)
        .then_some(base)
}

fn copy(graph: &mut Graph, id: NodeId, operations: usize) -> NodeId {
    if operations == 0 {
        return id;
    }
    let mut node = graph[id].clone();
    node.inputs[0] = copy(graph, node.inputs[0], operations - 1);
    graph.push(node)
}
