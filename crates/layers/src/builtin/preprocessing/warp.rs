//! Reading images at places between and beyond their pixels.

use quadrel_core_tensor::{DType, Tensor};

use crate::builtin::Interpolation;
use crate::config::named;
use crate::field::plain;

/// What lies beyond the edges of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FillMode {
    /// `d c b a | a b c d | d c b a`.
    Reflect,
    /// `a b c d | a b c d | a b c d`.
    Wrap,
    /// `a a a a | a b c d | d d d d`.
    Nearest,
    /// The layer's `fill_value`.
    Constant,
}

plain!(FillMode);
named!(FillMode { Reflect: "reflect", Wrap: "wrap", Nearest: "nearest", Constant: "constant" });

impl FillMode {
    /// The pixel that stands for each of `indices`, along an axis of this length.
    fn inside(self, indices: &Tensor, len: i32) -> Tensor {
        let modulo = |period: i32| (indices % period + period) % period;
        match self {
            Self::Reflect => modulo(2 * len).minimum(2 * len - 1 - modulo(2 * len)),
            Self::Wrap => modulo(len),
            Self::Nearest | Self::Constant => indices.clip(0, len - 1),
        }
    }
}

/// The most pixels in a batch whose indices, reflected ones included, fit an `i32`.
pub const MAX_PIXELS: usize = 1 << 28;

pub struct Sampling {
    /// Nearest or bilinear.
    pub interpolation: Interpolation,
    pub fill_mode: FillMode,
    pub fill_value: f32,
}

impl Sampling {
    /// `[batch, height, width, channels]` in which each pixel comes from the row and column that `source` gives
    /// for its own. All four count from the centre, and broadcast to `[batch, height, width]`.
    pub fn warp(&self, images: &Tensor, source: impl FnOnce([Tensor; 2]) -> [Tensor; 2]) -> Tensor {
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| images.dim(axis));
        let centre = |len: usize| (len as f32 - 1.0) / 2.0;
        let centred = |len: usize| Tensor::arange(len, images.device()).cast(DType::F32) - centre(len);
        let [rows, columns] = source([centred(height).expand_dims(1), centred(width)]);

        let pixels = images.reshape([batch * height * width, channels]);
        let first_rows = Tensor::arange(batch, images.device()).reshape([batch, 1, 1]) * height as i32;
        let pixel = |row: &Tensor, column: &Tensor| {
            let (y, x) =
                (self.fill_mode.inside(row, height as i32), self.fill_mode.inside(column, width as i32));
            let values = pixels.gather(&((&first_rows + &y) * width as i32 + &x), 0);
            match self.fill_mode {
                FillMode::Constant => {
                    (y.equal(row) & x.equal(column)).expand_dims(-1).select(values, self.fill_value)
                }
                _ => values,
            }
        };
        self.between(rows + centre(height), |row| {
            self.between(&columns + centre(width), |column| pixel(row, column))
        })
    }

    /// The values at fractional `places` along one axis, from those that `read` finds at whole ones.
    fn between(&self, places: Tensor, read: impl Fn(&Tensor) -> Tensor) -> Tensor {
        if self.interpolation == Interpolation::Nearest {
            return read(&(places + 0.5).floor().cast(DType::I32));
        }
        let (before, share) = (places.floor().cast(DType::I32), (&places - places.floor()).expand_dims(-1));
        read(&before) * (1.0 - &share) + read(&(before + 1)) * share
    }
}
