// Four values to a texel, along the last axis. Each row starts a new texel.
fn element_$name(position: u32) -> u32 {
    let columns = params.$name_columns;
    return load_$name(texel_of(position, columns))[position % columns % 4u];
}

// Four elements of a matrix, from a column that is a multiple of four.
fn quad_$name(row: u32, column: u32, columns: u32) -> Quad {
    return load_$name(row * texels_in(columns) + column / 4u);
}
