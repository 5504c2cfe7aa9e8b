// Hands the first `extent` rows and columns of a tile to the epilogue, as these rows of the result, from this column.
//
// Generated: `earlier`, the sum of the rounds before, and `chain`, the epilogue.
fn finish(sums: Tile, extent: vec2u, result_rows: Rows, first_column: u32) {
    // A loop, so that the epilogue is compiled once, over a copy, so that only the copy leaves the registers.
    var tile = sums;
    var rows = result_rows;
    for (var row = 0u; row < min(TILE.x, extent.x); row++) {
        let start = rows[row / 4u][row % 4u] * texels_across(params.result_stride);
        for (var column = 0u; column < min(TILE.y, extent.y); column += LANES) {
            let texel = start + (first_column + column) / LANES;
            chain(texel, rounded(earlier(texel) + texel_in(&tile, row, column)));
        }
    }
}
