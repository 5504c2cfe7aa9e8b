// One function for each elementwise operation and type, named `<operation>_<type>`.

fn from_ints(value: vec4i) -> Quad { return bitcast<Quad>(value); }

fn ordered(a: Quad, b: Quad) -> vec4<bool> { return !(is_nan(floats(a)) | is_nan(floats(b))); }

fn neg_f32(a: Quad) -> Quad { return a ^ Quad(SIGN); }
fn abs_f32(a: Quad) -> Quad { return a & Quad(~SIGN); }
fn relu_f32(a: Quad) -> Quad { return select(a, Quad(), (floats(a) < vec4f()) & ordered(a, a)); }
fn flush_f32(a: Quad) -> Quad { return select(a, Quad(), is_zero(floats(a))); }
fn floor_f32(a: Quad) -> Quad { return rounded(select(floats(a), floor(floats(a)), is_finite(floats(a)))); }
fn ceil_f32(a: Quad) -> Quad { return rounded(select(floats(a), ceil(floats(a)), is_finite(floats(a)))); }
fn round_f32(a: Quad) -> Quad { return rounded(select(floats(a), round(floats(a)), is_finite(floats(a)))); }
fn exp_f32(a: Quad) -> Quad { return rounded(exponential(floats(a))); }
fn log_f32(a: Quad) -> Quad { return rounded(logarithm(floats(a))); }
fn sin_f32(a: Quad) -> Quad { return rounded(turned_sines(floats(a), 0u)) ^ (a & Quad(SIGN)); }
fn cos_f32(a: Quad) -> Quad { return rounded(turned_sines(floats(a), 1u)); }
fn erf_f32(a: Quad) -> Quad { return rounded(error_function(floats(a))); }
fn erfinv_f32(a: Quad) -> Quad { return rounded(inverse_error_function(floats(a))); }

fn sign_f32(a: Quad) -> Quad {
    let x = floats(a);
    return select(rounded(with_sign_of(vec4f(1.0), x)), a, is_nan(x) | (abs_f32(a) == Quad()));
}

fn sqrt_f32(a: Quad) -> Quad {
    let x = floats(a);
    let root = select(x, sqrt(x), is_finite(x) & !is_zero(x));
    return rounded(select(root, nan(), (x < vec4f()) & !is_zero(x)));
}

fn expm1_f32(a: Quad) -> Quad {
    let x = floats(a);
    return rounded(select(exact(exponential(x)) - 1.0, moderate_expm1(x), is_finite(x) & (abs(x) < vec4f(20.0))));
}

// The ratio undoes the rounding of the sum.
fn log1p_f32(a: Quad) -> Quad {
    let x = floats(a);
    let sum = exact(x + 1.0);
    let ratio = select(x / exact(sum - 1.0), vec4f(1.0), abs(x) > vec4f(1e8));
    return rounded(keeping_nan(select(exact(logarithm(sum)) * exact(ratio), x, sum == vec4f(1.0)), x));
}

fn tanh_f32(a: Quad) -> Quad {
    let x = floats(a);
    let grown = exact(moderate_expm1(min(abs(x), vec4f(10.0)) * 2.0));
    let ratio = select(grown / (grown + 2.0), vec4f(1.0), abs(x) >= vec4f(9.0));
    return rounded(keeping_nan(with_sign_of(ratio, x), x));
}

fn sigmoid_f32(a: Quad) -> Quad {
    let x = floats(a);
    let decayed = exact(exponential(-abs(x)));
    return rounded(select(vec4f(1.0), decayed, x < vec4f()) / (decayed + 1.0));
}

fn add_f32(a: Quad, b: Quad) -> Quad { return rounded(floats(a) + floats(b)); }
fn sub_f32(a: Quad, b: Quad) -> Quad { return rounded(floats(a) - floats(b)); }
fn mul_f32(a: Quad, b: Quad) -> Quad { return rounded(floats(a) * floats(b)); }
fn div_f32(a: Quad, b: Quad) -> Quad { return rounded(floats(a) / floats(b)); }
fn rem_f32(a: Quad, b: Quad) -> Quad { return rounded(remainder(floats(a), floats(b))); }
fn pow_f32(a: Quad, b: Quad) -> Quad { return rounded(power(floats(a), floats(b))); }
fn maximum_f32(a: Quad, b: Quad) -> Quad { return select(b, a, vec4<bool>(greater_f32(a, b)) | is_nan(floats(a))); }
fn minimum_f32(a: Quad, b: Quad) -> Quad { return select(b, a, vec4<bool>(greater_f32(b, a)) | is_nan(floats(a))); }

