// Adds up one range of the tensors that lie end to end in `segments`, and hands that to the epilogue.
fn run(texel: u32) {
    var sum = earlier(texel);
    for (var segment = first_depth(); segment < params.end_depth; segment++) {
        sum += floats(load_segments(segment * params.jobs + texel));
    }
    chain(texel, rounded(sum));
}
