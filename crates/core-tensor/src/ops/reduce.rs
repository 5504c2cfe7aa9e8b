use std::borrow::Cow;

use quadrel_graph::{DType, Dims, Op, Reduction, Shape};
use smallvec::SmallVec;

use crate::dispatch::or_misused;
use crate::{Axes, Position, Tensor};

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident, $keeping:ident: |$x:ident, $axes:ident| $value:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, axes: impl Axes) -> Self {
            let mut axes = or_misused!(self, self.axes(stringify!($name), axes));
            axes.sort_unstable();
            let ($x, $axes) = (self, &axes[..]);
            $value
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), leaving the axes with length 1.")]
        #[track_caller]
        pub fn $keeping(&self, axes: impl Axes) -> Self {
            let axes = or_misused!(self, self.axes(stringify!($name), axes));
            let mut shape = self.shape().clone();
            axes.iter().for_each(|&axis| shape[axis] = 1);
            self.$name(&axes[..]).reshaped(shape)
        }
    )*};
}

/// Reductions, over one axis such as `-1`, several such as `[0, 2]`, or `..` for all.
impl Tensor {
    reductions! {
        /// The sum. Bools count as integers.
        sum, sum_keep_dims: |x, axes| x.countable().reduce(Reduction::Sum, axes);
        /// The product. Bools count as integers.
        prod, prod_keep_dims: |x, axes| x.countable().reduce(Reduction::Prod, axes);
        /// The largest element, or NaN if there is one.
        max, max_keep_dims: |x, axes| x.reduce(Reduction::Max, axes);
        /// The smallest element, or NaN if there is one.
        min, min_keep_dims: |x, axes| x.reduce(Reduction::Min, axes);
        /// The mean, as `f32`.
        mean, mean_keep_dims: |x, axes| {
            let count = axes.iter().map(|&axis| x.shape()[axis]).collect::<Shape>().count();
            x.cast(DType::F32).sum(axes) / count as f32
        };
        /// The mean squared distance from the mean.
        variance, variance_keep_dims: |x, axes| (x.cast(DType::F32) - x.mean_keep_dims(axes)).square().mean(axes);
        /// The square root of the [`variance`](Self::variance).
        std, std_keep_dims: |x, axes| x.variance(axes).sqrt();
        /// `log(sum(exp(x)))`, without overflow.
        logsumexp, logsumexp_keep_dims: |x, axes| {
            let max = x.stop_gradient().max_keep_dims(axes);
            let shift = max.is_finite().select(&max, 0.0);
            let total = (x - &shift).exp().sum(axes).log();
            shift.reshaped(total.shape().clone()) + total
        };
        /// Whether any element is true or not zero.
        any, any_keep_dims: |x, axes| x.cast(DType::Bool).cast(DType::F32).sum(axes).greater(0.0);
        /// Whether every element is true or not zero.
        all, all_keep_dims: |x, axes| !(!x.cast(DType::Bool)).any(axes);
    }

    /// The index of the first largest element along an axis, or of the first NaN.
    #[track_caller]
    pub fn argmax(&self, axis: impl Position) -> Self {
        self.sorted_indices("argmax", axis, Some(1), true).squeeze(axis)
    }

    /// The index of the first smallest element along an axis, or of the first NaN.
    #[track_caller]
    pub fn argmin(&self, axis: impl Position) -> Self {
        self.sorted_indices("argmin", axis, Some(1), false).squeeze(axis)
    }

    /// The `k` largest elements along the last axis in descending order, and their indices. NaNs come first,
    /// and ties keep their order.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Self, Self) {
        let indices = self.sorted_indices("top_k", -1, Some(k), true);
        (self.take_along_axis(&indices, -1), indices)
    }

    /// The indices that put an axis in ascending order. NaNs come first, and ties keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: impl Position) -> Self {
        self.sorted_indices("argsort", axis, None, false)
    }

    /// The running sums along an axis. Bools count as integers.
    #[track_caller]
    pub fn cumsum(&self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("cumsum", axis));
        self.countable().apply(Op::Cumsum { axis, reverse: false })
    }

    /// `exp(x) / sum(exp(x))` along an axis, without overflow.
    #[track_caller]
    pub fn softmax(&self, axis: impl Position) -> Self {
        self.swap_axes(axis, -1).apply(Op::Softmax { log: false }).swap_axes(axis, -1)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that rounds to zero.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Position) -> Self {
        self.swap_axes(axis, -1).apply(Op::Softmax { log: true }).swap_axes(axis, -1)
    }

    /// One operation for each run of adjacent axes, which must be in ascending order.
    #[track_caller]
    fn reduce(&self, op: Reduction, axes: &[usize]) -> Self {
        let mut runs: SmallVec<[_; 2]> =
            axes.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect();
        // The longest goes first, which leaves the least for the others.
        let Some(longest) = (0..runs.len()).max_by_key(|&run| self.shape().around(runs[run].clone())[1])
        else {
            return self.clone();
        };
        let run = runs.remove(longest);
        let moved = |axis: usize| if axis < run.start { axis } else { axis - run.len() };
        let others: Dims = runs.into_iter().flatten().map(moved).collect();
        let reduced = self.apply(Op::Reduce(op, run));
        if others.is_empty() { reduced } else { reduced.reduce(op, &others) }
    }

    #[track_caller]
    fn sorted_indices(&self, op: &str, axis: impl Position, k: Option<usize>, largest: bool) -> Self {
        let axis = or_misused!(self, self.axis(op, axis));
        self.countable().apply(Op::TopK { axis, k: k.unwrap_or(self.shape()[axis]), largest })
    }

    fn countable(&self) -> Cow<'_, Self> {
        match self.dtype() {
            DType::Bool => Cow::Owned(self.cast(DType::I32)),
            _ => Cow::Borrowed(self),
        }
    }
}
