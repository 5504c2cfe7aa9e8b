//! The gradient of every operation, as tensor arithmetic.
//!
//! Masks and indices are made from constants, so that a higher order finds them to be zero, not blocked.

use std::f32::consts::FRAC_2_SQRT_PI;
use std::ops::Range;

use quadrel_graph::{Binary, DType, Dims, Indexing, MatMul, Op, Reduction, Rhs, Shape, Unary};

use super::fused;
use crate::dispatch::apply;
use crate::{Tensor, with_factors};

/// The gradient of `y = op(inputs)` with respect to the float `inputs[index]`, given the gradient `dy` of `y`.
pub fn gradient(op: &Op, inputs: &[Tensor], index: usize, y: &Tensor, dy: &Tensor) -> Option<Tensor> {
    let x = &inputs[index];
    if x.dtype().is_narrow() && !op.only_moves() && !matches!(op, Op::Cast(_)) {
        let widened = |value: &Tensor| value.cast(value.dtype().widened());
        let (op, inputs) = (op.clone().with_factors(x.dtype()), Vec::from_iter(inputs.iter().map(widened)));
        return Some(gradient(&op, &inputs, index, &widened(y), &widened(dy))?.cast(x.dtype()));
    }
    let constant = |index: usize| inputs[index].stop_gradient();
    Some(match op {
        Op::Input(_) | Op::Fill(..) | Op::Iota(_) | Op::Compare(_) | Op::TopK { .. } | Op::Native(_) => {
            return None;
        }
        Op::Unary(op) => unary(*op, x, y, dy)?,
        Op::Binary(op) => sum_to(binary(*op, &inputs[0], &inputs[1], index == 0, y, dy)?, x.shape()),
        Op::Select if index == 1 => sum_to(constant(0).select(dy, 0.0), x.shape()),
        Op::Select => sum_to(constant(0).select(0.0, dy), x.shape()),
        Op::Cast(_) => dy.cast(x.dtype()),

        Op::Reshape(_) => dy.reshaped(x.shape().clone()),
        Op::Broadcast(_) => sum_to(dy.clone(), x.shape()),
        Op::Transpose(order) => {
            let mut inverse: Dims = (0..order.len()).collect();
            inverse.sort_by_key(|&axis| order[axis]);
            dy.transpose(&inverse[..])
        }
        Op::Slice(spans) => apply(dy.device(), Op::Paste(spans.clone()), &[&x.zeros_like(), dy]),
        Op::Paste(_) if index == 0 => apply(dy.device(), op.clone(), &[dy, &inputs[1].zeros_like()]),
        Op::Paste(spans) => dy.apply(Op::Slice(spans.clone())),
        &Op::Concat(axis) => {
            let start: usize = inputs[..index].iter().map(|earlier| earlier.shape()[axis]).sum();
            dy.narrow(axis, start..start + x.shape()[axis])
        }
        &Op::Gather(indexing) => x.zeros_like().scattered(&constant(1), dy, indexing, true),
        &Op::Scatter { indexing, add } => match (index, add) {
            (0, true) => dy.clone(),
            (0, false) => dy.scattered(&constant(1), &inputs[2].zeros_like(), indexing, false),
            (_, true) => dy.gathered(&constant(1), indexing),
            (_, false) => {
                survivors(y, &constant(1), x, indexing).select(dy.gathered(&constant(1), indexing), 0.0)
            }
        },

        Op::Reduce(op, axes) => reduce(*op, axes.clone(), x, y, dy),
        &Op::Cumsum { axis, reverse } => dy.apply(Op::Cumsum { axis, reverse: !reverse }),
        Op::Softmax { log: false } => (dy - (dy * y).sum_keep_dims(-1)) * y,
        Op::Softmax { log: true } => dy - y.exp() * dy.sum_keep_dims(-1),
        Op::MatMul(layout) => sum_to(matmul(*layout, &inputs[0], &inputs[1], index == 0, dy), x.shape()),

        Op::Conv(conv) => fused::conv(conv, inputs, index, dy),
        Op::MaxPool { sweeps, .. } => fused::max_pool(sweeps, x, dy),
        Op::Unpool(_) => fused::unpool(&constant(0), dy),
        &Op::Attention(attention) => fused::attention(attention, inputs, index, y, dy),
        &Op::Recurrent(recurrent) => fused::recurrent(recurrent, inputs, index, y, dy),
    })
}

fn unary(op: Unary, x: &Tensor, y: &Tensor, dy: &Tensor) -> Option<Tensor> {
    Some(match op {
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round => return None,
        Unary::Copy | Unary::Flush => dy.clone(),
        Unary::Neg => -dy,
        Unary::Abs => x.stop_gradient().sign() * dy,
        // Testing `y` lets the forward pass fuse `x` away instead of storing it.
        Unary::Relu => y.stop_gradient().greater(0.0).select(dy, 0.0),
        Unary::Sqrt => dy / (y * 2.0),
        Unary::Exp => dy * y,
        Unary::Expm1 => dy * x.exp(),
        Unary::Log => dy / x,
        Unary::Log1p => dy / (x + 1.0),
        Unary::Sin => dy * x.cos(),
        Unary::Cos => dy * -x.sin(),
        Unary::Tanh => dy * (1.0 - y.square()),
        Unary::Sigmoid => dy * ((1.0 - y) * y),
        Unary::Erf => dy * ((-x.square()).exp() * FRAC_2_SQRT_PI),
        Unary::ErfInv => dy * (y.square().exp() / FRAC_2_SQRT_PI),
    })
}

