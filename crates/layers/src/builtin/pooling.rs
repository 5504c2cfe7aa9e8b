//! Pooling over `N` spatial axes. Each takes `[batch, ...spatial, channels]`, unless `data_format` says otherwise.

use quadrel_core_tensor::{DType, Outputs, Padding, Result, Tensor, Window};

use super::DataFormat;
use super::data_format::{ranked, ranks};
use crate::masks::covering;
use crate::{Call, Forward, Module, Options, Sizes, expect};

/// The three kinds of layer for one way to pool.
macro_rules! pooling {
    ($what:literal, $local:ident: $pool:ident, $adaptive:ident: $adaptive_pool:ident, $global:ident: $reduce:expr) => {
        #[doc = concat!("The ", $what, " of each window of `pool_size`. Padding does not count.")]
        #[derive(Module, Options)]
        #[module(class = ranked!(stringify!($local)))]
        pub struct $local<const N: usize> {
            #[argument(into)]
            pool_size: Sizes<N>,
            /// The distance between the windows, by default their size.
            #[option(into)]
            strides: Option<Sizes<N>>,
            /// What lies around the input.
            #[option(default = Padding::Valid)]
            padding: Padding,
            #[option]
            data_format: DataFormat,
        }

        impl<const N: usize> Forward for $local<N> {
            fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
                let window = Window::new().strides(*self.strides.unwrap_or(self.pool_size)).padding(self.padding);
                Ok(self.data_format.apply(input(call)?, N, |x| Ok(x.$pool(*self.pool_size, &window)))?.into())
            }
        }

        #[doc = concat!("The ", $what, " of each of `output_size` windows that cover the input, whatever its size.")]
        #[derive(Module, Options)]
        #[module(class = ranked!(stringify!($adaptive)))]
        pub struct $adaptive<const N: usize> {
            #[argument(into)]
            output_size: Sizes<N>,
            #[option]
            data_format: DataFormat,
        }

        impl<const N: usize> Forward for $adaptive<N> {
            fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
                Ok(self.data_format.apply(input(call)?, N, |x| Ok(x.$adaptive_pool(*self.output_size)))?.into())
            }
        }

        #[doc = concat!("The ", $what, " of each channel. Returns `[batch, channels]`.")]
        #[derive(Module, Options)]
        #[module(class = ranked!(stringify!($global)))]
        pub struct $global<const N: usize> {
            /// Whether the spatial axes stay, with length 1.
            #[option]
            keepdims: bool,
            #[option]
            data_format: DataFormat,
        }

        impl<const N: usize> Forward for $global<N> {
            fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
                Ok(global::<N>(call, self.data_format, self.keepdims, $reduce)?.into())
            }
        }
    };
}

pooling!("largest element", MaxPooling: max_pool, AdaptiveMaxPooling: adaptive_max_pool, GlobalMaxPooling: |x, _| x.max(1));
ranks!(MaxPooling: MaxPooling1D, MaxPooling2D, MaxPooling3D);
ranks!(AdaptiveMaxPooling: AdaptiveMaxPooling1D, AdaptiveMaxPooling2D, AdaptiveMaxPooling3D);
ranks!(GlobalMaxPooling: GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D);

pooling!("mean", AveragePooling: average_pool, AdaptiveAveragePooling: adaptive_average_pool, GlobalAveragePooling: mean);
ranks!(AveragePooling: AveragePooling1D, AveragePooling2D, AveragePooling3D);
ranks!(AdaptiveAveragePooling: AdaptiveAveragePooling1D, AdaptiveAveragePooling2D, AdaptiveAveragePooling3D);
ranks!(GlobalAveragePooling: GlobalAveragePooling1D, GlobalAveragePooling2D, GlobalAveragePooling3D);

fn input<'a>(call: &Call<'a>) -> Result<&'a Tensor> {
    let [x] = call.inputs()?;
    expect::floats(x, .., "batch, ..., channels").map(|()| x)
}

/// `reduce` takes `[batch, places, channels]`, and the mask of a sequence.
fn global<const N: usize>(
    call: &Call<'_>,
    data_format: DataFormat,
    keepdims: bool,
    reduce: fn(&Tensor, Option<Tensor>) -> Tensor,
) -> Result<Tensor> {
    let x = input(call)?;
    let mask = call.mask(x).filter(|_| N == 1);
    let pooled = data_format.apply(x, N, |last| {
        let [batch, places, channels] = last.shape().around(1..N + 1);
        expect::that(places > 0, "input", "spatial axes that are not empty", x.shape())?;
        let mask = mask.map(|mask| data_format.channels_last(&covering(&mask, 3)));
        let pooled = reduce(&last.reshape([batch, places, channels]), mask);
        Ok(pooled.reshape(&last.shape().splice(1..N + 1, &[1; N])))
    })?;
    let [batch, channels, _] = pooled.shape().around(1..N + 2);
    Ok(if keepdims { pooled } else { pooled.reshape([batch, channels]) })
}

/// That of a sequence that is all masked is 0.
fn mean(x: &Tensor, mask: Option<Tensor>) -> Tensor {
    let Some(mask) = mask else { return x.mean(1) };
    let steps = mask.broadcast_to([x.dim(0), x.dim(1), mask.dim(2)]).cast(DType::F32).sum(1);
    mask.select(x, 0.0).sum(1) / steps.maximum(1.0)
}
