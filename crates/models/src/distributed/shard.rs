//! Which rows of a batch a rank takes.

use quadrel_core_tensor::{Result, Tensor};

use crate::batches::Samples;

#[derive(Clone, Copy)]
pub struct Shard {
    pub rank: usize,
    pub ranks: usize,
}

impl Shard {
    /// Its part of the batch that these `rows` of `all` make. The first ranks take one more where they do not divide.
    ///
    /// A rank that is left without takes a row that will count for nothing. It so draws as many random numbers as
    /// rank 0, whose backup must serve for all.
    pub fn pick(self, all: &Samples<Tensor>, rows: &[i32]) -> Result<Samples<Tensor>> {
        let start = |rank: usize| rank * (rows.len() / self.ranks) + rank.min(rows.len() % self.ranks);
        let own = if self.is_idle(rows.len()) { 0..1 } else { start(self.rank)..start(self.rank + 1) };
        Ok(Samples { global_rows: rows.len(), ..all.pick(&rows[own])? })
    }

    pub fn is_idle(self, global_rows: usize) -> bool {
        self.rank >= global_rows
    }
}
