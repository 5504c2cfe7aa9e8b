//! Runs a lowered graph as one submission.

use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::Mutex;
use quadrel_graph::{Buffer, Error, NodeId, Plan, Result};

use crate::Packing;
use crate::batch::{Submit, Value};
use crate::bounds::{Analysis, Bounds};
use crate::gpu::Gpu;
use crate::layout::Form;
use crate::listing::Listing;
use crate::program::{Program, ValueId};
use crate::resident::Resident;

/// A graph as programs. It needs no device.
pub struct Recipe {
    pub steps: Vec<Step>,
    pub values: usize,
    /// Results with no elements, which no program makes.
    pub empty: Vec<(ValueId, Form)>,
    pub checks: Vec<IndexCheck>,
    pub bounds: Analysis,
    /// The outputs, then the new value of each input in `updated`.
    pub results: Vec<(ValueId, NodeId)>,
    pub updated: Vec<usize>,
    /// The inputs that stay the same from run to run.
    pub weights: Vec<ValueId>,
}

pub struct Step {
    pub program: Program,
    pub description: String,
    /// The values that go back to the pool after it.
    pub last_uses: Vec<ValueId>,
}

/// Indices that must be below `len`.
pub struct IndexCheck {
    pub node: NodeId,
    pub value: ValueId,
    pub len: usize,
}

pub struct GpuPlan {
    pub recipe: Recipe,
    pub gpu: Arc<Gpu>,
    pub listing: Mutex<Listing>,
}

impl Plan for GpuPlan {
    fn arena_bytes(&self) -> usize {
        0
    }

    fn run(&self, inputs: &mut [Buffer], _: Option<&mut Buffer>, outputs: &mut Vec<Buffer>) -> Result<()> {
        let mut results = self.results(inputs)?;
        let new_values = results.split_off(results.len() - self.recipe.updated.len());
        self.recipe.updated.iter().zip(new_values).for_each(|(&input, value)| inputs[input] = value);
        outputs.extend(results);
        Ok(())
    }
}

impl GpuPlan {
    fn results(&self, inputs: &[Buffer]) -> Result<Vec<Buffer>> {
        let Recipe { steps, empty, checks, results, .. } = &self.recipe;
        let mut values: Vec<_> =
            inputs.iter().map(|input| Resident::of(input).map(Value::supplied)).collect::<Result<_>>()?;
        let bounds = self
            .recipe
            .bounds
            .evaluate(|input| Resident::of(&inputs[input]).map_or(Bounds::ANY, |it| it.bounds));
        values.resize_with(self.recipe.values, Value::default);
        empty.iter().for_each(|&(value, form)| values[value] = Value::made(Resident::empty(form)));

        // No weight is replaced by one that may never be computed.
        let when = if self.recipe.updated.is_empty() { Submit::Lazily } else { Submit::Now };
        let ((), log) = self.gpu.batch(when, |batch| {
            steps.iter().try_for_each(|step| {
                batch.run(&step.program, &mut values)?;
                step.last_uses.iter().for_each(|&value| values[value] = Value::default());
                Ok(())
            })
        })?;
        self.listing.lock().record(log);
        if self.gpu.target.options.packing == Packing::Lazy {
            self.recipe.weights.iter().for_each(|&weight| values[weight].keep_conversion());
        }

        for &IndexCheck { value, len, .. } in
            checks.iter().filter(|check| !bounds(check.node).index(check.len))
        {
            let indices = self.gpu.download(values[value].original())?;
            if let Some(stray) = indices.iter().find(|&&index| index as usize >= len) {
                return Err(Error::IndexOutOfRange { index: stray.cast_signed(), len });
            }
        }
        let result = |&(value, node): &(ValueId, NodeId)| {
            Buffer::new(Resident { bounds: bounds(node), ..mem::take(&mut values[value]).into_made() })
        };
        Ok(results.iter().map(result).collect())
    }
}

impl fmt::Display for GpuPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listing.lock().write(&self.recipe.steps, f)
    }
}
