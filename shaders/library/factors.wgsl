// The blocks of two stored matrices, `lhs` and `rhs`, either of which may be transposed. Each takes `steps` of depth,
// at most four, and zeroes the rest.

// Where the first blocks of a step are.
struct Place {
    // If PADDED, those that are NOWHERE are zeros.
    lhs_rows: Rows,
    lhs_column: u32,
    rhs_row: u32,
    rhs_column: u32,
}

fn padded_lhs(rows: Quad, column: u32) -> mat4x4f {
    return only_rows((rows != Quad(NOWHERE)) | vec4(!PADDED), block_lhs(rows, column, params.lhs_stride));
}

fn lhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    if LHS_TRANSPOSED {
        return first_lanes(steps, transpose(padded_lhs(place.lhs_rows[0], place.lhs_column + 4u * block)));
    }
    return first_lanes(steps, padded_lhs(select(place.lhs_rows[0], place.lhs_rows[1], block == 1u), place.lhs_column));
}

fn rhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    let rows = place.rhs_row + LANE_NUMBERS;
    if RHS_TRANSPOSED {
        return transpose(first_lanes(steps, block_rhs(rows + 4u * block, place.rhs_column, params.rhs_stride)));
    }
    return first_rows(steps, block_rhs(rows, place.rhs_column + 4u * block, params.rhs_stride));
}
