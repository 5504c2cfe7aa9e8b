//! The vector functions whose arguments must be reduced in `f64` for the result to be accurate in `f32`.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use fearless_simd::prelude::*;

use super::Isa;
use super::math::polynomial;

const MANTISSA_BITS: u32 = 52;
/// Adding this rounds to an integer, and leaves that integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << MANTISSA_BITS) as f64;
/// Pi in two parts. The first times any count of half turns below `EXACT_BELOW` is exact.
const PI_HIGH: f64 = PI as f32 as f64;
const PI_LOW: f64 = -8.742_278_000_372_485e-8;
const EXACT_BELOW: f32 = (1 << 28) as f32;

#[inline(always)]
pub fn sin<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    shifted_sine(simd, x, 0.0, f32::sin)
}

#[inline(always)]
pub fn cos<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    shifted_sine(simd, x, 0.5, f32::cos)
}

/// `sin(x + shift * pi)`. The rare huge arguments go to `scalar`.
#[inline(always)]
fn shifted_sine<S: Isa>(simd: S, x: S::f32s, shift: f64, scalar: fn(f32) -> f32) -> S::f32s {
    let (low, high) = x.widen();
    let r = within_quarter_turn::<S>(low, shift).narrow(within_quarter_turn::<S>(high, shift));
    let taylor = [
        1.0,
        -1.0 / 6.0,
        1.0 / 120.0,
        -1.0 / 5040.0,
        1.0 / 362_880.0,
        -1.0 / 39_916_800.0,
        1.0 / 6_227_020_800.0,
    ];
    let sine = r * polynomial(simd, r * r, taylor);
    let huge = x.abs().simd_ge(EXACT_BELOW);
    if huge.any_true() { huge.select(S::f32s::from_fn(simd, |lane| scalar(x[lane])), sine) } else { sine }
}

/// The angle between -pi/2 and pi/2 that has the same sine as `x + shift * pi`.
#[inline(always)]
fn within_quarter_turn<S: Isa>(x: S::f64s, shift: f64) -> S::f64s {
    let rounded = x.mul_add(FRAC_1_PI, shift) + ROUNDER;
    let half_turns = rounded - ROUNDER - shift;
    let r = half_turns.mul_add(-PI_LOW, half_turns.mul_add(-PI_HIGH, x));
    S::f64s::from_bits(r.to_bits() ^ (rounded.to_bits() << 63))
}

#[inline(always)]
pub fn pow<S: Isa>(simd: S, base: S::f32s, exponent: S::f32s) -> S::f32s {
    let (bases, exponents) = (base.abs().widen(), exponent.widen());
    let low = moderate_exp(simd, scaled_log(simd, bases.0, exponents.0));
    let magnitude = low.narrow(moderate_exp(simd, scaled_log(simd, bases.1, exponents.1)));

    let whole = exponent.floor().simd_eq(exponent);
    let odd = whole & (exponent * 0.5).floor().simd_ne(exponent * 0.5);
    let undefined = base.simd_lt(0.0) & base.is_finite() & !whole;
    let one = exponent.simd_eq(0.0) | base.simd_eq(1.0) | (base.simd_eq(-1.0) & exponent.is_infinite());
    one.select(
        simd.splat(1.0),
        undefined.select(simd.splat(f32::NAN), odd.select(magnitude.copysign(base), magnitude)),
    )
}

/// `factor * log(x)` for an `x` that is not negative, limited to where its `exp` has long left the range of `f32`.
#[inline(always)]
fn scaled_log<S: Isa>(simd: S, x: S::f64s, factor: S::f64s) -> S::f64s {
    // x = 2^n m, with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh(s).
    let bits: S::i64s = x.bitcast();
    let n = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> MANTISSA_BITS;
    let m: S::f64s = (bits - (n << MANTISSA_BITS)).bitcast();
    let n = (n + ROUNDER.to_bits().cast_signed()).bitcast::<S::f64s>() - ROUNDER;
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(simd, s * s, [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0].map(|odd| 2.0 / odd));
    let log = x
        .simd_eq(0.0)
        .select(S::f64s::splat(simd, f64::NEG_INFINITY), x.is_finite().select(n.mul_add(LN_2, series), x));

    let scaled = log * factor;
    scaled.abs().simd_gt(200.0).select(S::f64s::splat(simd, 200.0).copysign(scaled), scaled)
}

/// Good to 1e-9, so that a power which `f32` holds exactly, such as 3², comes out exact.
#[inline(always)]
fn moderate_exp<S: Isa>(simd: S, x: S::f64s) -> S::f64s {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let r = (rounded - ROUNDER).mul_add(-LN_2, x);
    let factorials = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0];
    let power_of_two = S::f64s::from_bits((rounded.to_bits() + 1023) << MANTISSA_BITS);
    polynomial(simd, r, factorials.map(f64::recip)) * power_of_two
}
