//! Options that Keras takes either as one number or as several.

use std::fmt;
use std::ops::Deref;

use quadrel_core_tensor::{Position, Result, Shape};

use crate::Config;
use crate::config::{Setting, Value, unexpected};
use crate::field::plain;

/// Lists that convert from one item, an array or a vector.
macro_rules! lists {
    ($($(#[$doc:meta])* $name:ident([$item:ty]) from $($source:ty),*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name(Vec<$item>);

        $(
            impl From<$source> for $name {
                fn from(item: $source) -> Self {
                    vec![item].into()
                }
            }

            impl<const N: usize> From<[$source; N]> for $name {
                fn from(items: [$source; N]) -> Self {
                    Vec::from(items).into()
                }
            }

            impl From<Vec<$source>> for $name {
                fn from(items: Vec<$source>) -> Self {
                    Self(items.into_iter().map(Into::into).collect())
                }
            }
        )*

        impl Deref for $name {
            type Target = [$item];

            fn deref(&self) -> &[$item] {
                &self.0
            }
        }
    )*};
}

lists! {
    /// One axis or several: `-1` or `[1, 2]`. Negative ones count from the end.
    AxisList([isize]) from isize;
    /// One number for all features, or one for each: `0.5` or `[0.5, 0.4, 0.3]`.
    Numbers([f32]) from f32;
    /// Lengths, of which the input may give some: `64`, `[8, 64]` or `[None, Some(64)]`.
    PartialShape([Option<usize>]) from usize, Option<usize>;
}

impl From<Shape> for PartialShape {
    fn from(shape: Shape) -> Self {
        shape.to_vec().into()
    }
}

/// Lengths of any integer type, of which one may be -1: `[28, 28]` or `[-1, 4]`.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetShape(pub Vec<isize>);

impl<I: IntoIterator<Item: Position>> From<I> for TargetShape {
    fn from(lengths: I) -> Self {
        Self(lengths.into_iter().map(Position::get).collect())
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

/// The cells before and after each of `N` spatial axes: `1` for all, `[1, 2]` for both ends of each, or
/// `[(0, 1), (2, 3)]`. One axis also takes `(0, 1)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Margins<const N: usize>(pub [(usize, usize); N]);

impl<const N: usize> From<usize> for Margins<N> {
    fn from(cells: usize) -> Self {
        [cells; N].into()
    }
}

impl<const N: usize> From<[usize; N]> for Margins<N> {
    fn from(cells: [usize; N]) -> Self {
        Self(cells.map(|cells| (cells, cells)))
    }
}

impl<const N: usize> From<[(usize, usize); N]> for Margins<N> {
    fn from(ends: [(usize, usize); N]) -> Self {
        Self(ends)
    }
}

impl From<(usize, usize)> for Margins<1> {
    fn from(ends: (usize, usize)) -> Self {
        Self([ends])
    }
}

/// The range of a uniform draw: `(0.1, 0.3)`, or `0.2` for `(-0.2, 0.2)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor(pub f32, pub f32);

impl From<f32> for Factor {
    fn from(limit: f32) -> Self {
        Self(-limit, limit)
    }
}

impl From<(f32, f32)> for Factor {
    fn from((low, high): (f32, f32)) -> Self {
        Self(low, high)
    }
}

plain!(AxisList, Factor, Margins<N> where const N, Numbers, PartialShape, Sizes<N> where const N, TargetShape);

/// Those that are saved as the list inside them. With `bare`, a list of one is saved as its item.
macro_rules! settings {
    ($($type:ty $(where const $n:ident)?: |$value:ident| $list:expr, bare = $bare:literal;)*) => {$(
        impl$(<const $n: usize>)? Setting for $type {
            fn read($value: &Value, config: &Config<'_>) -> Result<Self> {
                Setting::read($list, config).map(Self)
            }

            fn write(&self, config: &Config<'_>) -> Result<Value> {
                self.0.write(config).map(|list| if $bare { bare(list) } else { list })
            }
        }
    )*};
}

settings! {
    AxisList: |value| value, bare = true;
    Numbers: |value| &leaves(value).into(), bare = true;
    PartialShape: |value| value, bare = false;
    Sizes<N> where const N: |value| value, bare = true;
    TargetShape: |value| value, bare = false;
}

fn bare(mut list: Value) -> Value {
    if list.as_array().is_some_and(|items| items.len() == 1) { list[0].take() } else { list }
}

/// The items of nested lists, in row-major order.
pub(crate) fn leaves(value: &Value) -> Vec<Value> {
    value.as_array().map_or_else(|| vec![value.clone()], |items| items.iter().flat_map(leaves).collect())
}

impl<const N: usize> Setting for Margins<N> {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        let nested = (N == 1 && !value[0].is_array()).then(|| Value::from([value.clone()]));
        Ok(Self(<[[usize; 2]; N]>::read(nested.as_ref().unwrap_or(value), config)?.map(Into::into)))
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        self.0.map(<[usize; 2]>::from).write(config).map(bare)
    }
}

impl Setting for Factor {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        match Vec::<f32>::read(value, config)?[..] {
            [limit] => Ok(limit.into()),
            [low, high] => Ok(Self(low, high)),
            _ => Err(unexpected("", "one number or two", value)),
        }
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        [self.0, self.1].write(config)
    }
}
