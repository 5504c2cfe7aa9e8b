use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut, Range};
use std::{array, fmt};

use smallvec::SmallVec;

use crate::DType;

/// A short list of sizes or axes.
pub type Dims = SmallVec<[usize; INLINE_DIMS]>;

const INLINE_DIMS: usize = 4;

/// The length of each axis, outermost first. A scalar has none.
#[derive(Default, Eq)]
pub struct Shape(Dims);

impl Shape {
    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements. It saturates, so an absurd shape fails to allocate instead of wrapping around.
    #[inline]
    pub fn count(&self) -> usize {
        product(self)
    }

    /// The element counts before, within and after `axes`.
    pub fn around(&self, axes: Range<usize>) -> [usize; 3] {
        [&self[..axes.start], &self[axes.clone()], &self[axes.end..]].map(product)
    }

    /// This shape with `axes` replaced by `dims`.
    pub fn splice(&self, axes: Range<usize>, dims: &[usize]) -> Self {
        [&self[..axes.start], dims, &self[axes.end..]].into_iter().flatten().copied().collect()
    }

    /// The shape that both broadcast to under NumPy's rules, if there is one.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let (long, short) = if self.rank() >= other.rank() { (self, other) } else { (other, self) };
        let mut shape = long.clone();
        for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *dim == 1 {
                *dim = other;
            } else if other != 1 && other != *dim {
                return None;
            }
        }
        Some(shape)
    }
}

#[inline]
fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
}

// The derived forms of these three call routines that are made for long slices, which shows in the cost of a small op.
impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        self[..].into()
    }
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank() && self.iter().zip(other).all(|(a, b)| a == b)
    }
}

impl Hash for Shape {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.rank());
        self.iter().for_each(|&dim| hasher.write_usize(dim));
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl<'a> IntoIterator for &'a Shape {
    type Item = &'a usize;
    type IntoIter = std::slice::Iter<'a, usize>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(dims: &[usize]) -> Self {
        Self(match dims.len() {
            rank @ ..=INLINE_DIMS => {
                Dims::from_buf_and_len(array::from_fn(|axis| dims.get(axis).copied().unwrap_or(0)), rank)
            }
            _ => Dims::from_vec(dims.to_vec()),
        })
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        dims[..].into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        dims[..].into()
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, dims: &[usize; N]) -> bool {
        self[..] == dims[..]
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Everything about a tensor but its values. Prints as `f32[2, 3]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// The length of each axis.
    pub shape: Shape,
    /// The type of the elements.
    pub dtype: DType,
}

impl Spec {
    /// A spec of this shape and type.
    #[inline]
    pub fn new(shape: impl Into<Shape>, dtype: DType) -> Self {
        Self { shape: shape.into(), dtype }
    }

    /// The size of the values, laid out contiguously.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.size())
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}
