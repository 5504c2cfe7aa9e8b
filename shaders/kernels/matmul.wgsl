// A matrix product over one range of depth. Each invocation keeps up to 8x8 results in registers, as blocks of 4x4
// whose vectors are rows. What it reads past an edge of the result reaches only results that it does not store.
//
// Generated: LANES, LHS_TRANSPOSED, RHS_TRANSPOSED, TALL and WIDE; `lhs_matrix` and `rhs_matrix`, which broadcast the
// batch; `earlier`, the sum over the depths before; and `chain`, the epilogue.

fn lhs_rows(row: u32, column: u32, columns: u32) -> mat4x4f {
    return mat4x4f(
        floats(quad_lhs(row, column, columns)),
        floats(quad_lhs(row + 1u, column, columns)),
        floats(quad_lhs(row + 2u, column, columns)),
        floats(quad_lhs(row + 3u, column, columns)),
    );
}

fn rhs_rows(row: u32, column: u32, columns: u32) -> mat4x4f {
    return mat4x4f(
        floats(quad_rhs(row, column, columns)),
        floats(quad_rhs(row + 1u, column, columns)),
        floats(quad_rhs(row + 2u, column, columns)),
        floats(quad_rhs(row + 3u, column, columns)),
    );
}

fn lhs_block(matrix: u32, row: u32, depth: u32) -> mat4x4f {
    if LHS_TRANSPOSED {
        return transpose(lhs_rows(matrix * params.k + depth, row, params.m));
    }
    return lhs_rows(matrix * params.m + row, depth, params.k);
}

fn rhs_block(matrix: u32, depth: u32, column: u32) -> mat4x4f {
    if RHS_TRANSPOSED {
        return transpose(rhs_rows(matrix * params.n + column, depth, params.k));
    }
    return rhs_rows(matrix * params.k + depth, column, params.n);
}

fn first_lanes(lanes: u32, block: mat4x4f) -> mat4x4f {
    let kept = LANE_NUMBERS < Quad(lanes);
    let zero = vec4f();
    return mat4x4f(select(zero, block[0], kept), select(zero, block[1], kept), select(zero, block[2], kept), select(zero, block[3], kept));
}

struct Tile {
    top_left: mat4x4f,
    top_right: mat4x4f,
    bottom_left: mat4x4f,
    bottom_right: mat4x4f,
}

// Adds `lanes` steps of depth, at most four. `place` is the two matrices, the row and the column.
fn advance(tile: Tile, place: vec4u, depth: u32, lanes: u32) -> Tile {
    let top = first_lanes(lanes, lhs_block(place.x, place.z, depth));
    let left = transpose(first_lanes(lanes, transpose(rhs_block(place.y, depth, place.w))));
    var sums = tile;
    var right = mat4x4f();
    sums.top_left += left * top;
    if WIDE {
        right = transpose(first_lanes(lanes, transpose(rhs_block(place.y, depth, place.w + 4u))));
        sums.top_right += right * top;
    }
    if TALL {
        let bottom = first_lanes(lanes, lhs_block(place.x, place.z + 4u, depth));
        sums.bottom_left += left * bottom;
        if WIDE {
            sums.bottom_right += right * bottom;
        }
    }
    return sums;
}

fn run(invocation: u32) {
    let height = select(4u, 8u, TALL);
    let width = select(4u, 8u, WIDE);
    let across = (params.n + width - 1u) / width;
    let down = (params.m + height - 1u) / height;
    let batch = invocation / across / down;
    let place = vec4u(lhs_matrix(batch), rhs_matrix(batch), invocation / across % down * height, invocation % across * width);

    var tile = Tile();
    var depth = params.first_depth;
    for (; depth + 4u <= params.end_depth; depth += 4u) {
        tile = advance(tile, place, depth, 4u);
    }
    if depth < params.end_depth {
        tile = advance(tile, place, depth, params.end_depth - depth);
    }

    // A loop, so that the epilogue is compiled once.
    var blocks = array(tile.top_left, tile.top_right, tile.bottom_left, tile.bottom_right);
    for (var row = 0u; row < min(height, params.m - place.z); row++) {
        for (var column = 0u; column < min(width, params.n - place.w); column += LANES) {
            let quad = blocks[row / 4u * 2u + column / 4u][row % 4u];
            let texel = (batch * params.m + place.z + row) * ((params.n + LANES - 1u) / LANES) + (place.w + column) / LANES;
            chain(texel, rounded(earlier(texel) + select(vec4f(quad[column % 4u]), quad, LANES == 4u)));
        }
    }
}
