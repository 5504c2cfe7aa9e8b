use std::mem;

use smallvec::SmallVec;

use super::in_place::can_fail;
use super::{Kernel, Views};
use crate::{NodeId, Op, Update};

/// Kernels in the order in which they run.
pub struct Schedule {
    /// Each comes after those that it reads.
    pub kernels: Vec<Kernel>,
    /// For each update, whether its kernel may overwrite the input: nothing can fail afterwards, and nothing
    /// needs the old value. The others must be copied over at the end.
    pub in_place: Vec<bool>,
}

/// Orders kernels as their nodes were written, but holds each update back until it can be done in place.
pub fn schedule(views: &Views, mut kernels: Vec<Kernel>) -> Schedule {
    let graph = &views.graph;
    let mut kernel_of = vec![None; graph.nodes().len()];
    // Each node's readers, and whether they read every element only at their own position.
    let mut readers = vec![SmallVec::<[_; 2]>::new(); graph.nodes().len()];
    let mut needs = vec![Vec::new(); kernels.len()];
    for (index, kernel) in kernels.iter().enumerate() {
        for id in kernel.nodes() {
            kernel_of[id] = Some(index);
            for (position, operand) in views.operands(id).into_iter().enumerate() {
                let is_table = position == 0 && matches!(graph[id].op, Op::Scatter { .. });
                readers[operand.node]
                    .push((id, (is_table || views.is_elementwise(id)) && views.is_whole(&operand)));
                needs[index].push(operand.node);
            }
        }
    }
    let needs: Vec<Vec<_>> =
        needs.iter().map(|ids| ids.iter().filter_map(|&id| kernel_of[id]).collect()).collect();
    let kernel_of = |id: NodeId| kernel_of[id].expect("readers and results are computed");
    let fallible = || (0..graph.nodes().len()).filter(|&id| can_fail(graph, id));

    let written: Vec<_> =
        kernels.iter().map(|kernel| kernel.anchor.or(kernel.chain.last().copied())).collect();
    let mut priority: Vec<_> = written.iter().map(|&position| (position, false)).collect();
    let last_fallible = fallible().next_back();
    for update in graph.updates() {
        let last_reader = readers[update.input].iter().map(|&(id, _)| written[kernel_of(id)]).max().flatten();
        let priority = &mut priority[kernel_of(update.value)];
        *priority = (priority.0.max(last_reader).max(last_fallible), true);
    }
    let mut wishes: Vec<_> = (0..kernels.len()).collect();
    wishes.sort_by_key(|&index| priority[index]);
    let order = dependencies_first(&wishes, &needs);

    let mut turn = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &index)| turn[index] = position);
    let turn_of = |id: NodeId| turn[kernel_of(id)];
    let last_failure = fallible().map(turn_of).max();
    let in_place = graph.updates().iter().map(|&Update { input, value }| {
        let done = |&(reader, aligned): &(NodeId, bool)| {
            let earlier_in_chain =
                aligned && (reader == value || views.is_elementwise(value) && reader < value);
            turn_of(reader) < turn_of(value) || (turn_of(reader) == turn_of(value) && earlier_in_chain)
        };
        last_failure < Some(turn_of(value)) && readers[input].iter().all(done)
    });
    let in_place = in_place.collect();
    Schedule { kernels: order.iter().map(|&index| mem::take(&mut kernels[index])).collect(), in_place }
}

/// `wishes`, with whatever each needs moved before it. A loop, as graphs can be deeper than the stack.
fn dependencies_first(wishes: &[usize], needs: &[Vec<usize>]) -> Vec<usize> {
    let mut order = Vec::with_capacity(wishes.len());
    let mut visited = vec![false; wishes.len()];
    let mut stack: Vec<_> = wishes.iter().rev().map(|&index| (index, false)).collect();
    while let Some((index, ready)) = stack.pop() {
        if ready {
            order.push(index);
        } else if !mem::replace(&mut visited[index], true) {
            stack.push((index, true));
            stack.extend(needs[index].iter().map(|&need| (need, false)));
        }
    }
    order
}
