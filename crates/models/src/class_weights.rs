//! Turns a weight for each class into one for each sample.

use quadrel_core_tensor::{DType, Error, Replayer, Result, Tensor};
use quadrel_train::{Targets, in_range};

use crate::Model;
use crate::batches::Samples;

/// The bound on a class's number where the loss does not say how many there are.
const MAX_CLASSES: usize = 1 << 20;

pub struct ClassWeights {
    /// Its last entry, 1, is for all other labels.
    table: Tensor,
    sparse: bool,
    lookup: Replayer,
}

impl ClassWeights {
    pub fn new(weights: &[(usize, f32)], targets: &[Targets], model: &Model) -> Result<Self> {
        let (sparse, classes) = match targets {
            [Targets::Classes { count, .. }] => (true, count.unwrap_or(MAX_CLASSES)),
            _ => (false, MAX_CLASSES),
        };
        let mut table = Vec::new();
        for &(class, weight) in weights {
            in_range("a class in class_weight", class, ..classes)?;
            in_range("class_weight", weight, 0.0..f32::INFINITY)?;
            table.resize(table.len().max(class + 2), 1.0);
            table[class] = weight;
        }
        Ok(Self {
            table: Tensor::from_slice(&table, [table.len()], model.device())?,
            sparse,
            lookup: Replayer::default(),
        })
    }

    pub fn add_to(&self, batch: &mut Samples<Tensor>) -> Result<()> {
        let y = match batch.layout.split(&batch.tensors) {
            [_, [y], []] => y,
            [_, [_], _] => {
                return Err(Error::argument("class_weight", "none, since there are sample weights", "some"));
            }
            [_, y, _] => return Err(Error::argument("class_weight", "a model with one target", y.len())),
        };
        let weights = self.lookup.call(&[y], |y| {
            let (y, other) = (y[0].cast(DType::F32), self.table.count() as i32 - 1);
            let is_one_hot = !self.sparse && y.rank() > 1 && y.dim(-1) > 1;
            let class = if is_one_hot { y.argmax(-1) } else { y.round().cast(DType::I32) };
            Ok(self.table.gather(&class.less(0).select(other, class.minimum(other)), 0).into())
        })?;
        batch.tensors.extend(weights);
        Ok(())
    }
}
