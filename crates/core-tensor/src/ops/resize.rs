//! Changing the lengths of the spatial axes of `[batch, ...spatial, channels]`, one axis at a time.

use std::f32::consts::PI;

use quadrel_graph::{DType, Error, Result, Shape};

use crate::dispatch::or_misused;
use crate::{Tensor, Window};

/// How values between pixels are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest pixel.
    Nearest,
    /// Linearly, between two pixels on each axis.
    Bilinear,
    /// By Keys's cubic, over four pixels.
    Bicubic,
    /// By a windowed sinc, over six pixels.
    Lanczos3,
    /// By a windowed sinc, over ten pixels.
    Lanczos5,
}

impl Interpolation {
    fn radius(self) -> f32 {
        match self {
            Self::Nearest => 0.5,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos3 => 3.0,
            Self::Lanczos5 => 5.0,
        }
    }

    /// The weight of a pixel at a distance within the radius, up to a common factor.
    fn weight(self, distance: &Tensor) -> Tensor {
        let (x, angle) = (distance, || distance.maximum(1e-4) * PI);
        match self {
            Self::Nearest => x.ones_like(),
            Self::Bilinear => 1.0 - x,
            Self::Bicubic => {
                x.less(1.0).select((x * 1.5 - 2.5) * x * x + 1.0, ((x * -0.5 + 2.5) * x - 4.0) * x + 2.0)
            }
            Self::Lanczos3 | Self::Lanczos5 => {
                angle().sin() * (angle() / self.radius()).sin() / angle().square()
            }
        }
    }
}

/// Resampling of `[batch, ...spatial, channels]` to a given size, which has a length for each spatial axis.
impl Tensor {
    /// Stretches or shrinks the spatial axes. The edges of the outermost pixels stay in place. With `antialias`,
    /// shrinking averages over all the pixels that it merges, unless it takes the nearest.
    #[track_caller]
    pub fn resize(&self, size: impl AsRef<[usize]>, interpolation: Interpolation, antialias: bool) -> Self {
        let changes = or_misused!(self, self.size_changes("size", size.as_ref()));
        changes.into_iter().fold(self.clone(), |x, Change { axis, from, to }| {
            let outputs = Self::arange(to as usize, &x.device);
            if interpolation == Interpolation::Nearest {
                return x.gather(&((outputs * 2 + 1) * from / (to * 2)), axis);
            }
            let scale = from as f32 / to as f32;
            let width = if antialias { scale.max(1.0) } else { 1.0 };
            let reach = interpolation.radius() * width;

            let centres = (outputs.expand_dims(1).cast(DType::F32) + 0.5) * scale - 0.5;
            let taps = Self::arange((2.0 * reach).ceil() as usize, &x.device);
            let sources = (&centres - reach).floor().cast(DType::I32) + 1 + taps;
            let distances = (sources.cast(DType::F32) - centres).abs() / width;
            let inside = sources.clip(0, from - 1);
            let counts = inside.equal(sources) & distances.less(interpolation.radius());
            x.blend(axis, &inside, &counts.select(interpolation.weight(&distances), 0.0))
        })
    }

    /// The mean of each of `size` windows that cover the spatial axes as evenly as they can.
    #[track_caller]
    pub fn adaptive_average_pool(&self, size: impl AsRef<[usize]>) -> Self {
        self.adaptive_pool(size.as_ref(), Self::average_pool, |x, axis, sources, inside| {
            x.blend(axis, sources, &inside.cast(DType::F32))
        })
    }

    /// The largest element of each of `size` windows that cover the spatial axes as evenly as they can.
    #[track_caller]
    pub fn adaptive_max_pool(&self, size: impl AsRef<[usize]>) -> Self {
        self.adaptive_pool(size.as_ref(), Self::max_pool, |x, axis, sources, _| {
            x.gather(sources, axis).max(axis + 1)
        })
    }

    /// `uneven` pools one axis, given each window's sources, of which the last repeats, and which are not repeats.
    #[track_caller]
    fn adaptive_pool(
        &self,
        size: &[usize],
        even: fn(&Self, Vec<usize>, &Window) -> Self,
        uneven: fn(&Self, usize, &Self, &Self) -> Self,
    ) -> Self {
        let changes = or_misused!(self, self.size_changes("output_size", size));
        let axes = || self.shape()[1..].iter().zip(size);
        if size.len() <= 3 && axes().all(|(from, &to)| from.is_multiple_of(to)) {
            return even(self, axes().map(|(from, to)| from / to).collect(), &Window::new());
        }
        changes.into_iter().fold(self.clone(), |x, Change { axis, from, to }| {
            let windows = Self::arange(to as usize, &x.device).expand_dims(1);
            let (first, last) = (&windows * from / to, ((windows + 1) * from - 1) / to);
            let sources = first + Self::arange(((from - 1) / to + 2) as usize, &x.device);
            uneven(&x, axis, &sources.minimum(&last), &sources.less_equal(&last))
        })
    }

    /// The weighted means of the slices along `axis`. `sources` and `weights` are `[outputs, taps]`.
    #[track_caller]
    fn blend(&self, axis: usize, sources: &Self, weights: &Self) -> Self {
        let shape: Shape = weights.shape().splice(2..2, &vec![1; self.rank() - axis - 1]);
        (self.gather(sources, axis) * (weights / weights.sum_keep_dims(1)).reshaped(shape)).sum(axis + 1)
    }

    /// The axes whose length changes, those that shrink first.
    fn size_changes(&self, option: &str, size: &[usize]) -> Result<Vec<Change>> {
        let change = |(index, &to): (usize, &usize)| {
            let from = *self.shape().get(index + 1).filter(|_| self.rank() == size.len() + 2)?;
            // Indices are computed from this product.
            i32::try_from(from.checked_mul(to)?.checked_mul(2)?).ok().filter(|&product| product > 0)?;
            Some(Change { axis: index + 1, from: from as i32, to: to as i32 })
        };
        let changes: Option<Vec<_>> = size.iter().enumerate().map(change).collect();
        let mut changes = changes.filter(|changes| !changes.is_empty()).ok_or_else(|| {
            let wanted = format_args!(
                "a length for each spatial axis of {}, whose product with that axis's is from 1 to 2^30",
                self.spec
            );
            Error::argument(option, wanted, format_args!("{size:?}"))
        })?;
        changes.retain(|change| change.from != change.to);
        changes.sort_by_key(|change| change.to > change.from);
        Ok(changes)
    }
}

struct Change {
    axis: usize,
    from: i32,
    to: i32,
}
