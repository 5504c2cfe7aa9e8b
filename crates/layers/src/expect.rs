//! The checks that a layer makes before it computes. Each error names the option and the values.

use std::fmt::{Debug, Display};
use std::ops::{Bound, RangeBounds};

use quadrel_core_tensor::{Error, Result, Tensor};

/// Fails unless `holds`.
pub fn that(holds: bool, option: &str, wanted: impl Display, got: impl Debug) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::argument(option, wanted, format_args!("{got:?}"))) }
}

/// A count that is not 0.
pub fn positive(option: &str, count: usize) -> Result<()> {
    that(count > 0, option, "at least 1", count)
}

/// Lengths that are not 0, and that an index can count.
pub fn lengths(option: &str, lengths: &[usize]) -> Result<()> {
    let wanted = format_args!("from 1 to {}", i32::MAX);
    match lengths {
        [len] => that((1..=i32::MAX as usize).contains(len), option, wanted, len),
        _ => that(lengths.iter().all(|len| (1..=i32::MAX as usize).contains(len)), option, wanted, lengths),
    }
}

/// A finite number in a range: `within("rate", rate, 0.0..1.0)`.
pub fn within(option: &str, value: f32, range: impl RangeBounds<f32>) -> Result<()> {
    if value.is_finite() && range.contains(&value) {
        return Ok(());
    }
    let describe = |bound: Bound<&f32>, closed, open| match bound {
        Bound::Included(limit) => Some(format!("{closed} {limit}")),
        Bound::Excluded(limit) => Some(format!("{open} {limit}")),
        Bound::Unbounded => None,
    };
    let limits = [
        describe(range.start_bound(), "at least", "more than"),
        describe(range.end_bound(), "at most", "less than"),
    ];
    let wanted = match limits {
        [Some(low), Some(high)] => format!("{low} and {high}"),
        [Some(limit), None] | [None, Some(limit)] => format!("a finite number of {limit}"),
        [None, None] => "a finite number".into(),
    };
    that(false, option, wanted, value)
}

/// An input of any type whose rank is among `ranks`. `axes` describes them: `"batch, ..., features"`.
pub fn rank(x: &Tensor, ranks: impl RangeBounds<usize>, axes: impl Display) -> Result<()> {
    that(ranks.contains(&x.rank()), "input", format_args!("[{axes}]"), format_args!("{}", x.spec()))
}

/// Like [`rank`], for an input that must hold floats.
pub fn floats(x: &Tensor, ranks: impl RangeBounds<usize>, axes: impl Display) -> Result<()> {
    let holds = x.dtype().is_float() && ranks.contains(&x.rank());
    that(holds, "input", format_args!("f32[{axes}]"), format_args!("{}", x.spec()))
}

/// An axis of `x` other than the batch axis. Negative ones count from the end.
pub fn feature_axis(x: &Tensor, option: &str, axis: isize) -> Result<usize> {
    let wanted = format_args!("an axis of {} other than the batch axis", x.spec());
    resolve(axis, x.rank()).filter(|&axis| axis > 0).ok_or_else(|| Error::argument(option, wanted, axis))
}

/// Like [`axes`], for axes other than the batch axis.
pub fn feature_axes(x: &Tensor, option: &str, listed: &[isize]) -> Result<Vec<usize>> {
    listed.iter().try_for_each(|&axis| feature_axis(x, option, axis).map(drop))?;
    axes(x.shape(), option, listed)
}

/// Distinct axes of `shape`, in ascending order. Negative ones count from the end.
pub fn axes(shape: &[usize], option: &str, axes: &[isize]) -> Result<Vec<usize>> {
    let mut resolved: Vec<_> = axes.iter().filter_map(|&axis| resolve(axis, shape.len())).collect();
    resolved.sort_unstable();
    resolved.dedup();
    that(resolved.len() == axes.len(), option, format_args!("distinct axes of {shape:?}"), axes)?;
    Ok(resolved)
}

fn resolve(axis: isize, rank: usize) -> Option<usize> {
    if axis < 0 {
        rank.checked_add_signed(axis)
    } else {
        Some(axis.unsigned_abs()).filter(|&axis| axis < rank)
    }
}
