// One round of a stable merge sort down the middle axis of `[outer, len, inner]`. `earlier` holds indices that are
// sorted in runs of `run`; the result holds the first `kept` of each line, in runs twice as long.

fn index_at(line: u32, place: u32) -> u32 {
    return select(element_earlier(line + place * params.inner), place, params.run == 1u);
}

// An integer that sorts as the element should, with NaNs first.
fn key_at(line: u32, place: u32) -> u32 {
    let bits = element_keys(line + index_at(line, place) * params.inner);
    let is_float = params.float_keys == 1u;
    let magnitude = bits & 0x7fffffffu;
    let ascending = select(bits, 0u - magnitude, is_float && bits != magnitude) ^ 0x80000000u;
    return select(select(ascending, ~ascending, params.descending == 1u), 0u, is_float && magnitude > 0x7f800000u);
}

fn run(position: u32) {
    let row = position / params.inner;
    let line = row / params.kept * params.len * params.inner + position % params.inner;
    let rank = row % params.kept % (2u * params.run);
    let left = row % params.kept - rank;
    let right = min(left + params.run, params.len);
    let right_len = min(params.run, params.len - right);

    // How many of the `rank` elements before this one come from the left run.
    var taken = rank - min(rank, right_len);
    var most = min(rank, right - left);
    while taken < most {
        let middle = (taken + most) / 2u;
        if key_at(line, left + middle) <= key_at(line, right + rank - middle - 1u) {
            taken = middle + 1u;
        } else {
            most = middle;
        }
    }
    let a = left + taken;
    let b = right + rank - taken;
    let from_left = a < right && (rank - taken >= right_len || key_at(line, a) <= key_at(line, b));
    store_result(position, Quad(index_at(line, select(b, a, from_left))));
}
