//! Operations that slide a window over `[batch, ...spatial, channels]`.

use std::ops::Range;

use crate::{DType, Shape};

/// How a window moves along one spatial axis. Tap `t` of output `o` lies on input `o * stride + t * dilation - before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    /// The length of the input.
    pub input: usize,
    /// The number of places that the window takes.
    pub output: usize,
    /// The number of its taps.
    pub size: usize,
    /// The distance between its places.
    pub stride: usize,
    /// The distance between its taps.
    pub dilation: usize,
    /// The padding before the input. That after it is whatever the last window needs.
    pub before: usize,
}

impl Sweep {
    /// Along an axis that is not there.
    pub const UNIT: Self = Self { input: 1, output: 1, size: 1, stride: 1, dilation: 1, before: 0 };

    /// The input under a tap, unless that is padding.
    #[inline(always)]
    pub fn source(self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&at| at < self.input)
    }

    /// The taps of an output that lie on the input.
    #[inline(always)]
    pub fn taps(self, output: usize) -> Range<usize> {
        let reaching = |padded: usize| padded.saturating_sub(output * self.stride).div_ceil(self.dilation);
        reaching(self.before).min(self.size)..reaching(self.before + self.input).min(self.size)
    }

    /// How much of the padded input the windows span, from the first tap to the last.
    pub fn reach(self) -> usize {
        let last = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        last(self.output, self.stride).saturating_add(last(self.size, self.dilation)).saturating_add(1)
    }
}

/// A [`Sweep`] for each of one to three spatial axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sweeps(pub Box<[Sweep]>);

impl Sweeps {
    /// Depth, height and width, for kernels that know only volumes.
    pub fn volume(&self) -> [Sweep; 3] {
        let mut volume = [Sweep::UNIT; 3];
        volume[3 - self.0.len()..].copy_from_slice(&self.0);
        volume
    }

    /// One length of each axis, such as `|sweep| sweep.size`.
    pub fn lengths(&self, length: impl Fn(&Sweep) -> usize) -> Shape {
        self.0.iter().map(length).collect()
    }
}

/// A convolution, or either of its transposes. It takes two of the three [`Role`]s, in their order, and gives the third.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// How the kernel moves. Padding is zeros.
    pub sweeps: Sweeps,
    /// The number of equal groups of channels, each with its own filters.
    pub groups: usize,
    /// What is computed.
    pub gives: Role,
    /// As [`MatMul::factors`](crate::MatMul::factors).
    pub factors: DType,
}

impl Conv {
    /// One whose factors keep their type.
    pub fn new(sweeps: Sweeps, groups: usize, gives: Role) -> Self {
        Self { sweeps, groups, gives, factors: DType::F32 }
    }
}

/// A tensor of a convolution. Each is the gradient, with respect to itself, of one sum of products of all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// `[batch, ...inputs, channels]`.
    Input,
    /// `[...sizes, channels / groups, filters]`.
    Kernel,
    /// `[batch, ...outputs, filters]`.
    Output,
}

impl Role {
    /// The other two, in order.
    pub fn others(self) -> [Self; 2] {
        match self {
            Self::Input => [Self::Kernel, Self::Output],
            Self::Kernel => [Self::Input, Self::Output],
            Self::Output => [Self::Input, Self::Kernel],
        }
    }
}
