// A product's depth may be cut into segments that run side by side. Their results then lie end to end.
struct Share {
    job: u32,
    first_depth: u32,
    end_depth: u32,
    first_row: u32,
}

// Hands the tile at `corner` of a matrix to the epilogue, as these rows of the result, from this column.
//
// Generated: `earlier`, the sum of the rounds before, and `chain`, the epilogue.
fn finish(tile: ptr<function, Tile>, matrix: vec2u, corner: vec2u, first_row: u32, rows: Rows, first_column: u32) {
    let extent = select(vec2u(), min(TILE, matrix - corner), all(corner < matrix));
    // Loops, so that the epilogue is compiled once.
    for (var row = 0u; row < extent.x; row++) {
        let start = (first_row + select(rows[0], rows[1], row >= 4u)[row % 4u]) * texels_across(params.result_stride);
        var column = 0u;
        loop {
            let texel = start + (first_column + column) / LANES;
            chain(texel, rounded(earlier(texel) + top_texel(tile, column)));
            column += LANES;
            if column >= extent.y {
                break;
            }
        }
        drop_row(tile);
    }
}
