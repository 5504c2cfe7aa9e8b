//! Layers that cut, pad or enlarge `N` spatial axes. Each takes `[batch, ...spatial, channels]`, unless
//! `data_format` says otherwise.

use quadrel_core_tensor::{DType, Outputs, Result, Slice, Tensor};

use super::data_format::{ranked, ranks};
use super::{DataFormat, Interpolation};
use crate::{Call, Forward, Margins, Module, Options, Sizes, expect};

/// Cuts cells off both ends of each spatial axis.
#[derive(Module, Options)]
#[module(class = ranked!("Cropping"))]
pub struct Cropping<const N: usize> {
    #[argument(into)]
    cropping: Margins<N>,
    #[option(rare)]
    data_format: DataFormat,
}
ranks!(Cropping: Cropping1D, Cropping2D, Cropping3D);

impl<const N: usize> Forward for Cropping<N> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        Ok(self.data_format.apply(x, N, |x| crop(x, &self.cropping.0))?.into())
    }
}

pub(super) fn crop(x: &Tensor, margins: &[(usize, usize)]) -> Result<Tensor> {
    let spatial = &x.shape()[1..=margins.len()];
    let axes = || margins.iter().zip(spatial);
    let fits = axes().all(|(&(before, after), &len)| before.saturating_add(after) < len);
    expect::that(fits, "cropping", format_args!("less than the spatial axes {spatial:?}"), margins)?;
    let kept = axes().map(|(&(before, after), &len)| Slice::from(before..len - after));
    Ok(x.slice([Slice::from(..)].into_iter().chain(kept).collect::<Vec<_>>()))
}

/// Adds zeros to both ends of each spatial axis.
#[derive(Module, Options)]
#[module(class = ranked!("ZeroPadding"))]
pub struct ZeroPadding<const N: usize> {
    #[argument(into)]
    padding: Margins<N>,
    #[option(rare)]
    data_format: DataFormat,
}
ranks!(ZeroPadding: ZeroPadding1D, ZeroPadding2D, ZeroPadding3D);

impl<const N: usize> Forward for ZeroPadding<N> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let widths = [&[(0, 0)][..], &self.padding.0, &[(0, 0)]].concat();
        let added = |&(before, after): &(usize, usize)| i32::try_from(before.saturating_add(after)).is_ok();
        expect::that(
            widths.iter().all(added),
            "padding",
            "fewer than 2^31 cells on each axis",
            self.padding.0,
        )?;
        let pad =
            |x: &Tensor| if x.dtype() == DType::Bool { x.pad(&widths, false) } else { x.pad(&widths, 0) };
        Ok(self.data_format.apply(x, N, |x| Ok(pad(x)))?.into())
    }
}

/// Multiplies the length of each spatial axis by `size`.
#[derive(Module, Options)]
#[module(class = ranked!("UpSampling"))]
pub struct UpSampling<const N: usize> {
    #[argument(into)]
    size: Sizes<N>,
    /// How the new cells are filled.
    #[option(rare, default = Interpolation::Nearest)]
    interpolation: Interpolation,
    /// Whether bilinear filling takes each old cell to lie in the middle of its new ones. In TF.js it is the first.
    #[option(rare, default = true)]
    half_pixel_centers: bool,
    #[option(rare)]
    data_format: DataFormat,
}
ranks!(UpSampling: UpSampling1D, UpSampling2D, UpSampling3D);

impl<const N: usize> Forward for UpSampling<N> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::lengths("size", &self.size[..])?;
        let y = self.data_format.apply(x, N, |x| {
            let size: Vec<_> = (0..N).map(|axis| x.dim(axis + 1).saturating_mul(self.size[axis])).collect();
            if self.interpolation == Interpolation::Bilinear && !self.half_pixel_centers {
                return Ok(
                    (1..=N).fold(x.cast(DType::F32), |x, axis| stretched(&x, axis, self.size[axis - 1]))
                );
            }
            if self.interpolation != Interpolation::Nearest {
                return Ok(x.cast(DType::F32).resize(size, self.interpolation, false));
            }
            // One broadcast repeats along all the axes in one copy.
            let paired = |times: [usize; N]| {
                let pairs: Vec<_> = (0..N).flat_map(|axis| [x.dim(axis + 1), times[axis]]).collect();
                x.shape().splice(1..N + 1, &pairs)
            };
            Ok(x.reshape(&paired([1; N]))
                .broadcast_to(paired(*self.size))
                .reshape(&x.shape().splice(1..N + 1, &size)))
        })?;
        Ok(y.into())
    }
}

/// Follows each cell along `axis` by `times - 1` steps toward the next.
fn stretched(x: &Tensor, axis: usize, times: usize) -> Tensor {
    let next = (Tensor::arange(x.dim(axis), x.device()) + 1).minimum(x.dim(axis) as i32 - 1);
    let shares = Tensor::arange(times, x.device()).cast(DType::F32) / times as f32;
    let shares = shares.reshape((axis..x.rank()).map(|other| if other == axis { times } else { 1 }));
    let (from, to) = (x.expand_dims(axis + 1), x.gather(&next, axis).expand_dims(axis + 1));
    ((to - &from) * shares + from)
        .reshape(&x.shape().splice(axis..axis + 1, &[x.dim(axis).saturating_mul(times)]))
}
