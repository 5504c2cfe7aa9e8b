// Folds `[outer, len, inner]` to `[outer, segments, inner]`, with `inner` counted in texels. `chain` is the input.
fn run(texel: u32) {
    let row = texel / params.inner;
    let first = row % params.segments * params.segment;
    let start = row / params.segments * params.len * params.inner + texel % params.inner;
    var total = Quad(params.identity);
    for (var place = first; place < min(first + params.segment, params.len); place++) {
        total = combine(total, chain(start + place * params.inner, Quad()));
    }
    store_result(texel, total);
}
