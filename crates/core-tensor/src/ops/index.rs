use quadrel_graph::{DType, Indexing, Op};

use crate::dispatch::{apply, or_misused};
use crate::{Position, Tensor};

/// Indexing by tensors. An index that is negative or too large makes the result faulty.
impl Tensor {
    /// The slices at `indices` along an axis, as NumPy's `take`: the axes of `indices` replace that axis.
    #[track_caller]
    pub fn gather(&self, indices: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("gather", axis));
        self.gathered(indices, Indexing { axis, batch_axes: 0 })
    }

    /// Picks from each line along an axis by that line's own indices, such as `top_k` or `argsort` give.
    /// `indices` has this tensor's shape but for that axis.
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Self, axis: impl Position) -> Self {
        let (axis, last) = (or_misused!(self, self.axis("take_along_axis", axis)), self.rank() - 1);
        if indices.rank() != self.rank() {
            let problem = format_args!("the indices must have the same rank, but are {}", indices.spec);
            return self.misused(self.invalid("take_along_axis", problem));
        }
        let indexing = Indexing { axis: last, batch_axes: last };
        self.swap_axes(axis, last).gathered(&indices.swap_axes(axis, last), indexing).swap_axes(axis, last)
    }

    /// A copy with `updates` written where [`gather`](Self::gather) would read. The last duplicate wins.
    #[track_caller]
    pub fn scatter(&self, indices: &Self, updates: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("scatter", axis));
        self.scattered(indices, updates, Indexing { axis, batch_axes: 0 }, false)
    }

    /// A copy with `updates` added where [`gather`](Self::gather) would read. Duplicates accumulate.
    #[track_caller]
    pub fn scatter_add(&self, indices: &Self, updates: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("scatter_add", axis));
        self.scattered(indices, updates, Indexing { axis, batch_axes: 0 }, true)
    }

    /// Adds an axis of `classes` floats that is 1 at each index and 0 elsewhere. As in Keras, an index out of
    /// range gives all zeros.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Self {
        self.expand_dims(-1).equal(Self::arange(classes, &self.device)).cast(DType::F32)
    }

    #[track_caller]
    pub(crate) fn gathered(&self, indices: &Self, indexing: Indexing) -> Self {
        apply(&self.device, Op::Gather(indexing), &[self, indices])
    }

    #[track_caller]
    pub(crate) fn scattered(&self, indices: &Self, updates: &Self, indexing: Indexing, add: bool) -> Self {
        apply(&self.device, Op::Scatter { indexing, add }, &[self, indices, updates])
    }
}
