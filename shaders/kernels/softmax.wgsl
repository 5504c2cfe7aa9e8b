// Softmax of short rows in one dispatch: each texel goes through its whole row for itself.
fn run(texel: u32) {
    let first = texel - texel % params.len;
    var largest = Quad(0xff800000u);
    for (var place = first; place < first + params.len; place++) {
        largest = maximum_f32(largest, keep_first(lanes_of(place, params.columns), load_source(place), 0xff800000u));
    }
    largest = maximum_f32(largest, largest.zwxy);
    largest = maximum_f32(largest, largest.yxwz);

    var sum = Quad();
    for (var place = first; place < first + params.len; place++) {
        sum = add_f32(sum, keep_first(lanes_of(place, params.columns), exp_f32(sub_f32(load_source(place), largest)), 0u));
    }
    sum = add_f32(sum, sum.zwxy);
    sum = add_f32(sum, sum.yxwz);

    let shifted = sub_f32(load_source(texel), largest);
    store_result(texel, select(div_f32(exp_f32(shifted), sum), sub_f32(shifted, log_f32(sum)), params.logarithm == 1u));
}
