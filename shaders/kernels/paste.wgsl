// A position among the first axes of the update, extended by one more axis, or NOWHERE.
fn along(outer: u32, coordinate: u32, start: u32, step: i32, len: u32) -> u32 {
    let distance = select(coordinate - start, start - coordinate, step < 0);
    let inside = outer != NOWHERE && distance % u32(abs(step)) == 0u && distance / u32(abs(step)) < len;
    return select(NOWHERE, outer * len + distance / u32(abs(step)), inside);
}

// `within_update` is generated: it calls `along` for each axis.
fn run(position: u32) {
    let source = within_update(position);
    if source == NOWHERE {
        store_result(position, load_base(position));
    } else {
        store_result(position, load_update(source));
    }
}
