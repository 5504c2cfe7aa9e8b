use quadrel_graph::Shape;

use crate::dispatch::or_misused;
use crate::{Position, Tensor};

/// Repetition.
impl Tensor {
    /// Repeats each element along an axis: `[a, b]` becomes `[a, a, b, b]`.
    #[track_caller]
    pub fn repeat(&self, times: usize, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("repeat", axis));
        self.repeated(times, axis, axis + 1)
    }

    /// Repeats the whole of an axis: `[a, b]` becomes `[a, b, a, b]`.
    #[track_caller]
    pub fn tile(&self, times: usize, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("tile", axis));
        self.repeated(times, axis, axis)
    }

    /// Broadcasts along a `new` axis beside `axis`, and joins the two.
    #[track_caller]
    fn repeated(&self, times: usize, axis: usize, new: usize) -> Self {
        let widened = |len: usize| -> Shape { self.shape().splice(new..new, &[len]) };
        let joined = self.shape().splice(axis..axis + 1, &[self.shape()[axis].saturating_mul(times)]);
        self.reshaped(widened(1)).broadcast_to(widened(times)).reshaped(joined)
    }
}
