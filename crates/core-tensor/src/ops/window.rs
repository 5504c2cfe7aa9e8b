//! Convolution and pooling, over `[batch, ...spatial, channels]` with one to three spatial axes.

use quadrel_graph::{Conv, DType, Dims, Error, Op, Result, Role, Shape, Sweep, Sweeps};

use super::matmul::multiply;
use crate::Tensor;
use crate::dispatch::{apply, or_misused};

/// What lies around the input of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Nothing: the window stays inside.
    #[default]
    Valid,
    /// Enough that the output is as long as the input divided by the stride. An odd cell goes at the end.
    Same,
    /// As much, all at the start, so that no output sees a later input.
    Causal,
    /// This many cells on either side, as in PyTorch.
    Symmetric(usize),
}

/// How a kernel or a pool moves. A length is one number for all spatial axes, or one for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    strides: Option<Dims>,
    dilation_rate: Option<Dims>,
    padding: Padding,
}

impl Window {
    /// Without padding or dilation. A kernel moves by 1, and a pool by its own size.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between the window's places.
    pub fn strides(self, strides: impl AsRef<[usize]>) -> Self {
        Self { strides: Some(strides.as_ref().into()), ..self }
    }

    /// The distance between a kernel's taps.
    pub fn dilation_rate(self, dilation_rate: impl AsRef<[usize]>) -> Self {
        Self { dilation_rate: Some(dilation_rate.as_ref().into()), ..self }
    }

    /// What lies around the input.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Calls `place` on each spatial axis of `x`, with a sweep that has its size, stride and dilation.
    fn sweeps(
        &self,
        x: &Tensor,
        (option, sizes): (&str, &[usize]),
        default_strides: &[usize],
        place: impl Fn(usize, usize, Sweep) -> Option<Sweep>,
    ) -> Result<Sweeps> {
        let spatial = match x.shape()[..] {
            [_, ref spatial @ .., _] if (1..=3).contains(&spatial.len()) && !spatial.contains(&0) => spatial,
            _ => return Err(Error::argument("input", "[batch, 1 to 3 spatial axes, channels]", x.spec())),
        };
        let lengths = |option, lengths: &[usize]| match lengths {
            [1..=MAX_LENGTH] => Ok(lengths.repeat(spatial.len())),
            _ if lengths.len() == spatial.len()
                && lengths.iter().all(|len| (1..=MAX_LENGTH).contains(len)) =>
            {
                Ok(lengths.to_vec())
            }
            _ => {
                let wanted =
                    format_args!("a length from 1 to {MAX_LENGTH} for each spatial axis of {}", x.spec());
                Err(Error::argument(option, wanted, format_args!("{lengths:?}")))
            }
        };
        let sizes = lengths(option, sizes)?;
        let strides = lengths("strides", self.strides.as_deref().unwrap_or(default_strides))?;
        let dilations = lengths("dilation_rate", self.dilation_rate.as_deref().unwrap_or(&[1]))?;
        let sweep = |(axis, &len): (usize, &usize)| {
            let sweep =
                Sweep { size: sizes[axis], stride: strides[axis], dilation: dilations[axis], ..Sweep::UNIT };
            place(axis, len, sweep)
        };
        spatial.iter().enumerate().map(sweep).collect::<Option<_>>().map(Sweeps).ok_or_else(|| {
            let wanted =
                format_args!("one that leaves an output of {} with {:?} padding", x.spec(), self.padding);
            Error::argument(option, wanted, format_args!("{sizes:?} with a dilation rate of {dilations:?}"))
        })
    }
}

const MAX_LENGTH: usize = i32::MAX as usize;

impl Padding {
    /// The sweep over an input of this length, if the window fits.
    fn over(self, input: usize, sweep: Sweep) -> Option<Sweep> {
        let (span, kept) = (sweep.reach(), input.div_ceil(sweep.stride));
        let places = |padded: usize| Some(padded.checked_sub(span)? / sweep.stride + 1);
        let (output, before) = match self {
            Self::Valid => (places(input)?, 0),
            Self::Same => (kept, Sweep { output: kept, ..sweep }.reach().saturating_sub(input) / 2),
            Self::Causal => (kept, span - 1),
            Self::Symmetric(cells) => (places(cells.saturating_mul(2).saturating_add(input))?, cells),
        };
        Some(Sweep { input, output, before, ..sweep })
    }

    /// The sweep that has this many outputs. `extra` picks among the input lengths that would.
    fn back_to(self, output: usize, extra: Option<usize>, sweep: Sweep) -> Option<Sweep> {
        let (span, sweep) = (sweep.reach(), Sweep { output, ..sweep });
        let (reach, upsampled) = (sweep.reach(), output.checked_mul(sweep.stride)?);
        let (input, before) = match (self, extra) {
            (Self::Valid, None) => (reach.max(upsampled), 0),
            (Self::Valid, Some(extra)) => (reach.checked_add(extra)?, 0),
            (Self::Same, None) => (upsampled, span.saturating_sub(sweep.stride) / 2),
            (Self::Same, Some(extra)) => {
                let input = (upsampled - sweep.stride + span % 2).checked_add(extra)?;
                (input, reach.saturating_sub(input) / 2)
            }
            (Self::Causal, extra) => (upsampled.checked_add(extra.unwrap_or(0))?, 0),
            (Self::Symmetric(cells), extra) => {
                (reach.checked_add(extra.unwrap_or(0))?.checked_sub(cells.checked_mul(2)?)?, cells)
            }
        };
        (input > 0).then_some(Sweep { input, before, ..sweep })
    }
}

