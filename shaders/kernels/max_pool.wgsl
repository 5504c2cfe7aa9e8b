// The largest element under one range of a window's taps, and its position among its image's pixels.
//
// Generated: `leaders`, which gives those of the rounds before, if there were any.

struct Leaders {
    values: Quad,
    winners: Quad,
}

fn run(texel: u32) {
    let across = texels_across(params.channels);
    let pixel = digits_of(texel / across, near());
    let origin = taps_of(pixel.xyz).origin;
    let image = pixel.w * volume(far());
    let first_inside = number_of(Quad(select(vec3u(), origin, origin < far()), 0u), far());

    var best = leaders(texel, Leaders(Quad(0xff800000u), Quad(first_inside)));
    var tap = digits_of(params.first_tap, sizes());
    for (var step = params.first_tap; step < params.end_tap; step++) {
        let position = far_row(Quad(origin + tap.xyz, 0u));
        let value = load_source((image + position) * across + texel % across);
        let greater = (floats(value) > floats(best.values)) | is_nan(floats(value));
        let wins = greater & !is_nan(floats(best.values)) & vec4(position != NOWHERE);
        best = Leaders(select(best.values, value, wins), select(best.winners, Quad(position), wins));
        tap = next(tap, sizes());
    }
    store_values(texel, best.values);
    store_winners(texel, best.winners);
}
