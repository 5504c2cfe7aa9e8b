// A convolution or its transpose, as a product whose left factor is never stored: a tile's rows are pixels, and its depth
// runs through the taps and, within each, through a group's `k` channels. `lhs` is the images and `rhs` the kernel.
// Tiles keep within a `band` of columns, which is a group unless DEPTHWISE.
//
// Going back, pixels a stride apart have the same taps. A tile takes its pixels from one such phase, and so never
// multiplies by the zeros between the strides.
//
// Generated: `phases`, and `steps_from`, the channels that one step takes.

fn near_rows(cells: array<Quad, 4>, phase: vec3u) -> Quad {
    let a = Quad(phases(), 1u);
    let b = Quad(phase, 0u);
    return Quad(
        number_of(cells[0] * a + b, near()),
        number_of(cells[1] * a + b, near()),
        number_of(cells[2] * a + b, near()),
        number_of(cells[3] * a + b, near()),
    );
}

fn run(invocation: u32) {
    let tiles = tiles_in(vec2(params.m, params.band));
    let at = digits_of(invocation, vec3(tiles.y, params.bands, tiles.x));
    let corner = at.zx * TILE;
    let column = at.y * params.band + corner.y;

    let phase = digits_of(at.w, phases()).xyz;
    let taps = taps_of(phase);
    let grid = (near() - phase + phases() - 1u) / phases();
    let upper = four_from(digits_of(corner.x, grid), grid);
    let lower = four_from(next(upper[3], grid), grid);
    let spacing = select(strides(), vec3(1u), BACKWARD);

    let grain = select(4u, 1u, DEPTHWISE);
    let bases = vec3((params.k + grain - 1u) / grain, taps.count.xy);
    var counter = digits_of(first_depth(), bases);
    var tile = Tile();
    var rows = Rows();
    var tap = 0u;
    for (var step = first_depth(); step < min(params.end_depth, volume(bases) * taps.count.z); step++) {
        if counter.x == 0u || step == first_depth() {
            let offset = taps.origin + counter.yzw * moves();
            rows = Rows(far_rows(upper, spacing, offset), far_rows(lower, spacing, offset));
            tap = number_of(Quad(taps.first + counter.yzw * periods(), 0u), sizes());
        }
        let depth = counter.x * grain;
        if DEPTHWISE {
            add_tap(&tile, rows, tap, column, depth);
        } else {
            let channel = at.y * params.k + depth;
            let rhs = select(vec2(tap * params.k + depth, column), vec2(tap * params.n + corner.y, channel), BACKWARD);
            advance(&tile, Place(rows, channel, rhs.x, rhs.y), steps_from(depth));
        }
        counter = next(counter, bases);
    }

    let extent = vec2(max(params.images * volume(grid), corner.x), params.band) - corner;
    finish(&tile, extent, Rows(near_rows(upper, phase), near_rows(lower, phase)), column);
}
