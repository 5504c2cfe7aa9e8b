//! What an operation needs of its inputs to give some lines of one image: a range of the second axis.

use std::ops::Range;

use quadrel_graph::{Conv, Graph, Node, Op, Role, Shape, Span, Sweep, Sweeps};

use super::body::Cut;
use crate::gemm::Words;
use crate::native::{Packed, Special};

/// The operation that gives these lines, which have this shape, and what it takes of each input.
pub fn rule(graph: &Graph, node: &Node, lines: Range<usize>, shape: &Shape) -> Option<(Op, Vec<Cut>)> {
    let (Node { op, inputs, spec }, own) = (node, Cut::lines(lines.clone()));
    let input = |index: usize| &graph[inputs[index]].spec.shape;
    let has_lines = |input: &Shape| input.get(..2) == spec.shape.get(..2);
    let windowed = |sweeps: &Sweeps, pool: usize, op: &dyn Fn(Sweeps) -> Op| {
        let (mut sweeps, (sweep, read)) =
            (sweeps.clone(), window(sweeps.0[0], pool * lines.start..pool * lines.end)?);
        sweeps.0[0] = sweep;
        Some((op(sweeps), [Cut::lines(read), Cut::Whole][..inputs.len()].to_vec()))
    };
    match op {
        _ if op.is_elementwise() => {
            let cut = |input: &Shape| {
                if input.rank() == shape.rank() && has_lines(input) { own } else { Cut::Whole }
            };
            Some((op.clone(), (0..inputs.len()).map(|index| cut(input(index))).collect()))
        }
        &Op::Fill(value, _) => Some((Op::Fill(value, shape.clone()), Vec::new())),
        Op::Reshape(_) if has_lines(input(0)) => Some((Op::Reshape(shape.clone()), vec![own])),
        Op::Reduce(_, Range { start: 2.., .. }) | Op::Concat(2..) => {
            Some((op.clone(), vec![own; inputs.len()]))
        }
        Op::Paste(spans) if spans[0] == (0..spec.shape[0]).into() && spans[1].step == 1 => {
            let Span { start, len, .. } = spans[1];
            let covered = lines.start.max(start)..lines.end.min(start + len);
            (!covered.is_empty()).then(|| {
                let from = |first: usize| covered.start - first..covered.end - first;
                let spans = [&[(0..1).into(), from(lines.start).into()], &spans[2..]].concat();
                (Op::Paste(spans), vec![own, Cut::lines(from(start))])
            })
        }
        // A single row would be added up in another order.
        Op::MatMul(layout)
            if !layout.lhs_transposed
                && layout.rhs_dims(input(1)).0.rank() == 0
                && shape.count() > shape[shape.rank() - 1] =>
        {
            Some((op.clone(), vec![own, Cut::Whole]))
        }
        Op::MaxPool { sweeps, winners: false } => {
            windowed(sweeps, 1, &|sweeps| Op::MaxPool { sweeps, winners: false })
        }
        Op::Conv(conv @ Conv { gives: Role::Output, .. }) => {
            windowed(&conv.sweeps, 1, &|sweeps| Op::Conv(Conv { sweeps, ..*conv }))
        }
        Op::Native(native) => match Special::of(native) {
            Special::Conv(packed @ Packed { conv, pool, .. }) => windowed(&conv.sweeps, *pool, &|sweeps| {
                Special::Conv(Packed { conv: Conv { sweeps, ..*conv }, ..packed.clone() }).into()
            }),
            Special::Words(Words { axis: 2.., .. }) => Some((op.clone(), vec![own])),
            _ => None,
        },
        _ => None,
    }
}

/// The sweep that gives just these outputs, and the inputs that it reads, unless it reads only padding.
fn window(sweep: Sweep, outputs: Range<usize>) -> Option<(Sweep, Range<usize>)> {
    let (part, start) = (Sweep { output: outputs.len(), ..sweep }, outputs.start * sweep.stride);
    let [first, end] =
        [start, start + part.reach()].map(|padded| padded.saturating_sub(sweep.before).min(sweep.input));
    (first < end).then(|| {
        (Sweep { input: end - first, before: sweep.before.saturating_sub(start), ..part }, first..end)
    })
}

/// The lines that an operation computes together, and rounds differently if they start elsewhere.
pub fn grain(op: &Op) -> usize {
    match op {
        Op::Native(native) => match Special::of(native) {
            Special::Conv(Packed { tiling: Some(tiling), pool, .. }) => *tiling as usize / pool,
            _ => 1,
        },
        _ => 1,
    }
}
