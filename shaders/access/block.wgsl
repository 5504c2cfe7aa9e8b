
// A quad from each of four rows.
fn block_$name(rows: Quad, column: u32, columns: u32) -> mat4x4f {
    return mat4x4f(
        floats(quad_$name(rows.x, column, columns)),
        floats(quad_$name(rows.y, column, columns)),
        floats(quad_$name(rows.z, column, columns)),
        floats(quad_$name(rows.w, column, columns)),
    );
}
