//! Vector functions, within a few units in the last place, with IEEE results for NaN and the infinities.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use super::Isa;

/// ln 2 in two parts, the first short enough that its product with any exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
const MANTISSA_BITS: u32 = 23;

/// Coefficients run from the constant term up.
#[inline(always)]
pub fn polynomial<S: Isa, V: SimdFloat<S>, const N: usize>(
    simd: S,
    x: V,
    coefficients: [V::Element; N],
) -> V {
    let mut sum = V::splat(simd, coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

#[inline(always)]
pub fn relu<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    simd.at_least(x, 0.0)
}

#[inline(always)]
pub fn sign<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    x.abs().simd_gt(0.0).select(simd.splat(1.0).copysign(x), x)
}

#[inline(always)]
pub fn flush<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    (x.to_bits() & f32::INFINITY.to_bits()).simd_eq(0).select(simd.splat(0.0), x)
}

/// Zeroes what is so small that its products with ordinary numbers would be subnormal.
#[inline(always)]
pub fn flush_faint<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    x.abs().simd_lt(f32::MIN_POSITIVE / f32::EPSILON).select(simd.splat(0.0), x)
}

#[inline(always)]
pub fn hash<S: Isa>(mut bits: S::u32s) -> S::u32s {
    bits = (bits ^ (bits >> 16)) * 0x85eb_ca6b;
    bits = (bits ^ (bits >> 13)) * 0xc2b2_ae35;
    bits ^ (bits >> 16)
}

/// An integer, as a float and as itself.
pub type Exponent<S> = (<S as Simd>::f32s, <S as Simd>::i32s);

/// `n` and `p` such that `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn exp_parts<S: Isa>(simd: S, x: S::f32s) -> (Exponent<S>, S::f32s) {
    // Adding this rounds to an integer, and leaves that integer in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << MANTISSA_BITS) as f32;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let taylor =
        polynomial(simd, r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    ((n, shifted.bitcast::<S::i32s>() - ROUNDER.to_bits().cast_signed()), taylor.mul_add(r * r, r))
}

#[inline(always)]
pub fn power_of_two<S: Isa>(n: S::i32s) -> S::f32s {
    ((n + 127) << MANTISSA_BITS).bitcast()
}

#[inline(always)]
pub fn exp<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, simd.at_least(simd.at_most(x, 89.0), -105.0));
    simd.scale(p + 1.0, n)
}

/// For `x` up to 0, beside a term of 1: what would vanish in a sum with that, and be slow as a subnormal, is zero.
#[inline(always)]
pub fn exp_of_negative<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, x);
    let scale = power_of_two::<S>(n.1);
    x.simd_lt(-60.0).select(simd.splat(0.0), p.mul_add(scale, scale))
}

/// Good for `x` from -20 to 20.
#[inline(always)]
fn moderate_expm1<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, x);
    let scale = power_of_two::<S>(n.1);
    p.mul_add(scale, scale - 1.0)
}

#[inline(always)]
pub fn expm1<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    x.abs().simd_lt(20.0).select(moderate_expm1(simd, x), exp(simd, x) - 1.0)
}

#[inline(always)]
pub fn tanh<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let grown = moderate_expm1(simd, simd.at_most(x.abs() * 2.0, 20.0));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    simd.splat(1.0) / (exp(simd, -x) + 1.0)
}

#[inline(always)]
pub fn log<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits: S::i32s = subnormal.select(x * (1 << MANTISSA_BITS) as f32, x).bitcast();
    // x = 2^n m, with m between sqrt(1/2) and sqrt(2).
    let n = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> MANTISSA_BITS;
    let m: S::f32s = (bits - (n << MANTISSA_BITS)).bitcast();
    let n: S::f32s = n.to_float();
    let n = subnormal.select(n - MANTISSA_BITS as f32, n);
    // log(m) = 2 atanh(s)
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(simd, s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let finite = n.mul_add(LN_2_HIGH, n.mul_add(LN_2_LOW, series));

    let not_positive = x.simd_eq(0.0).select(simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    x.simd_gt(0.0).select(x.simd_eq(f32::INFINITY).select(x, finite), not_positive)
}

#[inline(always)]
pub fn log1p<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    // The ratio undoes the rounding of the sum.
    let sum = x + 1.0;
    (sum.simd_eq(1.0) | x.simd_eq(f32::INFINITY)).select(x, log(simd, sum) * (x / (sum - 1.0)))
}

/// The coefficients here and in [`erf_inv`] are least-squares fits at Chebyshev nodes, each good to 1e-7.
#[inline(always)]
pub fn erf<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    // erf(x) / x in x², for x up to 1.
    const NEAR: [f32; 7] = [
        std::f32::consts::FRAC_2_SQRT_PI,
        -0.37612626,
        0.11283597,
        -0.026854329,
        0.005189312,
        -0.0008018855,
        7.8824974e-5,
    ];
    // log(erfc(x)) in x - 1, for x from 1 to 4.
    const FAR: [f32; 9] = [
        -1.8496056,
        -2.6389675,
        -0.8431064,
        -0.041571494,
        0.010072461,
        -0.0020506207,
        0.0003188289,
        -3.267813e-5,
        1.6140618e-6,
    ];
    let (n, p) = exp_parts(simd, polynomial(simd, simd.at_most(x.abs(), 4.0) - 1.0, FAR));
    let far = (p + 1.0).mul_add(-power_of_two::<S>(n.1), 1.0);
    x.abs().simd_ge(1.0).select(far.copysign(x), x * polynomial(simd, x * x, NEAR))
}

/// Follows Giles, "Approximating the erfinv function": `erf_inv(x) / x` is smooth in `w = -log(1 - x²)`.
#[inline(always)]
pub fn erf_inv<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    // In w - 2.5, for w up to 5.
    const CENTRE: [f32; 10] = [
        1.5014094,
        0.2466403,
        -0.0041773897,
        -0.0012527484,
        0.00021834692,
        -4.9597434e-6,
        -3.463356e-6,
        4.6542874e-7,
        2.3285844e-8,
        -8.739831e-9,
    ];
    // In sqrt(w) - 3, beyond that.
    const TAIL: [f32; 10] = [
        2.8329768,
        1.0016749,
        0.0094448645,
        -0.007636715,
        0.0056902594,
        -0.003600464,
        0.001476911,
        -4.9917286e-5,
        -0.00030315574,
        0.00011027167,
    ];
    let w = -log(simd, (-x + 1.0) * (x + 1.0));
    x * w.simd_lt(5.0).select(polynomial(simd, w - 2.5, CENTRE), polynomial(simd, w.sqrt() - 3.0, TAIL))
}

/// The nearest value that a `bf16` holds, ties to even.
#[inline(always)]
pub fn round_to_bf16<S: Isa>(x: S::f32s) -> S::f32s {
    const QUIET: u32 = 1 << 22;
    let bits = x.to_bits();
    let rounded: S::f32s = (bits + 0x7fff + ((bits >> 16) & 1)).bitcast();
    (x.is_nan().select((bits | QUIET).bitcast::<S::f32s>(), rounded).to_bits() & 0xffff_0000).bitcast()
}