/// Convolution and pooling of `[batch, ...spatial, channels]`, with one to three spatial axes.
impl Tensor {
    /// Slides a `[...sizes, channels / groups, filters]` kernel over the tensor. The number of groups follows from
    /// the shapes, and is usually 1.
    #[track_caller]
    pub fn conv(&self, kernel: &Self, window: &Window) -> Self {
        let (sizes, [channels, _]) = or_misused!(self, self.kernel_dims(kernel));
        let place = |_, len, sweep| window.padding.over(len, sweep);
        let sweeps = or_misused!(self, window.sweeps(self, ("kernel_size", sizes), &[1], place));
        let groups = (self.dim(-1) / channels).max(1);
        multiply(Op::Conv(Conv::new(sweeps, groups, Role::Output)), [self, kernel])
    }

    /// Convolves each channel on its own with a `[...sizes, channels, multiplier]` kernel, giving `multiplier`
    /// channels for each.
    #[track_caller]
    pub fn depthwise_conv(&self, kernel: &Self, window: &Window) -> Self {
        let (sizes, [channels, multiplier]) = or_misused!(self, self.kernel_dims(kernel));
        if channels != self.dim(-1) {
            let wanted = format_args!("[...sizes, {}, multiplier]", self.dim(-1));
            return self.misused(Error::argument("kernel", wanted, kernel.spec()));
        }
        self.conv(&kernel.reshape([sizes, &[1, channels * multiplier]].concat()), window)
    }

    /// The transpose of [`conv`](Self::conv), by a `[...sizes, filters, channels]` kernel: strides enlarge the
    /// tensor. `output_padding`, if given, has Keras's meaning for each spatial axis.
    #[track_caller]
    pub fn conv_transpose(&self, kernel: &Self, window: &Window, output_padding: Option<&[usize]>) -> Self {
        let (sizes, _) = or_misused!(self, self.kernel_dims(kernel));
        if let Some(extra) = output_padding.filter(|extra| extra.len() != sizes.len()) {
            let wanted = format_args!("one length for each spatial axis of {}", self.spec);
            return self.misused(Error::argument("output_padding", wanted, format_args!("{extra:?}")));
        }
        let place =
            |axis: usize, len, sweep| window.padding.back_to(len, output_padding.map(|it| it[axis]), sweep);
        let sweeps = or_misused!(self, window.sweeps(self, ("kernel_size", sizes), &[1], place));
        multiply(Op::Conv(Conv::new(sweeps, 1, Role::Input)), [kernel, self])
    }

    /// The largest element under each window, or NaN if there is one. Padding does not count, and the first of
    /// equal elements gets the gradient.
    #[track_caller]
    pub fn max_pool(&self, pool_size: impl AsRef<[usize]>, window: &Window) -> Self {
        let sweeps = or_misused!(self, self.pool_sweeps(pool_size.as_ref(), window));
        self.apply(Op::MaxPool { sweeps, winners: false })
    }

    /// The mean of the elements under each window. Padding does not count.
    #[track_caller]
    pub fn average_pool(&self, pool_size: impl AsRef<[usize]>, window: &Window) -> Self {
        let sweeps = or_misused!(self, self.pool_sweeps(pool_size.as_ref(), window));
        if self.dtype().is_float() && self.dtype().is_narrow() {
            return self.cast(DType::F32).average_pool(pool_size, window).cast(self.dtype());
        }
        let sums = |x: &Self| {
            let (sizes, groups) = (sweeps.lengths(|sweep| sweep.size), x.dim(-1));
            let ones = Self::ones([&sizes[..], &[1, groups]].concat(), &self.device);
            let conv = Conv::new(sweeps.clone(), groups, Role::Output);
            apply(&self.device, Op::Conv(conv), &[x, &ones])
        };
        if sweeps.0.iter().all(|sweep| sweep.before == 0 && sweep.reach() <= sweep.input) {
            return sums(self) / sweeps.lengths(|sweep| sweep.size).count() as f32;
        }
        let image = Shape::from([&[1][..], &sweeps.lengths(|sweep| sweep.input), &[1]].concat());
        sums(self) / sums(&Self::ones(image, &self.device))
    }

    fn pool_sweeps(&self, sizes: &[usize], window: &Window) -> Result<Sweeps> {
        window.sweeps(self, ("pool_size", sizes), sizes, |_, len, sweep| window.padding.over(len, sweep))
    }

    /// A kernel's spatial sizes, and its last two axes.
    fn kernel_dims<'a>(&self, kernel: &'a Self) -> Result<(&'a [usize], [usize; 2])> {
        match kernel.shape().split_last_chunk() {
            Some((sizes, &last @ [(1..), (1..)])) if kernel.rank() == self.rank() => Ok((sizes, last)),
            _ => {
                let wanted = format_args!("one of the rank of {}, with channels and filters", self.spec);
                Err(Error::argument("kernel", wanted, kernel.spec()))
            }
        }
    }
}
