use std::cell::RefCell;

use quadrel_core_tensor::{Outputs, Result, Tensor, checked};
use smallvec::SmallVec;

use crate::call::Context;
use crate::{Arguments, Layer, NamedWeight, Tensors};

/// All that one application of a layer gives to training.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pass {
    /// What [`Layer::call`] returns.
    pub outputs: Outputs,
    /// The mask of each output: bools with its leading axes, false where it should be ignored.
    pub masks: SmallVec<[Option<Tensor>; 1]>,
    /// Scalars to add to the loss: what modules added, the penalties on outputs, and the penalty on each
    /// distinct trainable weight.
    pub losses: Vec<Tensor>,
}

impl Layer {
    /// Like [`call`](Self::call), also giving the outputs' masks and the extra losses.
    pub fn pass(&self, inputs: impl Tensors, training: bool) -> Result<Pass> {
        let (masks, losses) = (RefCell::default(), RefCell::default());
        let context = Context { losses: Some(&losses), ..Context::new(training) };
        let outputs = context.enter(self, None, &inputs.list(), Arguments::NONE, &masks)?;
        let masks = outputs.iter().map(|output| masks.borrow().of(output).cloned()).collect();

        let mut losses = losses.into_inner();
        for NamedWeight { path, variable, trainable, regularizer } in self.weights() {
            let Some(regularizer) = regularizer.filter(|_| trainable) else { continue };
            let penalty = checked(|| scalar_loss(&regularizer.penalty(&variable.value())));
            losses.push(penalty.map_err(|error| error.in_layer(&path).in_layer(&self.name()))?);
        }
        Ok(Pass { outputs, masks, losses })
    }
}

pub(crate) fn scalar_loss(loss: &Tensor) -> Result<Tensor> {
    loss.check()?;
    crate::expect::that(loss.dtype().is_float(), "loss", "floats", format_args!("{}", loss.spec()))?;
    Ok(loss.sum(..))
}
