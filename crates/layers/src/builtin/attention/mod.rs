//! Layers in which each query takes a weighted mean of values.

mod cache;
mod folding;
mod multi_head;
mod projection;
mod single_head;
mod visibility;

use quadrel_core_tensor::{Result, Rng, Tensor};

pub use self::multi_head::{GroupedQueryAttention, HeadedAttention, MultiHeadAttention};
pub use self::single_head::{AdditiveAttention, Attention, ScoreMode};
use super::dropout::generator;
use crate::{Call, Randomness, expect};

/// The query, the value and the key. Each that is missing is the one before it.
fn roles<'a>(inputs: &[&'a Tensor]) -> Result<[&'a Tensor; 3]> {
    let wanted = "a query, a value and a key, or the first one or two";
    expect::that(
        (1..=3).contains(&inputs.len()),
        "inputs",
        wanted,
        format_args!("{} tensors", inputs.len()),
    )?;
    Ok([0, 1, 2].map(|role| inputs[role.min(inputs.len() - 1)]))
}

/// The generator to drop probabilities with, if this call drops any.
fn dropping<'r>(call: &Call<'_>, randomness: &'r Randomness, rate: f32) -> Result<Option<&'r Rng>> {
    expect::within("dropout", rate, 0.0..1.0)?;
    generator(call, randomness, rate)
}
