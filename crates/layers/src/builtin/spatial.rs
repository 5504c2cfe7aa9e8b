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
    #[option]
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
    #[option]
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
    #[option(default = Interpolation::Nearest)]
    interpolation: Interpolation,
    #[option]
    data_format: DataFormat,
}
ranks!(UpSampling: UpSampling1D, UpSampling2D, UpSampling3D);

impl<const N: usize> Forward for UpSampling<N> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::lengths("size", &self.size[..])?;
        let y = self.data_format.apply(x, N, |x| {
            let size: Vec<_> = (0..N).map(|axis| x.dim(axis + 1).saturating_mul(self.size[axis])).collect();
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
