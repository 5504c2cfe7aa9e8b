// Float functions within a few units in the last place. The built-in ones promise far less, and differ between
// drivers on NaN and the infinities. The polynomials are those of the CPU backend.

const SIGN = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const LN_2_HIGH = 0.693359375;
const LN_2_LOW = -2.1219444e-4;

// Browsers reject a constant that is not finite.
fn from_bits(bits: u32) -> vec4f {
    return floats(Quad(bits ^ params.zero));
}

fn infinity() -> vec4f {
    return from_bits(INFINITY_BITS);
}

fn nan() -> vec4f {
    return from_bits(0x7fc00000u);
}

fn exact(x: vec4f) -> vec4f {
    return floats(rounded(x));
}

fn magnitude_bits(x: vec4f) -> Quad {
    return bitcast<Quad>(x) & Quad(~SIGN);
}

// `x != x` is false on some drivers.
fn is_nan(x: vec4f) -> vec4<bool> {
    return magnitude_bits(x) > Quad(INFINITY_BITS);
}

fn is_finite(x: vec4f) -> vec4<bool> {
    return magnitude_bits(x) < Quad(INFINITY_BITS);
}

fn keeping_nan(result: vec4f, x: vec4f) -> vec4f {
    return select(result, x, is_nan(x));
}

fn with_sign_of(magnitude: vec4f, x: vec4f) -> vec4f {
    return floats(magnitude_bits(magnitude) | (bitcast<Quad>(x) & Quad(SIGN)));
}

// The first 12 bits, so that the product of two is exact.
fn upper_half(x: vec4f) -> vec4f {
    return floats(bitcast<Quad>(x) & Quad(0xfffff000u));
}

fn power_of_two(n: vec4i) -> vec4f {
    return bitcast<vec4f>((n + 127) << Quad(23u));
}

// exp(x) = 2^n (1 + p)
struct Exponential {
    n: vec4i,
    p: vec4f,
}

fn exp_parts(high: vec4f, low: vec4f) -> Exponential {
    let n = exact(round((high + low) * 1.442695));
    let r = exact(exact(high - n * LN_2_HIGH) + exact(low - n * LN_2_LOW));
    let taylor = 0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040)))));
    return Exponential(vec4i(n), exact(taylor * r * r + r));
}

// exp(high + low). Scaling in two steps reaches both zero and infinity.
fn exp_of_sum(high: vec4f, low: vec4f) -> vec4f {
    let parts = exp_parts(high, low);
    let half = parts.n >> Quad(1u);
    return exact(exact(parts.p + 1.0) * power_of_two(half)) * power_of_two(parts.n - half);
}

fn exponential(x: vec4f) -> vec4f {
    return keeping_nan(exp_of_sum(clamp(x, vec4f(-105.0), vec4f(89.0)), vec4f()), x);
}

// exp(x) - 1, for x from -20 to 20.
fn moderate_expm1(x: vec4f) -> vec4f {
    let parts = exp_parts(x, vec4f());
    return exact(parts.p * power_of_two(parts.n)) + exact(power_of_two(parts.n) - 1.0);
}

// log(x) = high + low for a normal positive x, where `high` has 12 bits.
struct Logarithm {
    high: vec4f,
    low: vec4f,
}

fn log_parts(x: vec4f) -> Logarithm {
    // x = 2^n m, with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh(s).
    let exponent = (bitcast<vec4i>(x) - 0x3f3504f3) >> Quad(23u);
    let f = exact(bitcast<vec4f>(bitcast<vec4i>(x) - (exponent << Quad(23u))) - 1.0);
    let s = exact(f / (f + 2.0));
    let s_high = upper_half(s);
    let residue = exact(exact(f - 2.0 * s_high) - s_high * upper_half(f)) - s_high * exact(f - upper_half(f));
    let z = s * s;
    let series = s * z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11)))));

    let n = vec4f(exponent);
    let rest = exact(2.0 * exact(residue) / (f + 2.0) + series + n * LN_2_LOW);
    let high = upper_half(n * LN_2_HIGH + 2.0 * s_high + rest);
    return Logarithm(high, exact(exact(exact(n * LN_2_HIGH - high) + 2.0 * s_high) + rest));
}

