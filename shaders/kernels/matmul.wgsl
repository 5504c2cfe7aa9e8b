// A matrix product over one range of depth.
//
// Generated: `share_of`, and `lhs_matrix` and `rhs_matrix`, which broadcast the batch.

fn place_of(matrices: vec2u, corner: vec2u, depth: u32) -> Place {
    let first = matrices * select(vec2(params.m, params.k), vec2(params.k, params.n), vec2(LHS_TRANSPOSED, RHS_TRANSPOSED));
    let lhs = select(vec2(corner.x, depth), vec2(depth, corner.x), LHS_TRANSPOSED);
    let rhs = select(vec2(depth, corner.y), vec2(corner.y, depth), RHS_TRANSPOSED);
    return Place(rows_from(first.x + lhs.x), lhs.y, first.y + rhs.x, rhs.y);
}

fn run(job: u32) {
    let share = share_of(job);
    let extent = vec2(params.m, params.n);
    let regions = regions_in(extent);
    let batch = share.job / regions.y / regions.x;
    let matrices = vec2(lhs_matrix(batch), rhs_matrix(batch));
    let corner = vec2(share.job / regions.y % regions.x, share.job % regions.y) * REGION;

    var tile = Tile();
    var depth = share.first_depth;
    for (; depth + 4u * STAGE <= share.end_depth; depth += 4u * STAGE) {
        advance(&tile, place_of(matrices, corner + fetched(), depth + 4u * lag()), 4u);
    }
    if RAGGED_DEPTH {
        let own = min(depth + 4u * lag(), share.end_depth);
        advance(&tile, place_of(matrices, corner + fetched(), own), share.end_depth - own);
    }
    let own = corner + seat() * TILE;
    finish(&tile, extent, own, share.first_row + batch * params.m, rows_from(own.x), own.y);
}
