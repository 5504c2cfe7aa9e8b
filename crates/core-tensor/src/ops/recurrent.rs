//! The recurrent cells that backends run as one kernel. The recurrent layers are built on this.

use quadrel_graph::{CellKind, Op, Recurrent, RecurrentPart, Result, Squash};

use crate::dispatch::{apply, has_kernel};
use crate::{Outputs, Tensor, checked, eager};

/// A recurrent cell whose steps a backend can fuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recurrence {
    /// The formula of a step.
    pub cell: CellKind,
    /// What the candidate state passes through.
    pub activation: Squash,
    /// What the gates pass through.
    pub gate: Squash,
}

impl Recurrence {
    /// Each state before the first step and after every one, as `[states, 1 + steps, batch, units]`.
    ///
    /// `x [steps, batch, gates * units]` is the input, already projected. The first state is multiplied by
    /// `kernel [units, gates * units]`, and `bias` is added to that. `initial` is `[states, batch, units]`. Where a bool
    /// `mask [steps, batch]` is false, the states stay as they are.
    pub fn run(
        self,
        x: &Tensor,
        kernel: &Tensor,
        bias: Option<&Tensor>,
        initial: &Tensor,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        checked(|| {
            let Self { cell, activation, gate } = self;
            let bias = bias.cloned().unwrap_or_else(|| Tensor::zeros([kernel.dim(-1)], x.device()));
            let unmasked = || Tensor::full([x.dim(0), x.dim(1)], true, x.device());
            let inputs = [x, kernel, &bias, initial, &mask.cloned().unwrap_or_else(unmasked)];
            let op = Op::Recurrent(Recurrent { cell, activation, gate, part: RecurrentPart::States });
            eager::infer(&op, &inputs)?;
            if has_kernel(&op, &inputs) {
                return Ok(apply(x.device(), op, &inputs));
            }

            let mut history = vec![Outputs::from_vec(initial.unstack(0))];
            for (step, x) in x.unstack(0).iter().enumerate() {
                let states = &history[step];
                let products = split_gates(cell, &(states[0].matmul(kernel) + &bias));
                let product = |gate: usize, reset: Option<&Tensor>| {
                    reset.into_iter().fold(products[gate].clone(), |x, reset| x * reset)
                };
                let mut next =
                    cell_step(cell, x, product, states, |x| squash(activation, x), |x| squash(gate, x));
                if let Some(mask) = mask.map(|mask| mask.slice(step).expand_dims(-1)) {
                    next = next.iter().zip(states).map(|(new, old)| mask.select(new, old)).collect();
                }
                history.push(next);
            }
            let state = |index: usize| Tensor::stack(history.iter().map(|states| &states[index]), 0);
            Tensor::stack((0..cell.states()).map(state).collect::<Result<Vec<_>>>()?, 0)
        })
    }
}

/// Each gate's part of a tensor that has them side by side along its last axis.
#[track_caller]
pub fn split_gates(cell: CellKind, x: &Tensor) -> Vec<Tensor> {
    x.split(vec![x.dim(-1) / cell.gates(); cell.gates()], -1)
}

/// The next states of a cell, from the projection `x` of its input. `product` gives one gate's projection of the first
/// state. For a GRU's candidate it also gets the reset gate, to apply before or after projecting.
#[track_caller]
pub fn cell_step(
    cell: CellKind,
    x: &Tensor,
    product: impl Fn(usize, Option<&Tensor>) -> Tensor,
    states: &[Tensor],
    activation: impl Fn(&Tensor) -> Tensor,
    gate: impl Fn(&Tensor) -> Tensor,
) -> Outputs {
    let x = split_gates(cell, x);
    let z = |index: usize| &x[index] + product(index, None);
    match cell {
        CellKind::Simple => activation(&z(0)).into(),
        CellKind::Lstm => {
            let carry = gate(&z(1)) * &states[1] + gate(&z(0)) * activation(&z(2));
            [gate(&z(3)) * activation(&carry), carry].into_iter().collect()
        }
        CellKind::Gru => {
            let (update, reset) = (gate(&z(0)), gate(&z(1)));
            let candidate = activation(&(&x[2] + product(2, Some(&reset))));
            (&update * &states[0] + (1.0 - &update) * candidate).into()
        }
    }
}

fn squash(squash: Squash, x: &Tensor) -> Tensor {
    match squash {
        Squash::Linear => x.clone(),
        Squash::Relu => x.relu(),
        Squash::Tanh => x.tanh(),
        Squash::Sigmoid => x.sigmoid(),
        Squash::HardSigmoid(slope) => {
            let line = x * slope.to_f64() as f32 + 0.5;
            line.greater_equal(1.0).select(1.0, line.relu())
        }
    }
}
