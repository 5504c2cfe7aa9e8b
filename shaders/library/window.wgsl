// How a window's taps join the pixels that are written, the `near` ones, to those that are read, the `far` ones. Going
// BACKWARD, the near ones are the window's input. A pixel is (x, y, z, image), and one before the first has wrapped around.
//
// Generated: the constants, and a vector for each of `near`, `far`, `sizes`, `strides`, `dilations` and `before`; for
// `periods`, the distance between the taps that reach one near pixel; and for `moves`, that between their far pixels.

// Three digits in these bases, and what is left.
fn digits_of(number: u32, bases: vec3u) -> Quad {
    let y = number / bases.x;
    let z = y / bases.y;
    let w = z / bases.z;
    return Quad(vec3(number, y, z) - vec3(y, z, w) * bases, w);
}

fn number_of(digits: Quad, bases: vec3u) -> u32 {
    return ((digits.w * bases.z + digits.z) * bases.y + digits.y) * bases.x + digits.x;
}

// Counting is cheaper than dividing.
fn next(digits: Quad, bases: vec3u) -> Quad {
    let last = digits.xyz + 1u == bases;
    let carries = vec3(last.x, all(last.xy), all(last));
    return select(digits + Quad(1u, vec3u(carries)), Quad(), vec4(carries, false));
}

fn four_from(first: Quad, bases: vec3u) -> array<Quad, 4> {
    let second = next(first, bases);
    let third = next(second, bases);
    return array(first, second, third, next(third, bases));
}

fn volume(lengths: vec3u) -> u32 {
    return lengths.x * lengths.y * lengths.z;
}

// The taps that reach a near pixel. Going back through a stride, only some do.
struct Taps {
    first: vec3u,
    count: vec3u,
    // The far pixel of the first.
    origin: vec3u,
}

fn taps_of(pixel: vec3u) -> Taps {
    if !BACKWARD {
        return Taps(vec3u(), sizes(), pixel * strides() - before());
    }
    let window = (pixel + before()) / strides();
    let phase = pixel + before() - window * strides();
    if !STRIDED_AND_DILATED {
        return Taps(phase, (sizes() + strides() - 1u - phase) / strides(), window);
    }
    let end = min(sizes(), periods());
    var first = select(vec3u(), phase, dilations() == vec3(1u));
    loop {
        let missed = (first < end) & (first * dilations() % strides() != phase);
        if !any(missed) {
            break;
        }
        first += vec3u(missed);
    }
    let count = select(vec3u(), (sizes() + periods() - 1u - first) / periods(), first < end);
    return Taps(first, count, window - first * dilations() / strides());
}

// The row of a far pixel, or NOWHERE on padding.
fn far_row(pixel: Quad) -> u32 {
    return select(NOWHERE, number_of(pixel, far()), all(pixel.xyz < far()));
}

// Those of `pixels * scale + offset`.
fn far_rows(pixels: array<Quad, 4>, scale: vec3u, offset: vec3u) -> Quad {
    let a = Quad(scale, 1u);
    let b = Quad(offset, 0u);
    return Quad(far_row(pixels[0] * a + b), far_row(pixels[1] * a + b), far_row(pixels[2] * a + b), far_row(pixels[3] * a + b));
}
