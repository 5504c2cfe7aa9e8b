//! The operations that only this backend has.

use std::any::Any;
use std::sync::Arc;

use quadrel_graph::{Conv, DType, Native, NativeOp, Op, Shape, Spec, Sweep, Sweeps};

use crate::conv::Tiling;
use crate::gemm::Words;

#[derive(Clone, Debug, PartialEq)]
pub enum Special {
    Conv(Packed),
    /// A `[3, 3, channels, filters]` kernel in Winograd's domain, as `[points * channels, 1, filters]`.
    WinogradKernel(Tiling),
    /// `[indices, updates]`: zeros of this shape, with each update added to the row that its index names, if there is one.
    RowSums(Shape),
    Words(Words),
}

/// `[images, panels]`: a convolution that gives its output, by a kernel of this shape that has been packed.
#[derive(Clone, Debug, PartialEq)]
pub struct Packed {
    pub conv: Conv,
    pub kernel: Shape,
    pub panels: Shape,
    pub tiling: Option<Tiling>,
    /// The side of the squares of outputs that each give only their largest: 1 or 2.
    pub pool: usize,
}

impl Packed {
    /// How the inputs of each square lie on the image.
    pub fn squares(&self) -> Sweeps {
        let square = |&sweep: &Sweep| match self.pool {
            1 => sweep,
            pool => {
                let size = Sweep { output: pool, ..sweep }.reach();
                Sweep { output: sweep.output / pool, size, stride: pool * sweep.stride, dilation: 1, ..sweep }
            }
        };
        Sweeps(self.conv.sweeps.0.iter().map(square).collect())
    }
}

impl Special {
    pub fn of(native: &Native) -> &Self {
        native.get().expect("a graph holds no other backend's operations")
    }
}

impl From<Special> for Op {
    fn from(special: Special) -> Self {
        Self::Native(Native(Arc::new(special)))
    }
}

impl NativeOp for Special {
    fn name(&self) -> &'static str {
        match self {
            Self::Conv(Packed { tiling, pool, .. }) => match (tiling, pool) {
                (None, 1) => "conv",
                (None, _) => "pooled_conv",
                (Some(Tiling::Two), 1) => "conv_winograd_2x2",
                (Some(Tiling::Two), _) => "pooled_conv_winograd_2x2",
                (Some(Tiling::Four), 1) => "conv_winograd_4x4",
                (Some(Tiling::Four), _) => "pooled_conv_winograd_4x4",
            },
            Self::WinogradKernel(_) => "winograd_kernel",
            Self::RowSums(_) => "row_sums",
            Self::Words(Words { dtype: DType::BF16, .. }) => "to_bf16_pairs",
            Self::Words(_) => "to_i8_quads",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Option<Spec> {
        let floats = |shape: Shape| Spec::new(shape, DType::F32);
        match (self, inputs) {
            (Self::Words(words), [floats]) => words.infer(floats),
            (Self::Conv(packed), &[images, panels]) if *panels == Spec::new(&packed.panels, images.dtype) => {
                let Spec { shape, .. } = Op::Conv(packed.conv.clone())
                    .infer(&[images, &Spec::new(&packed.kernel, images.dtype)])
                    .ok()?;
                Some(floats(
                    shape.splice(1..shape.rank() - 1, &packed.squares().lengths(|sweep| sweep.output)),
                ))
            }
            (Self::WinogradKernel(tiling), [Spec { shape, dtype: DType::F32 }]) => match shape[..] {
                [3, 3, channels, filters] => Some(floats([tiling.points() * channels, 1, filters].into())),
                _ => None,
            },
            (Self::RowSums(shape), [Spec { shape: picks, dtype: DType::I32 }, updates]) => {
                (**updates == floats(shape.splice(0..1, picks))).then(|| floats(shape.clone()))
            }
            _ => None,
        }
    }

    fn takes_epilogue(&self) -> bool {
        matches!(self, Self::Conv(_) | Self::RowSums(_))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
