// The steps of a convolution whose groups do not fill whole texels, as a depthwise one's do not. A tile is then one
// block wide, and each lane works within its own group, of `k` columns of `lhs` and `n` of the result.
// If ONE_TO_ONE, both are 1, and the lanes stay side by side.

fn lhs_element(row: u32, column: u32) -> u32 {
    return load_lhs(row * texels_across(params.lhs_stride) + column / LANES)[column % LANES];
}

fn rhs_element(row: u32, column: u32) -> u32 {
    return load_rhs(row * texels_across(params.rhs_stride) + column / LANES)[column % LANES];
}

// For four columns of the result, the columns of `lhs` at this depth in their groups.
fn partners(column: u32, depth: u32) -> Quad {
    return (column + LANE_NUMBERS) / params.n * params.k + depth;
}

fn lhs_lanes(row: u32, at: Quad) -> vec4f {
    return floats(Quad(lhs_element(row, at.x), lhs_element(row, at.y), lhs_element(row, at.z), lhs_element(row, at.w)));
}

fn lhs_partners(rows: Quad, column: u32, depth: u32) -> mat4x4f {
    if ONE_TO_ONE {
        return padded_lhs(rows, column);
    }
    let at = partners(column, depth);
    let block = mat4x4f(lhs_lanes(rows.x, at), lhs_lanes(rows.y, at), lhs_lanes(rows.z, at), lhs_lanes(rows.w, at));
    return only_rows(rows != Quad(NOWHERE), block);
}

fn weights_of(tap: u32, column: u32, depth: u32) -> vec4f {
    if ONE_TO_ONE || !BACKWARD {
        return floats(quad_rhs(tap * params.k + depth, column, params.rhs_stride));
    }
    let rows = tap * params.n + (column + LANE_NUMBERS) % params.n;
    let at = partners(column, depth);
    return floats(Quad(rhs_element(rows.x, at.x), rhs_element(rows.y, at.y), rhs_element(rows.z, at.z), rhs_element(rows.w, at.w)));
}

fn weighted(block: mat4x4f, weights: vec4f) -> mat4x4f {
    return mat4x4f(block[0] * weights, block[1] * weights, block[2] * weights, block[3] * weights);
}

// Adds one tap to all of a tile's pixels.
fn add_tap(tile: ptr<function, Tile>, rows: Rows, tap: u32, column: u32, depth: u32) {
    let weights = weights_of(tap, column, depth);
    (*tile)[0] += weighted(lhs_partners(rows[0], column, depth), weights);
    if DOWN == 2u {
        (*tile)[DOWN - 1u] += weighted(lhs_partners(rows[1], column, depth), weights);
    }
}

// Adds up to four pixels to the gradient of one row of the kernel, which is the tile's first.
fn add_pixels(tile: ptr<function, Tile>, place: Place, steps: u32) {
    let a = first_rows(steps, lhs_partners(place.lhs_rows[0], place.rhs_column, place.lhs_column));
    let b = rhs_block(place, 0u, steps);
    (*tile)[0][0] += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}
