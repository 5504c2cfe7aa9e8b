// For each entry of a table and one past the last: how many of a batch's indices, which `order` sorts, are below it.
fn run(position: u32) {
    let entry = position % (params.len + 1u);
    let first = position / (params.len + 1u) * params.picks;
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
    store_result(position, Quad(low));
}
