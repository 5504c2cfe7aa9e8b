// Each texel of the table collects its own updates, in order, so that no atomics are needed and the result is
// reproducible. `order` sorts each batch's indices. One dispatch takes `limit` updates, after `skipped` others.
fn run(texel: u32) {
    let row = texel / params.inner;
    let block = row / params.len;
    let entry = row % params.len;
    let first = block / params.outer * params.picks;

    var low = 0u;
    var high = params.picks;
    while low < high {
        let middle = (low + high) / 2u;
        if element_indices(first + element_order(first + middle)) < entry {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }

    var value = load_table(texel);
    low += params.skipped;
    for (var place = low; place < min(params.picks, low + params.limit); place++) {
        let pick = element_order(first + place);
        if element_indices(first + pick) != entry {
            break;
        }
        value = combine(value, load_updates((block * params.picks + pick) * params.inner + texel % params.inner));
    }
    store_result(texel, value);
}
