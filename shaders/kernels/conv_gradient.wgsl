// The gradient of a convolution's kernel. A tile's rows are some of a group's `k` channels under one tap, and its depth
// runs through the output's pixels. `lhs` is the input and `rhs` the output's gradient. Tiles keep within a `band` of
// columns, which is a group unless DEPTHWISE. Then they have a single row.
//
// Generated: `share_of`.
fn run(job: u32) {
    let share = share_of(job);
    let size = vec2(select(REGION.x, 1u, DEPTHWISE), REGION.y);
    let regions = (vec2(params.k, params.band) + size - 1u) / size;
    let at = digits_of(share.job, vec3(regions.y, params.bands, regions.x));
    let corner = at.zx * size + fetched();
    let column = at.y * params.band + corner.y;
    let offset = digits_of(at.w, sizes()).xyz * dilations() - before();

    var pixel = digits_of(share.first_depth, near());
    var tile = Tile();
    for (var first = share.first_depth; first < share.end_depth; first += 4u * STAGE) {
        let depth = first + 4u * lag();
        if TOGETHER {
            pixel = digits_of(depth, near());
        }
        let pixels = four_from(pixel, near());
        let place = Place(Rows(far_rows(pixels, strides(), offset), Quad()), at.y * params.k + corner.x, depth, column);
        let steps = select(4u, share.end_depth - min(depth, share.end_depth), RAGGED_DEPTH);
        if DEPTHWISE {
            add_pixels(&tile, place, steps);
        } else {
            advance(&tile, place, steps);
        }
        pixel = next(pixels[3], near());
    }

    let own = at.zx * size + seat() * TILE;
    let extent = vec2(select(params.k, own.x + 1u, DEPTHWISE), params.band);
    finish(&tile, extent, own, share.first_row + at.w * params.k, rows_from(own.x), at.y * params.band + own.y);
}
