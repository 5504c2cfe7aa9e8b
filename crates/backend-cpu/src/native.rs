//! The operations that only this backend has.

use std::any::Any;
use std::sync::Arc;

use quadrel_graph::{Conv, DType, Native, NativeOp, Op, Shape, Spec};

use crate::conv::Tiling;

#[derive(Clone, Debug, PartialEq)]
pub enum Special {
    /// `[images, panels]`: a convolution that gives its output, by a kernel of this shape that has been packed.
    Conv { conv: Conv, kernel: Shape, panels: Shape, tiling: Option<Tiling> },
    /// A `[3, 3, channels, filters]` kernel in Winograd's domain, as `[points * channels, 1, filters]`.
    WinogradKernel(Tiling),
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
            Self::Conv { tiling: None, .. } => "conv",
            Self::Conv { tiling: Some(Tiling::Two), .. } => "conv_winograd_2x2",
            Self::Conv { tiling: Some(Tiling::Four), .. } => "conv_winograd_4x4",
            Self::WinogradKernel(_) => "winograd_kernel",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Option<Spec> {
        let floats = |shape: Shape| Spec::new(shape, DType::F32);
        match (self, inputs) {
            (Self::Conv { conv, kernel, panels, .. }, &[images, packed])
                if *packed == floats(panels.clone()) =>
            {
                Op::Conv(conv.clone()).infer(&[images, &floats(kernel.clone())]).ok()
            }
            (Self::WinogradKernel(tiling), [Spec { shape, dtype: DType::F32 }]) => match shape[..] {
                [3, 3, channels, filters] => Some(floats([tiling.points() * channels, 1, filters].into())),
                _ => None,
            },
            _ => None,
        }
    }

    fn takes_epilogue(&self) -> bool {
        matches!(self, Self::Conv { .. })
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
