//! Chooses the instruction for each elementwise operation, and defines those that run out of line.

use fearless_simd::prelude::*;
use quadrel_graph::{Binary, Compare, DType, Unary};

use super::interpret::{Function, Instruction};
use super::narrow;
use crate::simd::{Isa, math, wide_math};

/// A [`Function`] from an expression over vectors of one lane type.
macro_rules! vectors {
    ($lanes:ident, |$simd:pat_param, $a:ident $(, $b:ident)?| $value:expr) => {{
        #[allow(unused_variables, reason = "a unary function has no use for `others`")]
        unsafe fn function<S: Isa>(values: *mut f32, others: *const f32, len: usize) {
            // SAFETY: the interpreter for `S` passes whole vectors.
            unsafe {
                S::enter(
                    #[inline(always)]
                    move |simd| {
                        for at in (0..len).step_by(S::LANES) {
                            let ($simd, $a) = (simd, simd.load(values.add(at)).bitcast::<S::$lanes>());
                            $(let $b = simd.load(others.add(at)).bitcast::<S::$lanes>();)?
                            let value = $value;
                            simd.store(values.add(at), value.bitcast());
                        }
                    },
                );
            }
        }
        function::<S> as Function
    }};
}

/// A [`Function`] from an expression over single elements, for what has no vector form here.
macro_rules! scalars {
    ($type:ty, |$a:ident, $b:ident| $value:expr) => {{
        unsafe fn function(values: *mut f32, others: *const f32, len: usize) {
            let (values, others) = (values.cast::<$type>(), others.cast::<$type>());
            for at in 0..len {
                // SAFETY: the interpreter passes `len` elements.
                unsafe {
                    let ($a, $b) = (*values.add(at), *others.add(at));
                    *values.add(at) = $value;
                }
            }
        }
        function as Function
    }};
}

#[inline(always)]
fn truth<S: Isa>(simd: S, mask: S::mask32s) -> S::f32s {
    mask.select(simd.splat(1.0), simd.splat(0.0))
}

/// `None` if the accumulator stays as it is.
pub fn unary<S: Isa>(op: Unary, dtype: DType) -> Option<Instruction> {
    let function = match (op, dtype) {
        (Unary::Copy, _) => return None,
        (Unary::Neg, DType::I32) => vectors!(i32s, |_, a| -a),
        (Unary::Abs, DType::I32) => vectors!(i32s, |_, a| a.max(-a)),
        (Unary::Sign, DType::I32) => vectors!(i32s, |_, a| a.min(1).max(-1)),
        (Unary::Neg, _) => return Some(Instruction::Neg),
        (Unary::Abs, _) => return Some(Instruction::Abs),
        (Unary::Relu, _) => return Some(Instruction::Relu),
        (Unary::Sqrt, _) => return Some(Instruction::Sqrt),
        (Unary::Flush, _) => return Some(Instruction::Flush),
        (Unary::Sign, _) => vectors!(f32s, |simd, a| math::sign(simd, a)),
        (Unary::Floor, _) => vectors!(f32s, |_, a| a.floor()),
        (Unary::Ceil, _) => vectors!(f32s, |_, a| a.ceil()),
        (Unary::Round, _) => vectors!(f32s, |_, a| a.round_ties_even()),
        (Unary::Exp, _) => vectors!(f32s, |simd, a| math::exp(simd, a)),
        (Unary::Expm1, _) => vectors!(f32s, |simd, a| math::expm1(simd, a)),
        (Unary::Log, _) => vectors!(f32s, |simd, a| math::log(simd, a)),
        (Unary::Log1p, _) => vectors!(f32s, |simd, a| math::log1p(simd, a)),
        (Unary::Tanh, _) => vectors!(f32s, |simd, a| math::tanh(simd, a)),
        (Unary::Sigmoid, _) => vectors!(f32s, |simd, a| math::sigmoid(simd, a)),
        (Unary::Erf, _) => vectors!(f32s, |simd, a| math::erf(simd, a)),
        (Unary::ErfInv, _) => vectors!(f32s, |simd, a| math::erf_inv(simd, a)),
        (Unary::Sin, _) => vectors!(f32s, |simd, a| wide_math::sin(simd, a)),
        (Unary::Cos, _) => vectors!(f32s, |simd, a| wide_math::cos(simd, a)),
    };
    Some(Instruction::Call(function, None))
}

