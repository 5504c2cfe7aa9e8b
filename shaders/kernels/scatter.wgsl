// Each texel of the table collects its own updates, in order, so that no atomics are needed and the result is
// reproducible. `order` sorts each batch's indices, and `starts` says where those of each entry begin in it. One dispatch
// takes `limit` updates, after `skipped` others.
fn run(texel: u32) {
    let row = texel / params.inner;
    let block = row / params.len;
    let batch = block / params.outer;
    let entry = batch * (params.len + 1u) + row % params.len;
    let first = element_starts(entry) + params.skipped;
    let end = min(element_starts(entry + 1u), first + params.limit);

    var value = load_table(texel);
    for (var place = first; place < end; place++) {
        let pick = element_order(batch * params.picks + place);
        value = combine(value, load_updates((block * params.picks + pick) * params.inner + texel % params.inner));
    }
    store_result(texel, value);
}
