// From an unpacked tensor to a packed one.
fn run(texel: u32) {
    store_result(texel, quad_source(0u, position_of(texel, params.result_columns), 0u));
}
