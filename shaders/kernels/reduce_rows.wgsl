// Folds `[lines, len]` to `[lines, segments]`, with `len` counted in texels.
fn run(job: u32) {
    let texel = own_texel(job);
    var results = Quad();
    for (var lane = 0u; lane < lanes_of(texel, params.result_columns); lane++) {
        let position = position_of(texel, params.result_columns) + lane;
        let terms = own_terms(position % params.segments);
        let start = position / params.segments * params.len;
        var total = Quad(params.identity);
        for (var place = terms.x; place < terms.y; place += PARTS) {
            let lanes = lanes_of(start + place, params.columns);
            total = combine(total, keep_first(lanes, chain(start + place, Quad()), params.identity));
        }
        total = combine(total, total.zwxy);
        results = select(results, combine(total, total.yxwz), LANE_NUMBERS == Quad(lane));
    }
    settle(texel, results);
}
