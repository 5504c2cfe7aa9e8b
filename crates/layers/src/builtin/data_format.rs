//! What the layers with spatial axes share.

use quadrel_core_tensor::{Padding, Result, Tensor};

use super::Interpolation;
use crate::config::named;
use crate::expect;
use crate::field::plain;

/// Where a layer's input has its channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DataFormat {
    /// `[batch, ...spatial, channels]`. Kernels work in this order.
    #[default]
    ChannelsLast,
    /// `[batch, channels, ...spatial]`.
    ChannelsFirst,
}

plain!(DataFormat, Interpolation, Padding);
named!(DataFormat { ChannelsLast: "channels_last", ChannelsFirst: "channels_first" });

impl DataFormat {
    /// Applies a function of `[batch, ...spatial, channels]` to `x`, which must have this many spatial axes.
    pub(crate) fn apply(
        self,
        x: &Tensor,
        spatial_axes: usize,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let spatial = ["steps", "height, width", "depth, height, width"][spatial_axes - 1];
        let (before, after) =
            if self == Self::ChannelsLast { ("", ", channels") } else { ("channels, ", "") };
        expect::rank(
            x,
            spatial_axes + 2..=spatial_axes + 2,
            format_args!("batch, {before}{spatial}{after}"),
        )?;
        Ok(self.restore(function(&self.channels_last(x))?))
    }

    pub(crate) fn channels_last(self, x: &Tensor) -> Tensor {
        self.reorder(x.clone(), <[usize]>::rotate_left)
    }

    /// Undoes [`channels_last`](Self::channels_last).
    pub(crate) fn restore(self, x: Tensor) -> Tensor {
        self.reorder(x, <[usize]>::rotate_right)
    }

    fn reorder(self, x: Tensor, rotate: fn(&mut [usize], usize)) -> Tensor {
        if self == Self::ChannelsLast || x.rank() < 3 {
            return x;
        }
        let mut order: Vec<_> = (0..x.rank()).collect();
        rotate(&mut order[1..], 1);
        x.transpose(&order[..])
    }
}

/// The class name of a layer with `N` spatial axes, such as `Conv2DTranspose`.
macro_rules! ranked {
    ($before:expr $(, $after:expr)?) => {
        const {
            [concat!($before, "1D" $(, $after)?), concat!($before, "2D" $(, $after)?), concat!($before, "3D" $(, $after)?)]
                [N - 1]
        }
    };
}
pub(crate) use ranked;

/// Keras's names for a layer with one, two and three spatial axes.
macro_rules! ranks {
    ($layer:ident: $one:ident, $two:ident $(, $three:ident)?) => {
        ranks!(@alias $layer, $one, 1, "steps");
        ranks!(@alias $layer, $two, 2, "height, width");
        $(ranks!(@alias $layer, $three, 3, "depth, height, width");)?
    };
    (@alias $layer:ident, $name:ident, $rank:literal, $axes:literal) => {
        #[doc = concat!("[`", stringify!($layer), "`] for `[batch, ", $axes, ", channels]`.")]
        pub type $name = $layer<$rank>;
    };
}
pub(crate) use ranks;
