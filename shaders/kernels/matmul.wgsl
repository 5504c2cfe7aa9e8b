// A matrix product over one range of depth. Each invocation keeps a tile of results in registers: DOWN by ACROSS blocks
// of 4x4, whose vectors are rows. What it reads past an edge of the result reaches only results that it does not store.
//
// Generated: the constants; `advance`, which multiplies each pair of `lhs_block` and `rhs_block` and is unrolled so that
// the tile stays in registers; `lhs_matrix` and `rhs_matrix`, which broadcast the batch; `earlier`, the sum over the
// depths before; and `chain`, the epilogue.

alias Tile = array<mat4x4f, DOWN * ACROSS>;

// Where a tile's factors are.
struct Place {
    lhs: u32,
    rhs: u32,
    row: u32,
    column: u32,
}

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

fn first_lanes(lanes: u32, block: mat4x4f) -> mat4x4f {
    let kept = LANE_NUMBERS < Quad(lanes);
    let zero = vec4f();
    return mat4x4f(select(zero, block[0], kept), select(zero, block[1], kept), select(zero, block[2], kept), select(zero, block[3], kept));
}

// These two take `steps` of depth, at most four, and zero the rest.
fn lhs_block(place: Place, block: u32, depth: u32, steps: u32) -> mat4x4f {
    let row = place.row + 4u * block;
    if LHS_TRANSPOSED {
        return first_lanes(steps, transpose(lhs_rows(place.lhs * params.k + depth, row, params.m)));
    }
    return first_lanes(steps, lhs_rows(place.lhs * params.m + row, depth, params.k));
}

fn rhs_block(place: Place, block: u32, depth: u32, steps: u32) -> mat4x4f {
    let column = place.column + 4u * block;
    if RHS_TRANSPOSED {
        return transpose(first_lanes(steps, rhs_rows(place.rhs * params.n + column, depth, params.k)));
    }
    return transpose(first_lanes(steps, transpose(rhs_rows(place.rhs * params.k + depth, column, params.n))));
}

fn run(invocation: u32) {
    let size = vec2(DOWN, ACROSS) * 4u;
    let tiles = (vec2(params.m, params.n) + size - 1u) / size;
    let batch = invocation / tiles.y / tiles.x;
    let place = Place(lhs_matrix(batch), rhs_matrix(batch), invocation / tiles.y % tiles.x * size.x, invocation % tiles.y * size.y);

    var tile = Tile();
    var depth = params.first_depth;
    for (; depth + 4u <= params.end_depth; depth += 4u) {
        advance(&tile, place, depth, 4u);
    }
    if RAGGED_DEPTH {
        advance(&tile, place, depth, params.end_depth - depth);
    }

    // A loop, so that the epilogue is compiled once, over a copy, so that only the copy leaves the registers.
    var blocks = tile;
    for (var row = 0u; row < min(size.x, params.m - place.row); row++) {
        for (var column = 0u; column < min(size.y, params.n - place.column); column += LANES) {
            let quad = blocks[row / 4u * ACROSS + column / 4u][row % 4u];
            let texel = (batch * params.m + place.row + row) * ((params.n + LANES - 1u) / LANES) + (place.column + column) / LANES;
            chain(texel, rounded(earlier(texel) + select(vec4f(quad[column % 4u]), quad, LANES == 4u)));
        }
    }
}
