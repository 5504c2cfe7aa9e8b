//! Moves a file's arrays into a model, holding little beside its weights.

use std::cmp::Reverse;

use quadrel_core_tensor::{Device, Error, Replayer, Result, Tensor};

use super::{KerasWeight, Outline};
use crate::hdf5::Stored;

/// Arrays of fewer elements are always read whole.
const SMALL: usize = 1 << 18;

/// No weight changes unless all the shapes fit.
pub fn fill(mut pairs: Vec<(&KerasWeight, &Stored)>) -> Result<()> {
    pairs.iter().try_for_each(|(weight, stored)| weight.expect(&stored.shape))?;
    // An array is in memory twice while it is moved, which costs least at the start.
    pairs.sort_by_key(|(_, stored)| Reverse(stored.shape.count()));
    let total = pairs.iter().fold(0, |total: usize, (_, stored)| total.saturating_add(stored.shape.count()));
    for (weight, stored) in pairs {
        let count = stored.shape.count();
        let dominates = count > SMALL && count / 5 > total / 8 && stored.is_plain();
        match (20..400).find(|&parts| dominates && count.is_multiple_of(parts)) {
            Some(parts) => fill_in_parts(weight, stored, parts)?,
            None => weight.fill(&stored.to_tensor(weight.variable.device())?)?,
        }
    }
    Ok(())
}

/// A traced update writes in place.
fn fill_in_parts(weight: &KerasWeight, stored: &Stored, parts: usize) -> Result<()> {
    let (variable, len, replayer) = (&weight.variable, stored.shape.count() / parts, Replayer::default());
    variable.assign(&Tensor::zeros(variable.shape(), variable.device()))?;
    for part in 0..parts {
        let values =
            Tensor::from_slice(&stored.floats(part * len..(part + 1) * len)?, [len], variable.device())?;
        let chosen: Vec<_> = (0..parts).map(|other| other == part).collect();
        replayer.call(&[&values, &Tensor::from_slice(&chosen, [parts, 1], variable.device())?], |given| {
            variable.update(|old| {
                given[1].select(given[0], old.reshape([parts, len])).reshape(variable.shape())
            })?;
            Ok(Default::default())
        })?;
    }
    Ok(())
}

/// The arrays of an optimizer's state, none of which can be larger than the largest weight.
pub fn state<'a>(
    arrays: impl Iterator<Item = (String, &'a Stored)>,
    outline: &Outline,
    device: &Device,
) -> Result<Vec<(String, Tensor)>> {
    let largest = outline.weights.iter().map(|weight| weight.variable.shape().count()).fold(1, usize::max);
    let read = |(name, stored): (String, &Stored)| match stored.shape.count() <= largest {
        true => Ok((name, stored.to_tensor(device)?)),
        false => Err(Error::other(format_args!(
            "the optimizer's `{name}` has shape {}, but no weight has over {largest} elements",
            stored.shape
        ))),
    };
    arrays.map(read).collect()
}
