//! The gradients of the operations that have kernels for them.

use quadrel_graph::{
    Attention, AttentionPart, CellKind, Conv, Error, Op, Recurrent, RecurrentPart, Role, Sweeps,
};

use crate::Tensor;
use crate::dispatch::apply;

/// The gradient of one tensor of a convolution is that convolution again, with `dy` in place of its result.
pub fn conv(conv: &Conv, inputs: &[Tensor], index: usize, dy: &Tensor) -> Tensor {
    let gives = conv.gives.others()[index];
    let factors = gives.others().map(|role: Role| if role == conv.gives { dy } else { &inputs[1 - index] });
    apply(dy.device(), Op::Conv(Conv { gives, ..conv.clone() }), &factors)
}

pub fn max_pool(sweeps: &Sweeps, x: &Tensor, dy: &Tensor) -> Tensor {
    let winners = x.stop_gradient().apply(Op::MaxPool { sweeps: sweeps.clone(), winners: true });
    apply(dy.device(), Op::Unpool(sweeps.clone()), &[&winners, dy])
}

pub fn unpool(winners: &Tensor, dy: &Tensor) -> Tensor {
    let in_line = |x: &Tensor| x.reshaped(x.shape().around(1..x.rank() - 1).into());
    in_line(dy).take_along_axis(&in_line(winners), 1).reshaped(winners.shape().clone())
}

pub fn attention(attention: Attention, inputs: &[Tensor], index: usize, y: &Tensor, dy: &Tensor) -> Tensor {
    if attention.part != AttentionPart::Output {
        return late_tape("attention", dy);
    }
    let part =
        [AttentionPart::QueryGradient, AttentionPart::KeyGradient, AttentionPart::ValueGradient][index];
    let inputs: Vec<_> = inputs.iter().chain([y, dy]).collect();
    apply(dy.device(), Op::Attention(Attention { part, ..attention }), &inputs)
}

pub fn recurrent(
    recurrent: Recurrent,
    inputs: &[Tensor],
    index: usize,
    states: &Tensor,
    dy: &Tensor,
) -> Tensor {
    if recurrent.part != RecurrentPart::States {
        return late_tape("recurrent", dy);
    }
    let compute =
        |part, inputs: &[&Tensor]| apply(dy.device(), Op::Recurrent(Recurrent { part, ..recurrent }), inputs);
    let gates = compute(RecurrentPart::Gates, &inputs.iter().collect::<Vec<_>>());
    let back = |part| compute(part, &[states, &gates, &inputs[1], &inputs[4], dy]);
    let rows = |x: Tensor| x.reshaped(x.shape().around(0..2)[1..].into());
    let product = match recurrent.cell {
        CellKind::Gru => RecurrentPart::ProductGradient,
        CellKind::Simple | CellKind::Lstm => RecurrentPart::InputGradient,
    };
    match index {
        0 => back(RecurrentPart::InputGradient),
        1 => rows(states.slice((0, ..-1))).matmul_transposed(&rows(back(product)), true, false),
        2 => back(product).sum([0, 1]),
        _ => back(RecurrentPart::InitialGradient),
    }
}

/// Under nested tapes these operations are written out as their formulas, so only a tape that came late meets their gradients.
fn late_tape(op: &str, dy: &Tensor) -> Tensor {
    dy.misused(Error::op(op, "to differentiate its gradient, start both tapes before it is computed"))
}