/// `None` if the accumulator stays as it is.
pub fn cast<S: Isa>(from: DType, to: DType) -> Option<Instruction> {
    let function = match (from.widened(), to) {
        (DType::F32 | DType::Bool, DType::F32) | (DType::I32, DType::I32) | (DType::Bool, DType::Bool) => {
            return None;
        }
        (DType::F32, DType::F16) => narrow::round_to_f16,
        (DType::F32, DType::BF16) => vectors!(f32s, |_, a| math::round_to_bf16::<S>(a)),
        (DType::I32, DType::I8) => vectors!(i32s, |_, a| a.min(i32::from(i8::MAX)).max(i32::from(i8::MIN))),
        (DType::F32 | DType::Bool, DType::I32) => vectors!(f32s, |_, a| a.to_int_precise::<S::i32s>()),
        (DType::I32, DType::F32) => vectors!(i32s, |_, a| a.to_float::<S::f32s>()),
        (DType::F32, DType::Bool) => vectors!(f32s, |simd, a| truth(simd, a.simd_ne(0.0))),
        (DType::I32, DType::Bool) => vectors!(i32s, |simd, a| truth(simd, a.simd_ne(0))),
        _ => unreachable!("`widen` casts {from} to {to} in steps"),
    };
    Some(Instruction::Call(function, None))
}

/// With the accumulator on the left and `slot` on the right.
pub fn binary<S: Isa>(op: Binary, dtype: DType, slot: u8) -> Instruction {
    let function = match (op, dtype) {
        (Binary::Add, DType::I32) => vectors!(i32s, |_, a, b| a + b),
        (Binary::Sub, DType::I32) => vectors!(i32s, |_, a, b| a - b),
        (Binary::Mul, DType::I32) => vectors!(i32s, |_, a, b| a * b),
        (Binary::Div, DType::I32) => scalars!(i32, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        (Binary::Rem, DType::I32) => scalars!(i32, |a, b| a.checked_rem(b).unwrap_or(0)),
        (Binary::Maximum, DType::I32) => vectors!(i32s, |_, a, b| a.max(b)),
        (Binary::Minimum, DType::I32) => vectors!(i32s, |_, a, b| a.min(b)),
        (Binary::Add, _) => return Instruction::Add(slot),
        (Binary::Sub, _) => return Instruction::Sub(slot),
        (Binary::Mul, _) => return Instruction::Mul(slot),
        (Binary::Div, _) => return Instruction::Div(slot),
        (Binary::Maximum, _) => return Instruction::Maximum(slot),
        (Binary::Minimum, _) => return Instruction::Minimum(slot),
        (Binary::Rem, _) => scalars!(f32, |a, b| a % b),
        (Binary::Pow, _) => vectors!(f32s, |simd, a, b| wide_math::pow(simd, a, b)),
        // These work on the bits of 0.0 and 1.0 too.
        (Binary::And, _) => return Instruction::And(slot),
        (Binary::Or, _) => vectors!(u32s, |_, a, b| a | b),
        (Binary::Xor, _) => vectors!(u32s, |_, a, b| a ^ b),
        (Binary::Hash, _) => return Instruction::Hash(slot),
    };
    Instruction::Call(function, Some(slot))
}

/// The instruction that takes the accumulator on the right, where there is one.
pub fn swapped(op: Binary, dtype: DType) -> Option<fn(u8) -> Instruction> {
    match (op, dtype) {
        (Binary::Add, DType::F32) => Some(Instruction::Add),
        (Binary::Mul, DType::F32) => Some(Instruction::Mul),
        (Binary::Sub, DType::F32) => Some(Instruction::SubFrom),
        (Binary::Div, DType::F32) => Some(Instruction::DivInto),
        _ => None,
    }
}

pub fn compare<S: Isa>(op: Compare, dtype: DType, slot: u8) -> Instruction {
    let function = match (op, dtype) {
        (Compare::Equal, DType::I32) => vectors!(i32s, |simd, a, b| truth(simd, a.simd_eq(b))),
        (Compare::NotEqual, DType::I32) => vectors!(i32s, |simd, a, b| truth(simd, a.simd_ne(b))),
        (Compare::Greater, DType::I32) => vectors!(i32s, |simd, a, b| truth(simd, a.simd_gt(b))),
        (Compare::GreaterEqual, DType::I32) => vectors!(i32s, |simd, a, b| truth(simd, a.simd_ge(b))),
        (Compare::Equal, _) => return Instruction::Equal(slot),
        (Compare::NotEqual, _) => return Instruction::NotEqual(slot),
        (Compare::Greater, _) => return Instruction::Greater(slot),
        (Compare::GreaterEqual, _) => return Instruction::GreaterEqual(slot),
    };
    Instruction::Call(function, Some(slot))
}
