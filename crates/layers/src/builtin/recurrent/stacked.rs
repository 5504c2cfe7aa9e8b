use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::layer::run;
use super::steps::single_step;
use super::{RNNCell, Steps};
use crate::{Call, Cloner, Configurable, Field, Forward, Module, Visitor, expect, numbered};

/// Cells that act as one, each taking the output of the one before. Its states are all of theirs, in order.
#[derive(Default, Configurable)]
pub struct StackedRNNCells {
    #[argument]
    cells: Vec<Box<dyn RNNCell>>,
}

impl StackedRNNCells {
    /// A stack of these cells. For cells of several types, start from `default()` and [`add`](Self::add) them.
    pub fn new<C: RNNCell>(cells: impl IntoIterator<Item = C>) -> Self {
        cells.into_iter().fold(Self::default(), Self::add)
    }

    /// Puts a cell on top.
    #[expect(clippy::should_implement_trait, reason = "it is named as in `Sequential`")]
    pub fn add(mut self, cell: impl RNNCell) -> Self {
        self.cells.push(Box::new(cell));
        self
    }
}

impl Module for StackedRNNCells {
    fn class_name(&self) -> &'static str {
        "StackedRNNCells"
    }

    /// Names the cells as Keras's files do: `cells/lstm_cell`, `cells/lstm_cell_1`.
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (cell, name) in self.cells.iter().zip(numbered(self.cells.iter().map(|cell| cell.class_name()))) {
            cell.visit_as(&format!("cells/{name}"), visitor);
        }
    }

    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
        Box::new(Self { cells: self.cells.clone_field(cloner) })
    }
}

impl Forward for StackedRNNCells {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        single_step(self, call)
    }
}

impl RNNCell for StackedRNNCells {
    fn state_size(&self) -> Vec<usize> {
        self.cells.iter().flat_map(RNNCell::state_size).collect()
    }

    fn get_initial_state(&self, call: &Call<'_>, x: &Tensor) -> Result<Outputs> {
        let states = self.cells.iter().map(|cell| cell.get_initial_state(call, x));
        Ok(states.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// No cell reads the ones above it, so each takes the whole sequence in turn, on its own kernel.
    fn run(&self, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
        expect::positive("cells", self.cells.len())?;
        let (mut outputs, mut initial) = (Outputs::from(steps.x.clone()), steps.states.iter().cloned());
        for (index, cell) in self.cells.iter().enumerate() {
            let steps = Steps {
                x: outputs[0].clone(),
                mask: steps.mask.clone(),
                states: initial.by_ref().take(cell.state_size().len()).collect(),
                return_sequences: steps.return_sequences || index + 1 < self.cells.len(),
                unroll: steps.unroll,
            };
            let mut own = run(cell, call, &steps)?;
            outputs[0] = own.remove(0);
            outputs.extend(own);
        }
        Ok(outputs)
    }
}
