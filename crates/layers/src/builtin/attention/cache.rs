//! The keys and values of earlier calls.

use quadrel_core_tensor::{DType, Result, Tensor};

use crate::{Cloner, Field, State, Visitor};

/// Its shapes are fixed and its length is a tensor, so one plan serves every step of a sequence.
#[derive(Default)]
pub struct Cache {
    /// The keys and the values, each `[batch, capacity, groups, width]`.
    projected: [State; 2],
    /// `[batch, capacity]`: 0 for padding, and for the places that are still free. Files keep no bools.
    mask: State,
    length: State,
}

/// What a cache holds after a call.
pub struct Held {
    pub projected: [Tensor; 2],
    pub mask: Tensor,
    /// The place of the call's first step.
    pub start: Tensor,
}

impl Cache {
    /// Appends `[batch, steps, groups, width]` keys and values, which are padding where any of `masks` is false.
    pub fn extend(&self, [key, value]: &[Tensor; 2], masks: &[Tensor], capacity: usize) -> Result<Held> {
        let (batch, steps, device) = (key.dim(0), key.dim(1), key.device());
        let start = self.length.get(&Tensor::full([], 0, device))?;
        let places = Tensor::arange(steps, device) + &start;
        let append = |state: &State, new: &Tensor| -> Result<Tensor> {
            let like = new.slice((.., ..1)).broadcast_to(new.shape().splice(1..2, &[capacity]));
            let all = state.get(&like)?.scatter(&places, new, 1);
            state.set(&all).map(|()| all)
        };
        let mask = masks.iter().fold(Tensor::full([batch, steps], true, device), |all, mask| all & mask);
        let projected = [append(&self.projected[0], key)?, append(&self.projected[1], value)?];
        let mask = append(&self.mask, &mask.cast(DType::I32))?.cast(DType::Bool);
        self.length.set(&(&start + steps as i32))?;
        Ok(Held { projected, mask, start })
    }
}

impl Field for Cache {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        let Self { projected: [keys, values], mask, length } = self;
        for (own, state) in [("keys", keys), ("values", values), ("mask", mask), ("length", length)] {
            state.visit_as(&format!("{name}/{own}"), visitor);
        }
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        Self {
            projected: self.projected.clone_field(cloner),
            mask: cloner.state(&self.mask),
            length: cloner.state(&self.length),
        }
    }
}
