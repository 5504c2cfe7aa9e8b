// From a packed tensor to an unpacked one.
fn run(position: u32) {
    store_result(position, Quad(element_source(position)));
}
