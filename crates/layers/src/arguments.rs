//! Options that Keras takes either as one number or as several.

use std::fmt;
use std::ops::Deref;

/// One axis or several: `-1` or `[1, 2]`. Negative ones count from the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisList(Vec<isize>);

impl From<isize> for AxisList {
    fn from(axis: isize) -> Self {
        Self(vec![axis])
    }
}

impl<const N: usize> From<[isize; N]> for AxisList {
    fn from(axes: [isize; N]) -> Self {
        Self(axes.into())
    }
}

impl From<Vec<isize>> for AxisList {
    fn from(axes: Vec<isize>) -> Self {
        Self(axes)
    }
}

impl Deref for AxisList {
    type Target = [isize];

    fn deref(&self) -> &[isize] {
        &self.0
    }
}

/// A size for each of `N` spatial axes: `[3, 5]`, or `3` for all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sizes<const N: usize>(pub [usize; N]);

impl<const N: usize> From<usize> for Sizes<N> {
    fn from(size: usize) -> Self {
        Self([size; N])
    }
}

impl<const N: usize> From<[usize; N]> for Sizes<N> {
    fn from(sizes: [usize; N]) -> Self {
        Self(sizes)
    }
}

impl<const N: usize> Deref for Sizes<N> {
    type Target = [usize; N];

    fn deref(&self) -> &[usize; N] {
        &self.0
    }
}

impl<const N: usize> fmt::Debug for Sizes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
