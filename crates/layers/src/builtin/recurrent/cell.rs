use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::Steps;
use crate::{Call, Cloner, Field, Forward, Module, Visitor};

/// One step of an [`RNN`](super::RNN): a module that takes the step's input and then each state, and returns its
/// output and then each new state.
pub trait RNNCell: Module + Erased {
    /// The width of each state.
    fn state_size(&self) -> Vec<usize>;

    /// The states before the first step of the layer's input `x`. The default is `[batch, width]` zeros.
    fn get_initial_state(&self, _call: &Call<'_>, x: &Tensor) -> Result<Outputs> {
        Ok(zero_states(self.state_size(), x))
    }

    /// Goes through a whole sequence, giving the output and then each final state. The default applies the cell to
    /// each step. Replace it to do something once for all steps, such as drawing a dropout mask.
    fn run(&self, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
        steps.for_each(|x, states| self.step(call, &[x].into_iter().chain(states).collect::<Vec<_>>()))
    }
}

pub fn zero_states(widths: Vec<usize>, x: &Tensor) -> Outputs {
    widths.into_iter().map(|width| Tensor::zeros([x.dim(0), width], x.device())).collect()
}

/// What needs a cell's own type, for use behind `dyn`. Every cell has it.
pub trait Erased {
    fn step(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs>;
    fn clone_cell(&self, cloner: &mut Cloner) -> Box<dyn RNNCell>;
}

impl<C: RNNCell> Erased for C {
    fn step(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs> {
        call.apply_all(self, inputs)
    }

    fn clone_cell(&self, cloner: &mut Cloner) -> Box<dyn RNNCell> {
        Box::new(self.clone_field(cloner))
    }
}

impl Forward for Box<dyn RNNCell> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        (**self).forward(call)
    }
}

impl Module for Box<dyn RNNCell> {
    fn class_name(&self) -> &'static str {
        (**self).class_name()
    }

    fn visit(&self, visitor: &mut Visitor<'_>) {
        (**self).visit(visitor);
    }

    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
        Box::new((**self).clone_cell(cloner))
    }
}

impl RNNCell for Box<dyn RNNCell> {
    fn state_size(&self) -> Vec<usize> {
        (**self).state_size()
    }

    fn get_initial_state(&self, call: &Call<'_>, x: &Tensor) -> Result<Outputs> {
        (**self).get_initial_state(call, x)
    }

    fn run(&self, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
        (**self).run(call, steps)
    }
}
