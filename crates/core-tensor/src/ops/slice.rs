use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use quadrel_graph::{Op, Result, Shape, Span};

use super::axes::resolve;
use crate::dispatch::{apply, or_misused};
use crate::{Operand, Position, Tensor};

/// What to take from one axis, with NumPy's meaning. Ranges and integers convert to it.
///
/// Negative numbers count from the end, a range is cut to fit, and an integer removes the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    kind: Kind,
    step: isize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    At(isize),
    Between { start: Option<isize>, end: Option<isize>, inclusive: bool },
}

impl Slice {
    /// Takes every `step`th element of a range, backward if it is negative: `Slice::from(..).step(-1)`.
    pub fn step(self, step: isize) -> Self {
        Self { step, ..self }
    }

    fn span(self, len: usize) -> Option<Span> {
        let step = Some(self.step).filter(|&step| step != 0)?;
        let (start, end, inclusive) = match self.kind {
            Kind::At(position) => return resolve(position, len).map(|start| Span { start, len: 1, step: 1 }),
            Kind::Between { start, end, inclusive } => (start, end, inclusive),
        };
        let len = len as isize;
        let (first, past_last) = if step > 0 { (0, len) } else { (len - 1, -1) };
        let place = |position: isize, beyond: isize| {
            let position = if position < 0 { position + len } else { position };
            position.saturating_add(beyond).clamp(first.min(past_last), first.max(past_last))
        };
        let start = start.map_or(first, |start| place(start, 0));
        let end = end.map_or(past_last, |end| place(end, if inclusive { step.signum() } else { 0 }));
        let len = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        Some(Span { start: start.max(0).unsigned_abs(), len, step })
    }
}

impl<P: Position> From<P> for Slice {
    fn from(position: P) -> Self {
        Self { kind: Kind::At(position.get()), step: 1 }
    }
}

macro_rules! ranges {
    ($([$($p:ident)?] $type:ty: |$range:pat_param| $start:expr, $end:expr, $inclusive:literal;)*) => {$(
        impl$(<$p: Position>)? From<$type> for Slice {
            fn from($range: $type) -> Self {
                Self { kind: Kind::Between { start: $start, end: $end, inclusive: $inclusive }, step: 1 }
            }
        }
    )*};
}
ranges! {
    [] RangeFull: |_| None, None, false;
    [P] Range<P>: |range| Some(range.start.get()), Some(range.end.get()), false;
    [P] RangeFrom<P>: |range| Some(range.start.get()), None, false;
    [P] RangeTo<P>: |range| None, Some(range.end.get()), false;
    [P] RangeInclusive<P>: |range| Some(range.start().get()), Some(range.end().get()), true;
    [P] RangeToInclusive<P>: |range| None, Some(range.end.get()), true;
}

/// A [`Slice`] for each leading axis: one on its own, a tuple such as `(.., 1..3)`, or a vector.
pub trait Slices {
    /// The slices, outermost first.
    fn into_vec(self) -> Vec<Slice>;
}

impl<S: Into<Slice>> Slices for S {
    fn into_vec(self) -> Vec<Slice> {
        vec![self.into()]
    }
}

impl Slices for Vec<Slice> {
    fn into_vec(self) -> Vec<Slice> {
        self
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<$($name: Into<Slice>),+> Slices for ($($name,)+) {
            fn into_vec(self) -> Vec<Slice> {
                vec![$(self.$index.into()),+]
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

/// Slicing.
impl Tensor {
    /// A part of the tensor: `x.slice((.., -1))` is NumPy's `x[:, -1]`.
    #[track_caller]
    pub fn slice(&self, slices: impl Slices) -> Self {
        let (spans, shape) = or_misused!(self, self.spans("slice", &slices.into_vec()));
        if spans == self.whole_spans() {
            self.reshaped(shape)
        } else {
            self.apply(Op::Slice(spans)).reshaped(shape)
        }
    }

    /// A copy in which that part is replaced by `update`, which is broadcast to fit it.
    #[track_caller]
    pub fn slice_update(&self, slices: impl Slices, update: impl Operand) -> Self {
        let (spans, shape) = or_misused!(self, self.spans("slice_update", &slices.into_vec()));
        let patch =
            update.beside(self).broadcast_to(shape).reshaped(spans.iter().map(|span| span.len).collect());
        apply(&self.device, Op::Paste(spans), &[self, &patch])
    }

    /// A span for every axis, and the shape without the axes that an integer removes.
    fn spans(&self, op: &str, slices: &[Slice]) -> Result<(Vec<Span>, Shape)> {
        if slices.len() > self.rank() {
            return Err(self.invalid(op, format_args!("it has fewer than {} axes", slices.len())));
        }
        let mut spans = self.whole_spans();
        for (axis, (span, slice)) in spans.iter_mut().zip(slices).enumerate() {
            *span = slice.span(span.len).ok_or_else(|| match slice.kind {
                Kind::At(position) if slice.step != 0 => {
                    self.invalid(op, format_args!("axis {axis} has no index {position}"))
                }
                _ => self.invalid(op, "a step cannot be 0"),
            })?;
        }
        let kept = |axis: &usize| !matches!(slices.get(*axis), Some(Slice { kind: Kind::At(_), .. }));
        let shape = (0..self.rank()).filter(kept).map(|axis| spans[axis].len).collect();
        Ok((spans, shape))
    }
}
