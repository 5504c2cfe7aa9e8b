//! Convolutions over `N` spatial axes. Each takes `[batch, ...spatial, channels]`, unless `data_format` says otherwise.

use quadrel_core_tensor::{Outputs, Padding, Result, Shape, Tensor, Window};

use super::data_format::{ranked, ranks};
use super::{Activation, DataFormat};
use crate::{Call, Forward, Init, Module, Options, Sizes, Weight, expect};

/// Adds the options that all convolutions have to a struct, and what they all do with them.
macro_rules! convolution {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Module, Options)]
        $(#[$attribute])*
        pub struct $name<const N: usize> {
            $($fields)*
            #[argument(into)]
            kernel_size: Sizes<N>,
            /// The distance between the kernel's places.
            #[option(into, default = 1)]
            strides: Sizes<N>,
            /// What lies around the input.
            #[option(default = Padding::Valid)]
            padding: Padding,
            /// The distance between the kernel's taps.
            #[option(into, default = 1)]
            dilation_rate: Sizes<N>,
            #[option]
            data_format: DataFormat,
            /// The function applied to the result.
            #[option]
            activation: Activation,
            #[option(default = true)]
            use_bias: bool,
            #[option(weight)]
            bias: Weight,
        }

        impl<const N: usize> Forward for $name<N> {
            fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
                let [x] = call.inputs()?;
                expect::floats(x, .., "batch, ..., channels")?;
                expect::lengths("kernel_size", &self.kernel_size[..])?;
                let window =
                    Window::new().strides(*self.strides).dilation_rate(*self.dilation_rate).padding(self.padding);

                // Next to the product an activation fuses into it, but one along the last axis must see the final order.
                let (early, late) = match self.activation.is_elementwise() {
                    true => (self.activation, Activation::Linear),
                    false => (Activation::Linear, self.activation),
                };
                let y = self.data_format.apply(x, N, |x| {
                    expect::positive("channels", x.dim(-1))?;
                    let mut y = self.convolve(call, x, &window)?;
                    if self.use_bias {
                        y += call.weight(&self.bias, [y.dim(-1)], Init::Zeros)?;
                    }
                    early.try_apply(&y)
                })?;
                Ok(late.try_apply(&y)?.into())
            }
        }
    };
}

fn kernel(call: &Call<'_>, weight: &Weight, size: &[usize], channels: [usize; 2]) -> Result<Tensor> {
    call.weight(weight, size.iter().chain(&channels).copied().collect::<Shape>(), Init::GlorotUniform)
}

convolution! {
    /// Slides `filters` kernels over its input: `Conv2D::new(32, 3)`.
    #[module(class = ranked!("Conv"))]
    pub struct Conv {
        #[argument]
        filters: usize,
        /// The number of equal groups of channels, each with its own filters.
        #[option(default = 1)]
        groups: usize,
        /// It is `[...kernel_size, channels / groups, filters]`.
        #[option(weight)]
        kernel: Weight,
    }
}
ranks!(Conv: Conv1D, Conv2D, Conv3D);

impl<const N: usize> Conv<N> {
    fn convolve(&self, call: &Call<'_>, x: &Tensor, window: &Window) -> Result<Tensor> {
        let (channels, filters, groups) = (x.dim(-1), self.filters, self.groups);
        expect::positive("filters", filters)?;
        let divides = channels.is_multiple_of(groups) && filters.is_multiple_of(groups);
        expect::that(
            divides,
            "groups",
            format_args!("a divisor of {channels} channels and of {filters} filters"),
            groups,
        )?;
        Ok(x.conv(&kernel(call, &self.kernel, &self.kernel_size[..], [channels / groups, filters])?, window))
    }
}

convolution! {
    /// Convolves each channel on its own: `DepthwiseConv2D::new(3)`.
    #[module(class = ranked!("DepthwiseConv"))]
    pub struct DepthwiseConv {
        /// The number of outputs for each channel.
        #[option(default = 1)]
        depth_multiplier: usize,
        /// It is `[...kernel_size, channels, depth_multiplier]`.
        #[option(weight = depthwise)]
        kernel: Weight,
    }
}
ranks!(DepthwiseConv: DepthwiseConv1D, DepthwiseConv2D);

impl<const N: usize> DepthwiseConv<N> {
    fn convolve(&self, call: &Call<'_>, x: &Tensor, window: &Window) -> Result<Tensor> {
        expect::positive("depth_multiplier", self.depth_multiplier)?;
        let channels = [x.dim(-1), self.depth_multiplier];
        Ok(x.depthwise_conv(&kernel(call, &self.kernel, &self.kernel_size[..], channels)?, window))
    }
}

convolution! {
    /// Convolves each channel on its own, then mixes the channels into `filters`: `SeparableConv2D::new(32, 3)`.
    #[module(class = ranked!("SeparableConv"))]
    pub struct SeparableConv {
        #[argument]
        filters: usize,
        /// The number of intermediate channels for each channel.
        #[option(default = 1)]
        depth_multiplier: usize,
        /// It is `[...kernel_size, channels, depth_multiplier]`.
        #[option(weight = depthwise)]
        depthwise_kernel: Weight,
        /// It is `[...1, channels * depth_multiplier, filters]`.
        #[option(weight = pointwise)]
        pointwise_kernel: Weight,
    }
}
ranks!(SeparableConv: SeparableConv1D, SeparableConv2D);

impl<const N: usize> SeparableConv<N> {
    fn convolve(&self, call: &Call<'_>, x: &Tensor, window: &Window) -> Result<Tensor> {
        expect::positive("filters", self.filters)?;
        expect::positive("depth_multiplier", self.depth_multiplier)?;
        let channels = [x.dim(-1), self.depth_multiplier];
        let y =
            x.depthwise_conv(&kernel(call, &self.depthwise_kernel, &self.kernel_size[..], channels)?, window);
        Ok(y.conv(&kernel(call, &self.pointwise_kernel, &[1; N], [y.dim(-1), self.filters])?, &Window::new()))
    }
}

convolution! {
    /// The transpose of a convolution, whose strides enlarge its input: `Conv2DTranspose::new(32, 3).strides(2)`.
    #[module(class = ranked!("Conv", "Transpose"))]
    pub struct ConvTranspose {
        #[argument]
        filters: usize,
        /// Picks among the output sizes that a convolution would shrink to the input's. It is less than the stride.
        #[option(into)]
        output_padding: Option<Sizes<N>>,
        /// It is `[...kernel_size, filters, channels]`.
        #[option(weight)]
        kernel: Weight,
    }
}
ranks!(ConvTranspose: Conv1DTranspose, Conv2DTranspose, Conv3DTranspose);

impl<const N: usize> ConvTranspose<N> {
    fn convolve(&self, call: &Call<'_>, x: &Tensor, window: &Window) -> Result<Tensor> {
        expect::positive("filters", self.filters)?;
        if let Some(extra) = self.output_padding {
            let fits = extra.iter().zip(*self.strides).all(|(&extra, stride)| extra < stride);
            expect::that(
                fits,
                "output_padding",
                format_args!("less than the strides {:?}", self.strides),
                extra,
            )?;
        }
        let kernel = kernel(call, &self.kernel, &self.kernel_size[..], [self.filters, x.dim(-1)])?;
        Ok(x.conv_transpose(&kernel, window, self.output_padding.as_ref().map(|extra| &extra[..])))
    }
}
