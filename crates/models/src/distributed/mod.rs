//! Data-parallel `fit`: processes that each take a shard of every batch, and add up their gradients.

mod portion;
mod replica;
mod shard;
mod split_step;

use std::collections::BTreeMap;

use quadrel_core_tensor::{Device, Error, Result, Tensor};

pub(crate) use self::portion::Portion;
pub(crate) use self::replica::Replica;
pub(crate) use self::shard::Shard;

/// What joins the processes, or *ranks*, that train one model. See [`Fit::distribute`](crate::Fit::distribute).
///
/// All ranks make the same calls in the same order. Where they do not, each must get an error, and none may hang.
pub trait Reducer {
    /// Which one this is, counting from 0.
    fn rank(&self) -> usize;

    /// How many there are.
    fn ranks(&self) -> usize;

    /// Each rank's `value`, in their order.
    fn gather(&self, value: u64) -> Result<Vec<u64>>;

    /// Replaces each value by its sum over the ranks, with the same bits on all.
    fn sum(&self, values: &mut [f32]) -> Result<()>;

    /// Gives every rank the `tensors` of rank 0, on its own `device`.
    fn broadcast(&self, tensors: &mut BTreeMap<String, Tensor>, device: &Device) -> Result<()>;

    /// Makes the call that the others wait in fail, since this rank cannot go on.
    fn fail(&self, error: &Error);
}
