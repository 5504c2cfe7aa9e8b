// One round of a scan down the middle axis of `[outer, len, inner]`, with `inner` counted in texels. Each element
// already sums `span` others, and now sums `radix` times as many.
fn run(texel: u32) {
    let place = texel / params.inner % params.len;
    let before = select(place, params.len - 1u - place, params.reverse == 1u);
    let stride = select(0u - params.span, params.span, params.reverse == 1u) * params.inner;
    var sum = load_source(texel);
    for (var term = 1u; term <= min(before / params.span, params.radix - 1u); term++) {
        sum = combine(sum, load_source(texel + term * stride));
    }
    store_result(texel, sum);
}
