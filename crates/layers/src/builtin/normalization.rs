//! Layers that normalize each sample by its own statistics. Each returns the shape that it takes.

use quadrel_core_tensor::{Outputs, Result, Shape, Tensor};

use crate::regularizers::unit_length;
use crate::{AxisList, Call, Forward, Init, Module, Options, Weight, expect};

/// Adds `epsilon` and the learned scale and offset to a struct, before its own fields.
macro_rules! standardizing {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Module, Options)]
        pub struct $name {
            /// What is added to the variance.
            #[option(default = 1e-3)]
            epsilon: f32,
            /// Whether it learns a scale, `gamma`.
            #[option(default = true)]
            scale: bool,
            /// Whether it learns an offset, `beta`.
            #[option(default = true)]
            center: bool,
            #[option(weight)]
            gamma: Weight,
            #[option(weight)]
            beta: Weight,
            $($fields)*
        }

        impl $name {
            /// Those of `gamma` and `beta` that it has, stored as `shape` and laid out as `layout`.
            fn affine(&self, call: &Call<'_>, shape: &[usize], layout: &Shape) -> Result<[Option<Tensor>; 2]> {
                expect::within("epsilon", self.epsilon, 0.0..)?;
                let read = |weight, init| call.weight(weight, shape, init).map(|value| value.reshape(layout));
                Ok([
                    self.scale.then(|| read(&self.gamma, Init::Ones)).transpose()?,
                    self.center.then(|| read(&self.beta, Init::Zeros)).transpose()?,
                ])
            }
        }
    };
}
pub(super) use standardizing;

/// The lengths of some axes of `x`, in ascending order, and the same spaced out to broadcast against it.
pub(super) fn along(x: &Tensor, axes: &[usize]) -> (Shape, Shape) {
    let spanned = axes.first().map_or(0..0, |&first| first..x.rank());
    let layout = spanned.map(|axis| if axes.contains(&axis) { x.dim(axis) } else { 1 });
    (axes.iter().map(|&axis| x.dim(axis)).collect(), layout.collect())
}

fn input_and_axes<'a>(call: &Call<'a>, axes: &[isize]) -> Result<(&'a Tensor, Vec<usize>)> {
    let [x] = call.inputs()?;
    expect::floats(x, 2.., "batch, ..., features")?;
    expect::that(!axes.is_empty(), "axis", "at least one", axes)?;
    Ok((x, expect::feature_axes(x, "axis", axes)?))
}

standardizing! {
    /// Gives the elements along `axis` mean 0 and variance 1, then a learned scale and offset.
    pub struct LayerNormalization {
        /// The axis, or the axes, of the features.
        #[option(into, default = -1)]
        axis: AxisList,
        /// Whether to leave the mean in, and only divide by the standard deviation and multiply by `gamma`. Keras
        /// deprecates this in favour of [`RMSNormalization`].
        #[option(rare)]
        rms_scaling: bool,
    }
}

impl Forward for LayerNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, axes) = input_and_axes(call, &self.axis)?;
        call.keep_mask();

        let (shape, layout) = along(x, &axes);
        if self.rms_scaling {
            expect::within("epsilon", self.epsilon, 0.0..)?;
            let gamma = call.weight(&self.gamma, shape, Init::Ones)?.reshape(&layout);
            return Ok((x * (x.variance_keep_dims(&axes[..]) + self.epsilon).rsqrt() * gamma).into());
        }
        let [gamma, beta] = self.affine(call, &shape, &layout)?;
        Ok(x.standardize(&axes[..], self.epsilon, gamma.as_ref(), beta.as_ref()).values.into())
    }
}

standardizing! {
    /// Gives each group of channels of a sample mean 0 and variance 1, then each channel a learned scale and offset.
    pub struct GroupNormalization {
        /// The number of equal groups, or -1 for one for each channel, which is instance normalization.
        #[option(default = 32)]
        groups: isize,
        /// The axis of the channels.
        #[option(default = -1)]
        axis: isize,
    }
}

impl Forward for GroupNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, axes) = input_and_axes(call, &[self.axis])?;
        let (axis, channels) = (axes[0], x.dim(axes[0]));
        let groups = if self.groups == -1 { channels } else { self.groups.try_into().unwrap_or(0) };
        let divides = (1..=channels).contains(&groups) && channels.is_multiple_of(groups);
        expect::that(divides, "groups", format_args!("-1 or a divisor of {channels} channels"), self.groups)?;
        call.keep_mask();

        let grouped = x.reshape(&x.shape().splice(axis..axis + 1, &[groups, channels / groups]));
        let within: Vec<_> = (1..grouped.rank()).filter(|&other| other != axis).collect();
        let [gamma, beta] = self.affine(call, &[channels], &along(&grouped, &[axis, axis + 1]).1)?;
        let y = grouped.standardize(&within[..], self.epsilon, gamma.as_ref(), beta.as_ref()).values;
        Ok(y.reshape(x.shape()).into())
    }
}

/// Scales the elements along `axis` to a root mean square of 1, then by a learned `scale`.
#[derive(Module, Options)]
pub struct RMSNormalization {
    /// The axis, or the axes, of the features.
    #[option(into, default = -1)]
    axis: AxisList,
    /// What is added to the mean square.
    #[option(default = 1e-6)]
    epsilon: f32,
    #[option(weight)]
    scale: Weight,
}

impl Forward for RMSNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, axes) = input_and_axes(call, &self.axis)?;
        expect::within("epsilon", self.epsilon, 0.0..)?;

        let (shape, layout) = along(x, &axes);
        let scale = call.weight(&self.scale, shape, Init::Ones)?.reshape(&layout);
        Ok((x * (x.square().mean_keep_dims(&axes[..]) + self.epsilon).rsqrt() * scale).into())
    }
}

/// Scales the vectors along `axis` to a length of 1.
#[derive(Module, Options)]
pub struct UnitNormalization {
    /// The axis, or the axes, of the features.
    #[option(into, default = -1)]
    axis: AxisList,
}

impl Forward for UnitNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let (x, axes) = input_and_axes(call, &self.axis)?;
        call.keep_mask();
        Ok(unit_length(x, &axes, 1e-12).into())
    }
}
