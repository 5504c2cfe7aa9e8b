// One value to a texel, in row-major order.
fn element_$name(position: u32) -> u32 {
    return load_$name(position).x;
}

fn quad_$name(row: u32, column: u32, columns: u32) -> Quad {
    let first = row * columns + column;
    return Quad(element_$name(first), element_$name(first + 1u), element_$name(first + 2u), element_$name(first + 3u));
}
