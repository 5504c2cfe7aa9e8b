// Joins `[outer, left_len]` and `[outer, right_len]`, counted in texels.
fn run(texel: u32) {
    let outer = texel / (params.left_len + params.right_len);
    let within = texel % (params.left_len + params.right_len);
    if within < params.left_len {
        store_result(texel, load_left(outer * params.left_len + within));
    } else {
        store_result(texel, load_right(outer * params.right_len + within - params.left_len));
    }
}
