// Folds `[lines, len]` to `[lines, segments]`, with `len` counted in texels. `chain` is the input.
fn run(texel: u32) {
    var results = Quad();
    for (var lane = 0u; lane < lanes_of(texel, params.result_columns); lane++) {
        let position = position_of(texel, params.result_columns) + lane;
        let first = position % params.segments * params.segment;
        let start = position / params.segments * params.len;
        var total = Quad(params.identity);
        for (var place = first; place < min(first + params.segment, params.len); place++) {
            let lanes = lanes_of(start + place, params.columns);
            total = combine(total, keep_first(lanes, chain(start + place, Quad()), params.identity));
        }
        total = combine(total, total.zwxy);
        results = select(results, combine(total, total.yxwz), LANE_NUMBERS == Quad(lane));
    }
    store_result(texel, results);
}
