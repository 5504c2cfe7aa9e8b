// Picks `[batch, outer, picks, inner]` from `[batch, outer, len, inner]`, with `inner` counted in texels.
fn run(texel: u32) {
    let row = texel / params.inner;
    let block = row / params.picks;
    let index = element_indices(block / params.outer * params.picks + row % params.picks);
    store_result(texel, load_table((block * params.len + index) * params.inner + texel % params.inner));
}
