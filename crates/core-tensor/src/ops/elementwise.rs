use std::borrow::Cow;

use quadrel_graph::{Binary, Compare, DType, Op, Scalar, Spec, Unary};

use crate::Tensor;
use crate::dispatch::apply;
use crate::tensor::Content;

/// The other side of an elementwise operation: a tensor, or a plain `f32`, `i32` or `bool`.
///
/// Types are never converted silently, except that a number written in the program takes the width of the other side,
/// and an integer may stand for a float.
pub trait Operand {
    /// This operand as a tensor that can be combined with `other`.
    fn beside(&self, other: &Tensor) -> Cow<'_, Tensor>;
}

impl Operand for Tensor {
    #[inline]
    fn beside(&self, _: &Tensor) -> Cow<'_, Tensor> {
        Cow::Borrowed(self)
    }
}

impl<T: Operand> Operand for &T {
    #[inline]
    fn beside(&self, other: &Tensor) -> Cow<'_, Tensor> {
        T::beside(self, other)
    }
}

impl Operand for f32 {
    fn beside(&self, other: &Tensor) -> Cow<'_, Tensor> {
        let dtype = if other.dtype().is_float() { other.dtype() } else { DType::F32 };
        literal(Scalar::new((*self).into(), dtype), other)
    }
}

impl Operand for i32 {
    fn beside(&self, other: &Tensor) -> Cow<'_, Tensor> {
        let dtype = if other.dtype() == DType::Bool { DType::I32 } else { other.dtype() };
        literal(Scalar::new((*self).into(), dtype), other)
    }
}

impl Operand for bool {
    fn beside(&self, other: &Tensor) -> Cow<'_, Tensor> {
        literal((*self).into(), other)
    }
}

fn literal(value: Scalar, other: &Tensor) -> Cow<'static, Tensor> {
    Cow::Owned(Tensor::with(&other.device, Spec::new([], value.dtype()), Content::Literal(value)))
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident: $op:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.apply(Op::Unary(Unary::$op))
        }
    )*};
}

macro_rules! pairwise {
    ($($(#[$doc:meta])* $name:ident: |$a:ident, $b:ident| $op:expr, $inputs:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            let ($a, $b) = (self, &*other.beside(self));
            apply(&self.device, $op, &$inputs)
        }
    )*};
}

/// Elementwise functions. Those of two tensors broadcast as NumPy does.
impl Tensor {
    unary! {
        /// The magnitude.
        abs: Abs,
        /// -1, 0 or 1.
        sign: Sign,
        /// `max(x, 0)`.
        relu: Relu,
        /// Rounds down.
        floor: Floor,
        /// Rounds up.
        ceil: Ceil,
        /// Rounds to the nearest integer, ties to even.
        round: Round,
        /// The square root.
        sqrt: Sqrt,
        /// `e` to the power of `x`.
        exp: Exp,
        /// `exp(x) - 1`, accurate near zero.
        expm1: Expm1,
        /// The natural logarithm.
        log: Log,
        /// `log(1 + x)`, accurate near zero.
        log1p: Log1p,
        /// The sine, of radians.
        sin: Sin,
        /// The cosine, of radians.
        cos: Cos,
        /// The hyperbolic tangent.
        tanh: Tanh,
        /// `1 / (1 + exp(-x))`.
        sigmoid: Sigmoid,
        /// The error function.
        erf: Erf,
        /// The inverse of the error function.
        erf_inv: ErfInv,
        /// Turns subnormal numbers into zero. Processors are slow on them, and decaying averages end up there.
        flush_subnormals: Flush,
    }

    pairwise! {
        /// `x` to the power of `other`.
        pow: |a, b| Op::Binary(Binary::Pow), [a, b];
        /// The larger of each pair, or NaN if either is.
        maximum: |a, b| Op::Binary(Binary::Maximum), [a, b];
        /// The smaller of each pair, or NaN if either is.
        minimum: |a, b| Op::Binary(Binary::Minimum), [a, b];
        /// `x == other`.
        equal: |a, b| Op::Compare(Compare::Equal), [a, b];
        /// `x != other`.
        not_equal: |a, b| Op::Compare(Compare::NotEqual), [a, b];
        /// `x > other`.
        greater: |a, b| Op::Compare(Compare::Greater), [a, b];
        /// `x >= other`.
        greater_equal: |a, b| Op::Compare(Compare::GreaterEqual), [a, b];
        /// `x < other`.
        less: |a, b| Op::Compare(Compare::Greater), [b, a];
        /// `x <= other`.
        less_equal: |a, b| Op::Compare(Compare::GreaterEqual), [b, a];
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(&self) -> Self {
        self * self
    }

    /// `1 / sqrt(x)`.
    #[track_caller]
    pub fn rsqrt(&self) -> Self {
        1.0 / self.sqrt()
    }

    /// `log(1 + exp(x))`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Self {
        // Selecting, unlike `relu` and `abs`, gives the right slope at exactly 0.
        let positive = self.stop_gradient().greater(0.0);
        positive.select(self, 0.0) + positive.select(-self, self).exp().log1p()
    }

    /// Limits each element to the range from `low` to `high`. A NaN stays.
    #[track_caller]
    pub fn clip(&self, low: impl Operand, high: impl Operand) -> Self {
        let (low, high) = (low.beside(self), high.beside(self));
        let raised = self.less(&*low).select(&*low, self);
        raised.greater(&*high).select(&*high, &raised)
    }

    /// Whether each element is NaN.
    pub fn is_nan(&self) -> Self {
        self.not_equal(self)
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(&self) -> Self {
        self.abs().less(f32::INFINITY)
    }

    /// `if_true` where this bool tensor is true, and `if_false` elsewhere.
    #[track_caller]
    pub fn select(&self, if_true: impl Operand, if_false: impl Operand) -> Self {
        let no = if_false.beside(&if_true.beside(self));
        apply(&self.device, Op::Select, &[self, &if_true.beside(&no), &no])
    }

    /// Converts the elements. Floats go to integers toward zero, saturating, with NaN as 0, and to narrower floats by
    /// rounding to the nearest.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() { self.clone() } else { self.apply(Op::Cast(dtype)) }
    }

    #[track_caller]
    #[inline]
    pub(crate) fn binary(&self, op: Binary, other: impl Operand) -> Self {
        apply(&self.device, Op::Binary(op), &[self, &other.beside(self)])
    }
}
