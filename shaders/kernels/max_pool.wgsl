// The largest element among one range of the pixels under a window, and its position among its image's pixels.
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
    let start = Quad(select(vec3u(), origin, origin < far()), 0u);
    let extent = min(origin + sizes(), far()) - start.xyz;

    var best = leaders(texel, Leaders(Quad(0xff800000u), Quad(number_of(start, far()))));
    var tap = digits_of(first_depth(), extent);
    for (var step = first_depth(); step < min(params.end_depth, volume(extent)); step++) {
        let position = number_of(start + tap, far());
        let value = load_source((pixel.w * volume(far()) + position) * across + texel % across);
        let wins = ((floats(value) > floats(best.values)) | is_nan(floats(value))) & !is_nan(floats(best.values));
        best = Leaders(select(best.values, value, wins), select(best.winners, Quad(position), wins));
        tap = next(tap, extent);
    }
    store_values(texel, best.values);
    store_winners(texel, best.winners);
}
