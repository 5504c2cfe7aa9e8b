use smallvec::SmallVec;

use crate::{Op, Span};

type Axes = SmallVec<[Stride; 4]>;

/// One axis of a [`Strided`] view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stride {
    /// The number of positions.
    pub len: usize,
    /// The distance between them, in elements. Zero repeats one position.
    pub step: isize,
}

/// Where each element of a view lies in contiguous storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    /// The position of the first element.
    pub offset: usize,
    /// The axes, outermost first.
    pub axes: Axes,
}

impl Strided {
    /// Row-major storage of this shape.
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut axes: Axes = shape.iter().map(|&len| Stride { len, step: 0 }).collect();
        let mut step = 1;
        for axis in axes.iter_mut().rev() {
            axis.step = step;
            step *= axis.len as isize;
        }
        Self { offset: 0, axes }
    }

    /// The number of elements in the view.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The position of the view's `index`th element, counting in row-major order.
    #[inline]
    pub fn position(&self, mut index: usize) -> usize {
        let mut position = self.offset;
        for axis in self.axes.iter().rev() {
            if index == 0 {
                break;
            }
            position = position.wrapping_add_signed((index % axis.len) as isize * axis.step);
            index /= axis.len;
        }
        position
    }

    /// Whether the elements lie side by side, in order.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.collapsed().axes[..], [] | [Stride { step: 1, .. }])
    }

    /// The same elements in the same order, in as few axes as possible.
    pub fn collapsed(&self) -> Self {
        if self.count() == 0 {
            return Self::contiguous(&[0]);
        }
        let mut axes = Axes::new();
        for &axis in self.axes.iter().filter(|axis| axis.len != 1) {
            match axes.last_mut() {
                Some(outer) if outer.step == axis.step * axis.len as isize => {
                    *outer = Stride { len: outer.len * axis.len, step: axis.step };
                }
                _ => axes.push(axis),
            }
        }
        Self { offset: self.offset, axes }
    }

    /// The view repeated to `shape`, which it must broadcast to.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut axes: Axes = shape.iter().map(|&len| Stride { len, step: 0 }).collect();
        for (axis, own) in axes.iter_mut().rev().zip(self.axes.iter().rev()) {
            if own.len == axis.len {
                *axis = *own;
            }
        }
        Self { offset: self.offset, axes }
    }

    /// One span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Self {
        let mut view = self.clone();
        let empty = spans.iter().any(|span| span.len == 0);
        for (axis, span) in view.axes.iter_mut().zip(spans) {
            if !empty {
                view.offset = view.offset.wrapping_add_signed(span.start as isize * axis.step);
            }
            *axis = Stride { len: span.len, step: if span.len > 1 { axis.step * span.step } else { 0 } };
        }
        view
    }

    /// The result of `op` on this view, if strides can express it.
    pub fn then(&self, op: &Op) -> Option<Self> {
        match op {
            Op::Broadcast(shape) => Some(self.broadcast(shape)),
            Op::Slice(spans) => Some(self.slice(spans)),
            Op::Transpose(order) => {
                Some(Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() })
            }
            Op::Reshape(shape) => self.reshape(shape),
            _ => None,
        }
    }

    /// Succeeds if each new axis falls within one axis of the collapsed view.
    fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut view = Self::contiguous(shape);
        if view.count() == 0 {
            return Some(view);
        }
        view.offset = self.offset;
        let mut rest = self.collapsed().axes;
        for axis in view.axes.iter_mut().rev().filter(|axis| axis.len != 1) {
            let inner = rest.pop().filter(|inner| inner.len.is_multiple_of(axis.len))?;
            axis.step = inner.step;
            if inner.len > axis.len {
                rest.push(Stride { len: inner.len / axis.len, step: inner.step * axis.len as isize });
            }
        }
        Some(view)
    }
}
