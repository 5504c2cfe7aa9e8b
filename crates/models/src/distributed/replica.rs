//! Keeps one rank's run in line with the others.

use std::collections::BTreeMap;

use quadrel_core_tensor::{Device, Error, Result, Spec, Tensor, infer_specs};
use quadrel_layers::Part;

use super::{Reducer, Shard};
use crate::{Model, Snapshot, Training};

/// One rank of a distributed run.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub reducer: &'a dyn Reducer,
}

impl<'a> Replica<'a> {
    pub fn new(reducer: &'a dyn Reducer, model: &Model, training: &Training) -> Result<Self> {
        let refused = |problem| Err(Error::op("distribute", problem));
        if training.has_own_steps() {
            return refused("a `train_step` or `test_step` of your own cannot be split between ranks");
        }
        if model.is_stateful() {
            return refused("stateful layers cannot be split between ranks");
        }
        Ok(Self { reducer })
    }

    pub fn shard(self) -> Shard {
        Shard { rank: self.reducer.rank(), ranks: self.reducer.ranks() }
    }

    /// Whether any rank says so.
    pub fn any(self, vote: bool) -> Result<bool> {
        Ok(self.reducer.gather(vote.into())?.contains(&1))
    }

    /// Fails on every rank unless all have a batch of as many rows.
    pub fn expect_batch(self, global_rows: usize) -> Result<()> {
        let all = self.reducer.gather(global_rows as u64)?;
        let Some(rank) = all.iter().position(|&rows| rows != all[0]) else { return Ok(()) };
        let problem = format_args!(
            "rank 0 has a batch of {} rows and rank {rank} one of {}; give every rank all the data and the same options",
            all[0], all[rank]
        );
        Err(Error::op("distribute", problem))
    }

    /// Starts from rank 0's run, all of which `remember` shows to a snapshot, but with random numbers of its own.
    pub fn join(
        self,
        model: &Model,
        inputs: &[Spec],
        remember: impl FnOnce(&mut Snapshot) -> Result<()>,
    ) -> Result<()> {
        // It creates the generators that only training uses.
        infer_specs(inputs, model.device(), |x| model.call(x, true))?;
        self.follow(model.device(), remember)?;

        let (offset, mut result) = (Tensor::new([self.reducer.rank() as i32, 0, 0], model.device()), Ok(()));
        model.walk(&mut |_, _, part| {
            if let (Part::Randomness(randomness), Ok(())) = (part, &result) {
                result = randomness.rng().map_or(Ok(()), |rng| rng.state().update(|seed| seed + &offset));
            }
        });
        result
    }

    /// Takes rank 0's weights. Moving statistics follow each rank's own rows, and backends round updates differently.
    pub fn align_weights(self, model: &Model) -> Result<()> {
        let weights: Vec<_> = model.weights().into_iter().map(|weight| weight.variable).collect();
        self.follow(model.device(), |snapshot| snapshot.keep_variables("weights", &weights))
    }

    /// `remember` fills a snapshot on rank 0, and restores from it on the others.
    fn follow(self, device: &Device, remember: impl FnOnce(&mut Snapshot) -> Result<()>) -> Result<()> {
        if self.reducer.rank() == 0 {
            let mut snapshot = Snapshot::new(device);
            remember(&mut snapshot)?;
            return self.reducer.broadcast(&mut snapshot.into_tensors(), device);
        }
        let mut tensors = BTreeMap::new();
        self.reducer.broadcast(&mut tensors, device)?;
        remember(&mut Snapshot::restoring(tensors, device)).map_err(|error| {
            Error::op("distribute", format_args!("rank 0's run is unlike this one: {error}"))
        })
    }
}