fn binary(op: Binary, a: &Tensor, b: &Tensor, left: bool, y: &Tensor, dy: &Tensor) -> Option<Tensor> {
    let is_zero = |x: &Tensor| x.stop_gradient().equal(0.0);
    Some(match (op, left) {
        (Binary::And | Binary::Or | Binary::Xor | Binary::Hash, _) => return None,
        (Binary::Add, _) | (Binary::Sub | Binary::Rem, true) => dy.clone(),
        (Binary::Sub, false) => -dy,
        (Binary::Mul, true) => dy * b,
        (Binary::Mul, false) => dy * a,
        (Binary::Div, true) => dy / b,
        (Binary::Div, false) => -(y / b) * dy,
        (Binary::Rem, false) => ((y - a) / b).stop_gradient().round() * dy,
        // At a base of 0 the formulas give 0 times infinity where the limit is 0.
        (Binary::Pow, true) => dy * b * (is_zero(a) & is_zero(b)).select(1.0, a).pow(b - 1.0),
        (Binary::Pow, false) => dy * y * is_zero(a).select(1.0, a).log(),
        (Binary::Maximum | Binary::Minimum, _) => {
            let [own, other, y] = if left { [a, b, y] } else { [b, a, y] }.map(Tensor::stop_gradient);
            own.equal(&y).select(other.equal(&y).select(0.5, 1.0) * dy, 0.0)
        }
    })
}

fn reduce(op: Reduction, axes: Range<usize>, x: &Tensor, y: &Tensor, dy: &Tensor) -> Tensor {
    let kept = x.shape().splice(axes.clone(), &vec![1; axes.len()]);
    let fold = |op, x: &Tensor| x.apply(Op::Reduce(op, axes.clone())).reshaped(kept.clone());
    let dy = dy.reshaped(kept.clone());
    match op {
        Reduction::Sum => dy.broadcast_to(x.shape()),
        Reduction::Max | Reduction::Min => {
            let winners = x.stop_gradient().equal(y.stop_gradient().reshaped(kept.clone())).cast(DType::F32);
            dy / fold(Reduction::Sum, &winners) * winners
        }
        // The product of the other elements, with the zeros kept out of the division.
        Reduction::Prod => {
            let is_zero = x.stop_gradient().equal(0.0);
            let (nonzero, zero, counted) =
                (is_zero.select(1.0, x), is_zero.select(x, 0.0), is_zero.cast(DType::F32));
            let other_zeros = fold(Reduction::Sum, &counted) - &counted;
            let lone_zero = other_zeros.equal(1.0).select(fold(Reduction::Sum, &zero) - &zero, 0.0);
            fold(Reduction::Prod, &nonzero) / &nonzero * other_zeros.equal(0.0).select(1.0, lone_zero) * dy
        }
    }
}

fn matmul(layout: MatMul, a: &Tensor, b: &Tensor, left: bool, dy: &Tensor) -> Tensor {
    let (a_transposed, b_transposed) = (layout.lhs_transposed, layout.rhs == Rhs::Transposed);
    if !left && b.rank() == 2 && a.rank() > 2 && !a_transposed {
        // One deep product instead of a batch of products and their sum.
        let rows = |x: &Tensor| x.reshaped(x.shape().around(0..x.rank() - 1)[1..].into());
        return matmul(layout, &rows(a), b, left, &rows(dy));
    }
    // A gradient is no whole number.
    let factors = if layout.factors.is_float() { layout.factors } else { DType::F32 };
    with_factors(factors, || match (left, a_transposed, b_transposed) {
        (true, false, _) => dy.matmul_transposed(b, false, !b_transposed),
        (true, true, _) => b.matmul_transposed(dy, b_transposed, true),
        (false, _, false) => a.matmul_transposed(dy, !a_transposed, false),
        (false, _, true) => dy.matmul_transposed(a, true, a_transposed),
    })
}

/// Which of a scatter's updates no later one overwrote.
fn survivors(y: &Tensor, indices: &Tensor, updates: &Tensor, indexing: Indexing) -> Tensor {
    let turns = Tensor::arange(updates.count(), y.device()).reshaped(updates.shape().clone());
    let last_turns = Tensor::full(y.shape(), 0, y.device()).scattered(indices, &turns, indexing, false);
    last_turns.gathered(indices, indexing).equal(turns)
}

/// Undoes broadcasting.
pub fn sum_to(gradient: Tensor, shape: &Shape) -> Tensor {
    if gradient.shape() == shape {
        return gradient;
    }
    let added = gradient.rank() - shape.rank();
    let repeated = |&axis: &usize| axis < added || (shape[axis - added] == 1 && gradient.shape()[axis] != 1);
    let axes: Dims = (0..gradient.rank()).filter(repeated).collect();
    gradient.sum(&axes[..]).reshaped(shape.clone())
}
