// Each pixel collects the values of the windows that it won, from one range of those that cover it.
fn run(texel: u32) {
    let across = texels_across(params.channels);
    let pixel = digits_of(texel / across, near());
    let position = number_of(Quad(pixel.xyz, 0u), near());
    let taps = taps_of(pixel.xyz);
    let start = taps.origin + 1u - min(taps.count, taps.origin + 1u);
    let extent = max(min(taps.origin + 1u, far()), start) - start;

    var sum = earlier(texel);
    var step = first_depth();
    var tap = digits_of(step, extent);
    let end = min(params.end_depth, volume(extent));
    // There is usually one window, and lavapipe runs a loop that tests first once more than it must.
    loop {
        let window = number_of(Quad(start, pixel.w) + tap, far()) * across + texel % across;
        sum += select(vec4f(), floats(load_values(window)), (load_winners(window) == Quad(position)) & vec4(step < end));
        tap = next(tap, extent);
        step++;
        if step >= end {
            break;
        }
    }
    chain(texel, rounded(sum));
}