fn equal_f32(a: Quad, b: Quad) -> Quad { return Quad((floats(a) == floats(b)) & ordered(a, b)); }
fn notequal_f32(a: Quad, b: Quad) -> Quad { return equal_f32(a, b) ^ Quad(1u); }
fn greater_f32(a: Quad, b: Quad) -> Quad { return Quad((floats(a) > floats(b)) & ordered(a, b)); }
fn greaterequal_f32(a: Quad, b: Quad) -> Quad { return Quad((floats(a) >= floats(b)) & ordered(a, b)); }

// Bools use these too.
fn neg_i32(a: Quad) -> Quad { return Quad() - a; }
fn abs_i32(a: Quad) -> Quad { return select(a, neg_i32(a), ints(a) < vec4i()); }
fn sign_i32(a: Quad) -> Quad { return from_ints(sign(ints(a))); }
fn add_i32(a: Quad, b: Quad) -> Quad { return a + b; }
fn sub_i32(a: Quad, b: Quad) -> Quad { return a - b; }
fn mul_i32(a: Quad, b: Quad) -> Quad { return a * b; }
fn maximum_i32(a: Quad, b: Quad) -> Quad { return from_ints(max(ints(a), ints(b))); }
fn minimum_i32(a: Quad, b: Quad) -> Quad { return from_ints(min(ints(a), ints(b))); }
fn and_i32(a: Quad, b: Quad) -> Quad { return a & b; }
fn or_i32(a: Quad, b: Quad) -> Quad { return a | b; }
fn xor_i32(a: Quad, b: Quad) -> Quad { return a ^ b; }
fn equal_i32(a: Quad, b: Quad) -> Quad { return Quad(a == b); }
fn notequal_i32(a: Quad, b: Quad) -> Quad { return Quad(a != b); }
fn greater_i32(a: Quad, b: Quad) -> Quad { return Quad(ints(a) > ints(b)); }
fn greaterequal_i32(a: Quad, b: Quad) -> Quad { return Quad(ints(a) >= ints(b)); }

// On magnitudes, because Vulkan leaves the remainder of negative numbers undefined.
fn div_i32(a: Quad, b: Quad) -> Quad {
    let quotient = abs_i32(a) / abs_i32(b);
    return select(select(quotient, neg_i32(quotient), ints(a ^ b) < vec4i()), Quad(), b == Quad());
}

fn rem_i32(a: Quad, b: Quad) -> Quad { return select(a - div_i32(a, b) * b, Quad(), b == Quad()); }

fn hash_i32(a: Quad, b: Quad) -> Quad {
    var bits = a ^ b;
    bits = (bits ^ (bits >> Quad(16u))) * 0x85ebca6bu;
    bits = (bits ^ (bits >> Quad(13u))) * 0xc2b2ae35u;
    return bits ^ (bits >> Quad(16u));
}

fn choose(condition: Quad, if_true: Quad, if_false: Quad) -> Quad { return select(if_false, if_true, condition != Quad()); }

fn cast_i32_to_f32(a: Quad) -> Quad { return rounded(vec4f(ints(a))); }
fn cast_i32_to_bool(a: Quad) -> Quad { return Quad(a != Quad()); }
fn cast_f32_to_bool(a: Quad) -> Quad { return Quad(abs_f32(a) != Quad()); }

fn cast_f32_to_i32(a: Quad) -> Quad {
    let x = floats(a);
    return select(select(from_ints(vec4i(x)), Quad(~SIGN), x >= vec4f(0x1p31f)), Quad(), is_nan(x));
}

// A narrow value is held as the f32 or the i32 that it equals.
fn cast_i32_to_i8(a: Quad) -> Quad { return from_ints(clamp(ints(a), vec4(-128), vec4(127))); }

// To the nearest whose last `dropped` bits are zeros, ties to even.
fn shortened(a: Quad, dropped: u32) -> Quad {
    let unit = 1u << dropped;
    let raised = a + (unit / 2u - 1u) + ((a >> Quad(dropped)) & Quad(1u));
    return select(raised, a | Quad(0x400000u), is_nan(floats(a))) & Quad(0u - unit);
}

fn cast_f32_to_bf16(a: Quad) -> Quad { return shortened(a, 16u); }

fn cast_f32_to_f16(a: Quad) -> Quad {
    let size = shortened(abs_f32(a), 13u);
    let subnormal = bitcast<Quad>(round(floats(abs_f32(a)) * 0x1p24f) * 0x1p-24f);
    let finite = select(size, subnormal, abs_f32(a) < Quad(0x38800000u));
    return select(finite, max(size, Quad(0x7f800000u)), size > Quad(0x477fe000u)) | (a & Quad(SIGN));
}
