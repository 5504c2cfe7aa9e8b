// Each pixel collects the values of the windows that it won, from one range of those that cover it.
fn run(texel: u32) {
    let across = texels_across(params.channels);
    let pixel = digits_of(texel / across, near());
    let position = number_of(Quad(pixel.xyz, 0u), near());
    let taps = taps_of(pixel.xyz);

    var sum = earlier(texel);
    var tap = digits_of(first_depth(), taps.count);
    for (var step = first_depth(); step < min(params.end_depth, volume(taps.count)); step++) {
        let row = far_row(Quad(taps.origin - tap.xyz, pixel.w));
        let window = row * across + texel % across;
        let won = (load_winners(window) == Quad(position)) & vec4(row != NOWHERE);
        sum += select(vec4f(), floats(load_values(window)), won);
        tap = next(tap, taps.count);
    }
    chain(texel, rounded(sum));
}
