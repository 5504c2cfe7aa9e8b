use std::borrow::Borrow;
use std::ops::Range;

use quadrel_graph::{Dims, Error, Op, Result, Shape, Span};
use smallvec::SmallVec;

use crate::dispatch::{apply, checked, or_misused};
use crate::{Axes, Operand, Position, Tensor};

/// Rearranging.
impl Tensor {
    /// The same elements under another shape, sharing their memory. One length may be -1, for the rest.
    #[track_caller]
    pub fn reshape<P: Position>(&self, shape: impl IntoIterator<Item = P>) -> Self {
        let written: SmallVec<[isize; 4]> = shape.into_iter().map(P::get).collect();
        let mut shape: Shape = written.iter().map(|dim| dim.unsigned_abs()).collect();
        let mut open = written.iter().enumerate().filter(|(_, dim)| **dim < 0);
        match (open.next(), open.next(), shape.count()) {
            (None, ..) => {}
            (Some((axis, -1)), None, known @ 1..) if self.count().is_multiple_of(known) => {
                shape[axis] = self.count() / known;
            }
            _ => {
                return self
                    .misused(self.invalid("reshape", format_args!("it cannot take shape {written:?}")));
            }
        }
        self.reshaped(shape)
    }

    /// All elements in one axis.
    pub fn flatten(&self) -> Self {
        self.reshaped([self.count()].into())
    }

    /// Inserts an axis of length 1, which becomes `axis` of the result.
    #[track_caller]
    pub fn expand_dims(&self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis_among("expand_dims", axis, self.rank() + 1));
        self.reshaped(self.shape().splice(axis..axis, &[1]))
    }

    /// Removes an axis of length 1.
    #[track_caller]
    pub fn squeeze(&self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("squeeze", axis));
        if self.shape()[axis] != 1 {
            return self.misused(self.invalid("squeeze", format_args!("axis {axis} does not have length 1")));
        }
        self.reshaped(self.shape().splice(axis..axis + 1, &[]))
    }

    /// Repeats the tensor along new leading axes and along axes of length 1.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        if shape == *self.shape() { self.clone() } else { self.apply(Op::Broadcast(shape)) }
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn transpose(&self, order: impl Axes) -> Self {
        let order = or_misused!(self, self.axes("transpose", order));
        if order.iter().copied().eq(0..self.rank()) { self.clone() } else { self.apply(Op::Transpose(order)) }
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swap_axes(&self, first: impl Position, second: impl Position) -> Self {
        let mut order: Dims = (0..self.rank()).collect();
        let first = or_misused!(self, self.axis("swap_axes", first));
        order.swap(first, or_misused!(self, self.axis("swap_axes", second)));
        self.transpose(&order[..])
    }

    /// Exchanges the last two axes.
    #[track_caller]
    pub fn t(&self) -> Self {
        self.swap_axes(-2, -1)
    }

    /// Reverses the order of the elements along some axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Self {
        let mut spans = self.whole_spans();
        for axis in or_misused!(self, self.axes("flip", axes)) {
            spans[axis] = Span { start: spans[axis].len.saturating_sub(1), step: -1, ..spans[axis] };
        }
        self.apply(Op::Slice(spans))
    }

    /// Adds `(before, after)` copies of `value` to each axis.
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: impl Operand) -> Self {
        let widths = widths.as_ref();
        if widths.len() != self.rank() {
            let problem = format_args!("wanted one pair of widths for each axis, got {}", widths.len());
            return self.misused(self.invalid("pad", problem));
        }
        let axes = || widths.iter().zip(self.shape().iter());
        let shape = axes().map(|(&(before, after), &len)| before.saturating_add(len).saturating_add(after));
        let spans = axes().map(|(&(start, _), &len)| Span { start, len, step: 1 }).collect();
        let base = value.beside(self).apply(Op::Broadcast(shape.collect()));
        apply(&self.device, Op::Paste(spans), &[&base, self])
    }

    /// Joins tensors along an existing axis. It is an error if there are none.
    #[track_caller]
    pub fn concat<T: Borrow<Self>>(parts: impl IntoIterator<Item = T>, axis: impl Position) -> Result<Self> {
        let parts: Vec<T> = parts.into_iter().collect();
        let parts: Vec<&Self> = parts.iter().map(T::borrow).collect();
        let first = parts.first().ok_or_else(|| Error::argument("parts", "at least one tensor", "none"))?;
        let op = Op::Concat(first.axis("concat", axis)?);
        checked(|| Ok(apply(&first.device, op, &parts)))
    }

    /// Joins tensors of one shape along a new axis. It is an error if there are none.
    pub fn stack<T: Borrow<Self>>(parts: impl IntoIterator<Item = T>, axis: impl Position) -> Result<Self> {
        checked(|| Self::concat(parts.into_iter().map(|part| part.borrow().expand_dims(axis)), axis))
    }

    /// Cuts an axis into pieces of these lengths, which must add up to its own.
    #[track_caller]
    pub fn split(&self, lengths: impl AsRef<[usize]>, axis: impl Position) -> Vec<Self> {
        let lengths = lengths.as_ref();
        let total = lengths.iter().fold(0usize, |total, &len| total.saturating_add(len));
        let axis = match self.axis("split", axis) {
            Ok(axis) if self.shape()[axis] == total => axis,
            wrong => {
                let uneven = || self.invalid("split", format_args!("{lengths:?} do not add up to the axis"));
                return vec![self.misused(wrong.err().unwrap_or_else(uneven)); lengths.len()];
            }
        };
        let mut start = 0;
        let piece = |&len: &usize| {
            start += len;
            self.narrow(axis, start - len..start)
        };
        lengths.iter().map(piece).collect()
    }

    /// The slices along an axis, each without that axis.
    #[track_caller]
    pub fn unstack(&self, axis: impl Position) -> Vec<Self> {
        self.split(vec![1; self.dim(axis)], axis).iter().map(|piece| piece.squeeze(axis)).collect()
    }

    #[track_caller]
    pub(crate) fn reshaped(&self, shape: Shape) -> Self {
        if shape == *self.shape() { self.clone() } else { self.apply(Op::Reshape(shape)) }
    }

    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let mut spans = self.whole_spans();
        spans[axis] = range.into();
        self.apply(Op::Slice(spans))
    }

    pub(super) fn whole_spans(&self) -> Vec<Span> {
        self.shape().iter().map(|&len| (0..len).into()).collect()
    }
}
