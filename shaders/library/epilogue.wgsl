// Hands the first `extent` rows and columns of a tile to the epilogue, as these rows of the result, from this column.
//
// Generated: `earlier`, the sum of the rounds before, and `chain`, the epilogue.
fn finish(tile: ptr<function, Tile>, extent: vec2u, rows: Rows, first_column: u32) {
    // Loops, so that the epilogue is compiled once.
    for (var row = 0u; row < min(TILE.x, extent.x); row++) {
        let start = select(rows[0], rows[1], row >= 4u)[row % 4u] * texels_across(params.result_stride);
        var column = 0u;
        loop {
            let texel = start + (first_column + column) / LANES;
            chain(texel, rounded(earlier(texel) + top_texel(tile, column)));
            column += LANES;
            if column >= min(TILE.y, extent.y) {
                break;
            }
        }
        drop_row(tile);
    }
}
