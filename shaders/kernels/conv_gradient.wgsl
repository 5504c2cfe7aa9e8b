// The gradient of a convolution's kernel, for each `segment` of the output's `pixels`. A tile's rows are some of a group's
// `k` channels under one tap, and its depth runs through the pixels. `lhs` is the input and `rhs` the output's gradient.
// Tiles keep within a `band` of columns, which is a group unless DEPTHWISE. Then they have a single row.
fn run(invocation: u32) {
    let size = vec2(select(TILE.x, 1u, DEPTHWISE), TILE.y);
    let extent = vec2(params.k, params.band);
    let tiles = (extent + size - 1u) / size;
    let at = digits_of(invocation, vec3(tiles.y, params.bands, tiles.x));
    let corner = at.zx * size;
    let column = at.y * params.band + corner.y;
    let tap = digits_of(at.w, sizes());
    let offset = tap.xyz * dilations() - before();

    let first = tap.w * params.segment;
    let end = min(first + params.segment, params.pixels);
    var pixel = digits_of(first, near());
    var tile = Tile();
    for (var depth = first; depth < end; depth += 4u) {
        let pixels = four_from(pixel, near());
        let place = Place(Rows(far_rows(pixels, strides(), offset), Quad()), at.y * params.k + corner.x, depth, column);
        let steps = select(4u, end - depth, RAGGED_DEPTH);
        if DEPTHWISE {
            add_pixels(&tile, place, steps);
        } else {
            advance(&tile, place, steps);
        }
        pixel = next(pixels[3], near());
    }
    finish(&tile, min(size, extent - corner), rows_from(at.w * params.k + corner.x), column);
}
