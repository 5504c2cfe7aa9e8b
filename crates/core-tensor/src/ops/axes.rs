use std::ops::RangeFull;

use quadrel_graph::{Dims, Error, Result};

use crate::Tensor;
use crate::dispatch::report;

/// An integer that names an axis or a place along one. Negative ones count from the end.
pub trait Position: Copy {
    /// The number, saturated.
    fn get(self) -> isize;
}

macro_rules! positions {
    ($($type:ty),*) => {$(
        impl Position for $type {
            #[inline]
            fn get(self) -> isize {
                self.try_into().unwrap_or(isize::MAX)
            }
        }
    )*};
}
positions!(i32, isize, usize);

impl<P: Position> Position for &P {
    #[inline]
    fn get(self) -> isize {
        P::get(*self)
    }
}

/// A choice of axes: one such as `-1`, several such as `[0, 2]`, or `..` for all.
pub trait Axes {
    /// The axes as written, for a tensor of this rank.
    fn list(self, rank: usize) -> impl Iterator<Item = isize>;
}

impl Axes for RangeFull {
    fn list(self, rank: usize) -> impl Iterator<Item = isize> {
        (0..rank).map(Position::get)
    }
}

impl<P: Position> Axes for P {
    fn list(self, _: usize) -> impl Iterator<Item = isize> {
        std::iter::once(self.get())
    }
}

impl<P: Position, const N: usize> Axes for [P; N] {
    fn list(self, _: usize) -> impl Iterator<Item = isize> {
        self.into_iter().map(P::get)
    }
}

impl<P: Position> Axes for &[P] {
    fn list(self, _: usize) -> impl Iterator<Item = isize> {
        self.iter().map(Position::get)
    }
}

/// `position` among `len` places, if it is one of them.
pub(super) fn resolve(position: isize, len: usize) -> Option<usize> {
    let resolved = if position < 0 { len.checked_add_signed(position)? } else { position.unsigned_abs() };
    (resolved < len).then_some(resolved)
}

impl Tensor {
    /// The length of one axis.
    #[track_caller]
    pub fn dim(&self, axis: impl Position) -> usize {
        match self.axis("dim", axis) {
            Ok(axis) => self.shape()[axis],
            Err(error) => {
                report(&error);
                1
            }
        }
    }

    pub(super) fn invalid(&self, op: &str, problem: impl std::fmt::Display) -> Error {
        Error::op(format_args!("{op}({})", self.spec), problem)
    }

    pub(super) fn axis(&self, op: &str, axis: impl Position) -> Result<usize> {
        self.axis_among(op, axis, self.rank())
    }

    pub(super) fn axis_among(&self, op: &str, axis: impl Position, rank: usize) -> Result<usize> {
        resolve(axis.get(), rank)
            .ok_or_else(|| self.invalid(op, format_args!("there is no axis {}", axis.get())))
    }

    /// Distinct axes, in the order given.
    pub(super) fn axes(&self, op: &str, axes: impl Axes) -> Result<Dims> {
        let mut resolved = Dims::new();
        for axis in axes.list(self.rank()) {
            let axis = self.axis(op, axis)?;
            if resolved.contains(&axis) {
                return Err(self.invalid(op, format_args!("axis {axis} is named twice")));
            }
            resolved.push(axis);
        }
        Ok(resolved)
    }
}
