//! Layers that change `[batch, height, width, channels]` at random in training. They return floats.

use std::f32::consts::TAU;

use quadrel_core_tensor::{DType, Outputs, Result, Rng, Tensor, is_inferring};

use super::resizing::{covers, fit, images};
use super::warp::{FillMode, MAX_PIXELS, Sampling};
use crate::builtin::{DataFormat, Interpolation};
use crate::config::named;
use crate::field::plain;
use crate::{Call, Factor, Forward, Module, Options, Randomness, expect};

/// The directions in which [`RandomFlip`] may mirror an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlipMode {
    /// Left to right.
    Horizontal,
    /// Top to bottom.
    Vertical,
    /// Each of the two, independently.
    HorizontalAndVertical,
}

plain!(FlipMode);
named!(FlipMode {
    Horizontal: "horizontal",
    Vertical: "vertical",
    HorizontalAndVertical: "horizontal_and_vertical"
});

/// Mirrors each image with probability one half.
#[derive(Module, Options)]
pub struct RandomFlip {
    #[option(default = FlipMode::HorizontalAndVertical)]
    mode: FlipMode,
    #[option]
    data_format: DataFormat,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for RandomFlip {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let axes: &[usize] = match self.mode {
            FlipMode::Horizontal => &[2],
            FlipMode::Vertical => &[1],
            FlipMode::HorizontalAndVertical => &[1, 2],
        };
        augment(call, &self.randomness, self.data_format, |x, rng| {
            let flip =
                |x: Tensor, axis: &usize| rng.bernoulli([x.dim(0), 1, 1, 1], 0.5).select(x.flip(axis), &x);
            Ok(axes.iter().fold(x.clone(), flip))
        })
    }
}

fn augment(
    call: &Call<'_>,
    randomness: &Randomness,
    data_format: DataFormat,
    change: impl FnOnce(&Tensor, &Rng) -> Result<Tensor>,
) -> Result<Outputs> {
    let ([x], rng) = (call.inputs()?, call.training_rng(randomness)?);
    let change =
        |x: &Tensor| rng.filter(|_| x.count() > 0).map_or_else(|| Ok(x.clone()), |rng| change(x, rng));
    Ok(data_format.apply(&x.cast(DType::F32), 2, change)?.into())
}

/// Cuts `height` by `width` pixels out of the images, at one random place for the whole batch.
///
/// Outside training, and if the images are too small, it cuts them to those proportions and resizes them.
#[derive(Module, Options)]
pub struct RandomCrop {
    #[argument]
    height: usize,
    #[argument]
    width: usize,
    /// Whether it cuts outside training too. Keras 3 then returns its input, though it builds later layers for the cut.
    #[option(own, default = true)]
    crops_in_inference: bool,
    #[option]
    data_format: DataFormat,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for RandomCrop {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let ([x], size, rng) =
            (call.inputs()?, [self.height, self.width], call.training_rng(&self.randomness)?);
        let y = images(x, self.data_format, size, |x| {
            if !(self.crops_in_inference || call.training() || is_inferring()) {
                return Ok(x.clone());
            }
            let Some(rng) = rng.filter(|_| covers(x, size)) else { return fit(x, size) };
            Ok((1..).zip(size).fold(x.clone(), |x, (axis, len): (usize, _)| {
                let start = rng.integers([], (x.dim(axis) - len + 1).try_into().unwrap_or(i32::MAX));
                x.gather(&(Tensor::arange(len, x.device()) + start), axis)
            }))
        })?;
        Ok(y.into())
    }
}

/// Adds the options of sampling to a struct that has `factors`, and `source` for [`Sampling::warp`].
macro_rules! warping {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Module, Options)]
        pub struct $name {
            $($fields)*
            /// What lies beyond the edges.
            #[option(default = FillMode::Reflect)]
            fill_mode: FillMode,
            #[option(default = 0.0)]
            fill_value: f32,
            /// Nearest or bilinear.
            #[option(default = Interpolation::Bilinear)]
            interpolation: Interpolation,
            #[option]
            data_format: DataFormat,
            #[option(seed)]
            randomness: Randomness,
        }

        impl Forward for $name {
            fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
                let Self { interpolation, fill_mode, fill_value, .. } = *self;
                let known = matches!(interpolation, Interpolation::Nearest | Interpolation::Bilinear);
                expect::that(known, "interpolation", "Nearest or Bilinear", interpolation)?;
                for (option, Factor(low, high)) in self.factors() {
                    [low, high].into_iter().try_for_each(|end| expect::within(option, end, -1.0..=1.0))?;
                }
                augment(call, &self.randomness, self.data_format, |x, rng| {
                    expect::that(x.count() / x.dim(3) <= MAX_PIXELS, "input", "at most 2^28 pixels", x.shape())?;
                    let draw = |Factor(low, high)| rng.uniform([x.dim(0), 1, 1]) * (high - low) + low;
                    Ok(Sampling { interpolation, fill_mode, fill_value }.warp(x, |places| self.source(places, draw)))
                })
            }
        }
    };
}

warping! {
    /// Moves each image down and right by random fractions of its height and width: `RandomTranslation::new(0.1, 0.1)`.
    pub struct RandomTranslation {
        #[argument(into)]
        height_factor: Factor,
        #[argument(into)]
        width_factor: Factor,
    }
}

impl RandomTranslation {
    fn factors(&self) -> [(&str, Factor); 2] {
        [("height_factor", self.height_factor), ("width_factor", self.width_factor)]
    }

    fn source(&self, [rows, columns]: [Tensor; 2], draw: impl Fn(Factor) -> Tensor) -> [Tensor; 2] {
        let shifted = |places: Tensor, factor| &places - draw(factor) * places.count() as f32;
        [shifted(rows, self.height_factor), shifted(columns, self.width_factor)]
    }
}

warping! {
    /// Turns each image counterclockwise about its centre, by a random fraction of a full turn.
    pub struct RandomRotation {
        #[argument(into)]
        factor: Factor,
    }
}

impl RandomRotation {
    fn factors(&self) -> [(&str, Factor); 1] {
        [("factor", self.factor)]
    }

    fn source(&self, [rows, columns]: [Tensor; 2], draw: impl Fn(Factor) -> Tensor) -> [Tensor; 2] {
        let angle = draw(self.factor) * TAU;
        let (sin, cos) = (angle.sin(), angle.cos());
        [&columns * &sin + &rows * &cos, columns * cos - rows * sin]
    }
}

warping! {
    /// Widens the view of each image by a random fraction. A negative one zooms in.
    pub struct RandomZoom {
        #[argument(into)]
        height_factor: Factor,
        /// A separate draw for the width. By default the image keeps its proportions.
        #[option(into)]
        width_factor: Option<Factor>,
    }
}

impl RandomZoom {
    fn factors(&self) -> impl Iterator<Item = (&str, Factor)> {
        [("height_factor", self.height_factor)]
            .into_iter()
            .chain(self.width_factor.map(|it| ("width_factor", it)))
    }

    fn source(&self, [rows, columns]: [Tensor; 2], draw: impl Fn(Factor) -> Tensor) -> [Tensor; 2] {
        let height = draw(self.height_factor);
        let width = self.width_factor.map_or_else(|| height.clone(), draw);
        [rows * (height + 1.0), columns * (width + 1.0)]
    }
}