fn is_zero(x: vec4f) -> vec4<bool> {
    return magnitude_bits(x) < Quad(0x00800000u);
}

fn logarithm(x: vec4f) -> vec4f {
    let parts = log_parts(x);
    let positive = select(x, parts.high + parts.low, is_finite(x));
    return select(select(positive, nan(), bitcast<vec4i>(x) < vec4i()), -infinity(), is_zero(x));
}

fn power(base: vec4f, exponent: vec4f) -> vec4f {
    let parts = log_parts(abs(base));
    let high = exact(upper_half(exponent) * parts.high);
    let low = exact(exact(exponent - upper_half(exponent)) * parts.high + exponent * parts.low);
    let ordinary = is_finite(base) & !is_zero(base) & is_finite(high) & (abs(high) < vec4f(110.0));
    let saturated = select(vec4f(), infinity(), (abs(base) > vec4f(1.0)) == (exponent > vec4f()));
    var magnitude = select(saturated, exp_of_sum(high, low), ordinary);
    // The commonest powers come out exact.
    magnitude = select(magnitude, abs(base), exponent == vec4f(1.0));
    magnitude = select(magnitude, base * base, exponent == vec4f(2.0));

    let whole = !is_finite(exponent) | (floor(exponent) == exponent);
    let odd = is_finite(exponent) & whole & (floor(exponent * 0.5) != exponent * 0.5);
    let undefined = is_nan(base) | is_nan(exponent) | ((base < vec4f()) & is_finite(base) & !whole);
    let unit = magnitude_bits(base) == bitcast<Quad>(vec4f(1.0));
    let one = is_zero(exponent) | (unit & ((base > vec4f()) | (magnitude_bits(exponent) == Quad(INFINITY_BITS))));
    return select(select(select(magnitude, with_sign_of(magnitude, base), odd), nan(), undefined), vec4f(1.0), one);
}

fn error_function(x: vec4f) -> vec4f {
    let z = x * x;
    let near = 1.1283792 + z * (-0.37612626 + z * (0.11283597 + z * (-0.026854329 + z * (0.005189312
        + z * (-0.0008018855 + z * 7.8824974e-5)))));
    let t = exact(min(abs(x), vec4f(4.0)) - 1.0);
    let log_rest = -1.8496056 + t * (-2.6389675 + t * (-0.8431064 + t * (-0.041571494 + t * (0.010072461
        + t * (-0.0020506207 + t * (0.0003188289 + t * (-3.267813e-5 + t * 1.6140618e-6)))))));
    let far = with_sign_of(1.0 - exp_of_sum(exact(log_rest), vec4f()), x);
    return keeping_nan(select(x * exact(near), far, abs(x) >= vec4f(1.0)), x);
}

fn inverse_error_function(x: vec4f) -> vec4f {
    let w = -exact(logarithm(exact(exact(1.0 - x) * exact(1.0 + x))));
    let c = exact(w - 2.5);
    let centre = 1.5014094 + c * (0.2466403 + c * (-0.0041773897 + c * (-0.0012527484 + c * (0.00021834692
        + c * (-4.9597434e-6 + c * (-3.463356e-6 + c * (4.6542874e-7 + c * (2.3285844e-8 + c * -8.739831e-9))))))));
    let t = exact(sqrt(w) - 3.0);
    let tail = 2.8329768 + t * (1.0016749 + t * (0.0094448645 + t * (-0.007636715 + t * (0.0056902594
        + t * (-0.003600464 + t * (0.001476911 + t * (-4.9917286e-5 + t * (-0.00030315574 + t * 0.00011027167))))))));
    let inside = x * exact(select(select(tail, centre, w < vec4f(5.0)), infinity(), abs(x) == vec4f(1.0)));
    return select(inside, nan(), magnitude_bits(x) > bitcast<Quad>(vec4f(1.0)));
}

