// A matrix product over one range of depth, with a tile for each invocation.
//
// Generated: `lhs_matrix` and `rhs_matrix`, which broadcast the batch.

fn place_of(matrices: vec2u, corner: vec2u, depth: u32) -> Place {
    let first = matrices * select(vec2(params.m, params.k), vec2(params.k, params.n), vec2(LHS_TRANSPOSED, RHS_TRANSPOSED));
    let lhs = select(vec2(corner.x, depth), vec2(depth, corner.x), LHS_TRANSPOSED);
    let rhs = select(vec2(depth, corner.y), vec2(corner.y, depth), RHS_TRANSPOSED);
    return Place(rows_from(first.x + lhs.x), lhs.y, first.y + rhs.x, rhs.y);
}

fn run(invocation: u32) {
    let extent = vec2(params.m, params.n);
    let tiles = tiles_in(extent);
    let batch = invocation / tiles.y / tiles.x;
    let matrices = vec2(lhs_matrix(batch), rhs_matrix(batch));
    let corner = vec2(invocation / tiles.y % tiles.x, invocation % tiles.y) * TILE;

    var tile = Tile();
    var depth = first_depth();
    for (; depth + 4u <= params.end_depth; depth += 4u) {
        advance(&tile, place_of(matrices, corner, depth), 4u);
    }
    if RAGGED_DEPTH {
        advance(&tile, place_of(matrices, corner, depth), params.end_depth - depth);
    }
    finish(&tile, extent - corner, rows_from(batch * params.m + corner.x), corner.y);
}
