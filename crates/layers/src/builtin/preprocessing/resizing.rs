//! Layers that give `[batch, height, width, channels]` a fixed size.

use quadrel_core_tensor::{DType, Outputs, Result, Tensor};

use crate::builtin::spatial::crop;
use crate::builtin::{DataFormat, Interpolation};
use crate::{Call, Forward, Module, Options, expect};

/// Stretches or shrinks images to `height` and `width`. Integers stay integers.
#[derive(Module, Options)]
pub struct Resizing {
    #[argument]
    height: usize,
    #[argument]
    width: usize,
    #[option(default = Interpolation::Bilinear)]
    interpolation: Interpolation,
    /// Whether shrinking averages over all the pixels that it merges.
    #[option(rare)]
    antialias: bool,
    /// Whether to keep proportions by first cutting off what does not fit.
    #[option]
    crop_to_aspect_ratio: bool,
    /// Whether to keep proportions by first adding bands of `fill_value`.
    #[option(rare)]
    pad_to_aspect_ratio: bool,
    #[option(rare, default = 0.0)]
    fill_value: f32,
    #[option]
    data_format: DataFormat,
}

impl Forward for Resizing {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let one_way = !(self.crop_to_aspect_ratio && self.pad_to_aspect_ratio);
        expect::that(one_way, "pad_to_aspect_ratio", "false with `crop_to_aspect_ratio`", true)?;
        let size = [self.height, self.width];

        let y = images(x, self.data_format, size, |x| {
            let fitted = if self.crop_to_aspect_ratio {
                crop_to_aspect_ratio(x, size)?
            } else if self.pad_to_aspect_ratio {
                let padded = proportional(x, size);
                let [rows, columns] = [0, 1].map(|axis| padded[axis].saturating_sub(x.dim(axis + 1)) / 2);
                x.pad([(0, 0), (rows, rows), (columns, columns), (0, 0)], self.fill_value)
            } else {
                x.clone()
            };
            Ok(fitted.resize(size, self.interpolation, self.antialias))
        })?;
        Ok(if x.dtype().is_float() { y } else { y.round().cast(x.dtype()) }.into())
    }
}

/// The middle `height` by `width` pixels of images. Smaller ones are cut to those proportions and enlarged.
#[derive(Module, Options)]
pub struct CenterCrop {
    #[argument]
    height: usize,
    #[argument]
    width: usize,
    #[option]
    data_format: DataFormat,
}

impl Forward for CenterCrop {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let ([x], size) = (call.inputs()?, [self.height, self.width]);
        Ok(images(
            x,
            self.data_format,
            size,
            |x| if covers(x, size) { middle(x, size) } else { fit(x, size) },
        )?
        .into())
    }
}

/// Applies a function of channels-last floats that gives images of `size`.
pub fn images(
    x: &Tensor,
    data_format: DataFormat,
    size: [usize; 2],
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    expect::lengths("height and width", &size)?;
    data_format.apply(&x.cast(DType::F32), 2, |last| {
        expect::that(last.dim(1) > 0 && last.dim(2) > 0, "input", "images that are not empty", x.shape())?;
        function(last)
    })
}

pub fn covers(x: &Tensor, [height, width]: [usize; 2]) -> bool {
    x.dim(1) >= height && x.dim(2) >= width
}

/// The largest part of `x` with the proportions of `size`, at that size.
pub fn fit(x: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    Ok(crop_to_aspect_ratio(x, size)?.resize(size, Interpolation::Bilinear, false))
}

fn crop_to_aspect_ratio(x: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let wanted = proportional(x, size);
    middle(x, [0, 1].map(|axis| wanted[axis].clamp(1, x.dim(axis + 1))))
}

/// The height that would suit the width of `x` in the proportions of `size`, and the width that would suit its height.
fn proportional(x: &Tensor, [height, width]: [usize; 2]) -> [usize; 2] {
    [x.dim(2).saturating_mul(height) / width, x.dim(1).saturating_mul(width) / height]
}

fn middle(x: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let excess = [0, 1].map(|axis| x.dim(axis + 1) - size[axis]);
    crop(x, &excess.map(|excess| (excess / 2, excess.div_ceil(2))))
}
