// A fused chain. `chain` is generated: it loads the operands of one texel and stores its results.
fn run(texel: u32) {
    chain(texel, Quad());
}
