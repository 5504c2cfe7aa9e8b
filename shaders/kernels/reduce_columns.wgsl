// Folds `[outer, len, inner]` to `[outer, segments, inner]`, with `inner` counted in texels.
fn run(job: u32) {
    let texel = own_texel(job);
    let row = texel / params.inner;
    let terms = own_terms(row % params.segments);
    let start = row / params.segments * params.len * params.inner + texel % params.inner;
    var total = Quad(params.identity);
    for (var place = terms.x; place < terms.y; place += PARTS) {
        total = combine(total, chain(start + place * params.inner, Quad()));
    }
    settle(texel, total);
}
