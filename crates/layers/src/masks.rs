//! Which tensors of one call have masks.
//!
//! A mask follows a tensor's identity, so it goes wherever `forward` hands that tensor, and not through
//! arithmetic. Without masks nothing here allocates.

use quadrel_core_tensor::{DType, Result, Tensor, TensorId};
use rustc_hash::FxHashMap;

use crate::expect;

#[derive(Default)]
pub struct Masks {
    /// Those that came with the inputs. They reach an output only if the module keeps them.
    given: FxHashMap<TensorId, Tensor>,
    /// Those that the module and its sublayers set or removed.
    attached: FxHashMap<TensorId, Option<Tensor>>,
    /// That of the outputs to which nothing was attached.
    kept: Option<Tensor>,
}

impl Masks {
    pub fn of(&self, tensor: &Tensor) -> Option<&Tensor> {
        self.attached.get(&tensor.id()).map_or_else(|| self.given.get(&tensor.id()), Option::as_ref)
    }

    /// The masks with which a sublayer starts.
    pub fn for_inputs(&self, inputs: &[&Tensor]) -> Self {
        let given = inputs.iter().filter_map(|input| Some((input.id(), self.of(input)?.clone())));
        Self { given: given.collect(), ..Self::default() }
    }

    pub fn attach(&mut self, tensor: &Tensor, mask: Option<Tensor>) -> Result<()> {
        if let Some(mask) = &mask {
            mask.check()?;
            let fits =
                mask.dtype() == DType::Bool && mask.rank() > 0 && tensor.shape().starts_with(mask.shape());
            let wanted = format_args!("bools with the leading axes of {}", tensor.shape());
            expect::that(fits, "mask", wanted, format_args!("{}", mask.spec()))?;
        }
        self.attached.insert(tensor.id(), mask);
        Ok(())
    }

    pub fn keep(&mut self, input: &Tensor) {
        self.kept = self.of(input).cloned();
    }

    /// Takes over the masks of a sublayer's `outputs` from its `inner` call.
    pub fn adopt(&mut self, inner: &Self, inputs: &[&Tensor], outputs: &mut [Tensor]) -> Result<()> {
        for output in outputs {
            let mask = inner.attached.get(&output.id()).unwrap_or(&inner.kept).as_ref();
            let is_input = inputs.iter().any(|input| input.id() == output.id());
            // An input that comes back with another mask must not change the original's.
            if is_input && mask.map(Tensor::id) != self.of(output).map(Tensor::id) {
                *output = renewed(output);
            }
            mask.map_or(Ok(()), |mask| self.attach(output, Some(mask.clone())))?;
        }
        Ok(())
    }
}

/// The same values as another tensor, which can have another mask.
pub fn renewed(x: &Tensor) -> Tensor {
    x.custom_gradient([x], |gradient| [gradient.clone()])
}

/// A mask with axes of length 1 added, so that it broadcasts against a tensor of this rank.
pub fn covering(mask: &Tensor, rank: usize) -> Tensor {
    mask.reshape((0..rank).map(|axis| mask.shape().get(axis).copied().unwrap_or(1)))
}