// The upper word of a product with a mantissa of 24 bits.
fn upper_product(mantissa: u32, word: u32) -> u32 {
    let low = (mantissa & 0xffffu) * (word & 0xffffu);
    let first = (mantissa >> 16u) * (word & 0xffffu) + (low >> 16u);
    let second = (mantissa & 0xffffu) * (word >> 16u) + (first & 0xffffu);
    return (mantissa >> 16u) * (word >> 16u) + (first >> 16u) + (second >> 16u);
}

// 32 bits of 2 / pi, the first of which has weight 2^(31 - bit).
fn two_over_pi(bit: u32) -> u32 {
    var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    return (words[bit / 32u] << (bit % 32u)) | (words[bit / 32u + 1u] >> 1u >> (31u - bit % 32u));
}

// sin(|x| + quarters * pi / 2). The angle is reduced in fixed point, after Payne and Hanek, so any size is exact.
fn turned_sine(x: f32, quarters: u32) -> f32 {
    let bits = bitcast<u32>(x) & ~SIGN;
    var quarter = quarters;
    var r = abs(x);
    if bits >= bitcast<u32>(0.75f) {
        let mantissa = (bits & 0x7fffffu) | 0x800000u;
        let first = (bits >> 23u) - 120u;
        let middle = two_over_pi(first + 32u);
        let carried = upper_product(mantissa, two_over_pi(first + 64u));
        let low = mantissa * middle + carried;
        let high = mantissa * two_over_pi(first) + upper_product(mantissa, middle) + u32(low < carried);
        // The top two bits count quarter turns, and the rest is a signed fraction of one.
        quarter += (high + 0x20000000u) >> 30u;
        let upper = bitcast<i32>((high << 2u) | (low >> 30u));
        let lower = select(low << 2u, ~(low << 2u), upper < 0);
        let fraction = f32(select(upper, ~upper, upper < 0)) + f32(lower) * 0x1p-32f;
        r = select(fraction, -fraction, upper < 0) * (1.5707964 * 0x1p-32f);
    }
    let z = r * r;
    let sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
    let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 + z * (-1.0 / 3628800)))));
    let value = select(sine, cosine, (quarter & 1u) == 1u);
    return select(value, -value, (quarter & 2u) == 2u);
}

fn turned_sines(x: vec4f, quarters: u32) -> vec4f {
    let y = vec4f(turned_sine(x.x, quarters), turned_sine(x.y, quarters), turned_sine(x.z, quarters), turned_sine(x.w, quarters));
    return select(nan(), y, is_finite(x));
}

// |a| modulo |b| by long division, since `a - trunc(a / b) * b` is not exact. Both are normal and |a| >= |b|.
fn modulo(a: u32, b: u32) -> f32 {
    let divisor = (b & 0x7fffffu) | 0x800000u;
    var rest = ((a & 0x7fffffu) | 0x800000u) % divisor;
    for (var shift = i32(a >> 23u) - i32(b >> 23u); shift > 0; shift -= 8) {
        rest = (rest << u32(min(shift, 8))) % divisor;
    }
    return exact(vec4f(f32(rest) * 0x1p-23f)).x * bitcast<f32>(b & INFINITY_BITS);
}

fn remainder(x: vec4f, y: vec4f) -> vec4f {
    let a = magnitude_bits(x);
    let b = magnitude_bits(y);
    let reduced = with_sign_of(vec4f(modulo(a.x, b.x), modulo(a.y, b.y), modulo(a.z, b.z), modulo(a.w, b.w)), x);
    return select(select(reduced, x, a < b), nan(), !is_finite(x) | is_nan(y) | is_zero(y));
}
