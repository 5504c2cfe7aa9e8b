use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::RNNCell;
use crate::masks::covering;
use crate::{Call, expect};

/// A sequence for [`RNNCell::run`] to go through, already in the order of its steps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Steps {
    /// `[batch, steps, ...]`, with at least one step.
    pub x: Tensor,
    /// `[batch, steps]`. Where it is false the states stay as they are, and the last output is repeated.
    pub mask: Option<Tensor>,
    /// The states before the first step.
    pub states: Outputs,
    /// Whether the output is that of every step, or only of the last.
    pub return_sequences: bool,
    /// Whether to keep to ordinary operations.
    pub unroll: bool,
}

impl Steps {
    /// Calls `step` with each step's input and the states. It returns, as this does, the output and then each state.
    pub fn for_each(&self, step: impl FnMut(&Tensor, &[Tensor]) -> Result<Outputs>) -> Result<Outputs> {
        self.for_each_of(&unstacked(&self.x, 1)?, step)
    }

    pub(super) fn for_each_of(
        &self,
        inputs: &[Tensor],
        mut step: impl FnMut(&Tensor, &[Tensor]) -> Result<Outputs>,
    ) -> Result<Outputs> {
        let (mut outputs, mut states) = (Vec::<Tensor>::new(), self.states.clone());
        for (index, x) in inputs.iter().enumerate() {
            let mut next = step(x, &states)?;
            let fits = !next.is_empty() && specs_match(&next[1..], &states);
            expect::that(
                fits,
                "cell",
                format_args!("an output and then states of {}", specs(&states)),
                format_args!("{}", specs(&next)),
            )?;
            if let Some(mask) = self.mask.as_ref().map(|mask| mask.slice((.., index))) {
                let output = outputs.last().cloned().unwrap_or_else(|| next[0].zeros_like());
                for (new, old) in next.iter_mut().zip([&output].into_iter().chain(&states)) {
                    *new = spread(&mask, new)?.select(&*new, old);
                }
            }
            if !self.return_sequences {
                outputs.clear();
            }
            outputs.push(next.remove(0));
            states = next;
        }
        let output = if self.return_sequences { Tensor::stack(outputs, 1)? } else { outputs.remove(0) };
        Ok([output].into_iter().chain(states).collect())
    }
}

/// The `forward` of a cell that has a `run` of its own: a sequence of one step.
pub fn single_step(cell: &impl RNNCell, call: &Call<'_>) -> Result<Outputs> {
    let (x, states) = (call.all_inputs()[0], &call.all_inputs()[1..]);
    expect::floats(x, 2.., "batch, features")?;
    let x = x.expand_dims(1);
    let states = given_states(states, &cell.get_initial_state(call, &x)?)?;
    cell.run(call, &Steps { x, mask: None, states, return_sequences: false, unroll: true })
}

/// The states that came as inputs, which must be like those that the cell would start with.
pub fn given_states(given: &[&Tensor], own: &[Tensor]) -> Result<Outputs> {
    let given: Outputs = given.iter().copied().cloned().collect();
    let fits = specs_match(&given, own);
    expect::that(fits, "initial_state", specs(own), format_args!("{}", specs(&given)))?;
    Ok(given)
}

/// A mask with as many axes as `x`.
pub fn spread(mask: &Tensor, x: &Tensor) -> Result<Tensor> {
    let wanted = format_args!("one with the leading axes of {}", x.shape());
    expect::that(x.shape().starts_with(mask.shape()), "mask", wanted, format_args!("{}", mask.shape()))?;
    Ok(covering(mask, x.rank()))
}

/// [`Tensor::unstack`], by halves. The gradient of a slice is as large as what it was cut from, so cutting every step
/// from the whole would take time quadratic in the steps.
pub fn unstacked(x: &Tensor, axis: usize) -> Result<Vec<Tensor>> {
    const FEW: usize = 4;
    const MAX_STEPS: usize = 1 << 16;

    let (len, wanted) = (x.dim(axis), format_args!("at most {MAX_STEPS} steps, since they are unrolled"));
    expect::that(len <= MAX_STEPS, "input", wanted, len)?;
    if len <= FEW {
        return Ok(x.unstack(axis));
    }
    let halves = x.split([len / 2, len.div_ceil(2)], axis);
    Ok(halves.iter().map(|half| unstacked(half, axis)).collect::<Result<Vec<_>>>()?.concat())
}

fn specs_match(these: &[Tensor], those: &[Tensor]) -> bool {
    these.iter().map(Tensor::spec).eq(those.iter().map(Tensor::spec))
}

fn specs(tensors: &[Tensor]) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        let specs: Vec<_> = tensors.iter().map(|tensor| tensor.spec().to_string()).collect();
        write!(f, "({})", specs.join(", "))
    })
}
