// A convolution or its transpose, as a product whose left factor is never stored: a tile's rows are pixels, and its depth
// runs through the taps and, within each, through a group's `k` channels. `lhs` is the images and `rhs` the kernel.
// Tiles keep within a `band` of columns, which is a group unless DEPTHWISE.
//
// Going back, pixels a stride apart have the same taps. A tile takes its pixels from one such phase, and so never
// multiplies by the zeros between the strides.
//
// Generated: `share_of`; `phases`; and `steps_from`, the channels that one step takes.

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

// The pixels of a tile's two blocks, among those of their phase.
struct Cells {
    upper: array<Quad, 4>,
    lower: array<Quad, 4>,
}

fn cells_from(row: u32, grid: vec3u) -> Cells {
    let upper = four_from(digits_of(row, grid), grid);
    return Cells(upper, four_from(next(upper[3], grid), grid));
}

fn run(job: u32) {
    let share = share_of(job);
    let regions = regions_in(vec2(params.m, params.band));
    let at = digits_of(share.job, vec3(regions.y, params.bands, regions.x));
    let corner = at.zx * REGION + fetched();
    let column = at.y * params.band + corner.y;

    let phase = digits_of(at.w, phases()).xyz;
    let taps = taps_of(phase);
    let grid = (near() - phase + phases() - 1u) / phases();
    let cells = cells_from(corner.x, grid);
    let spacing = select(strides(), vec3(1u), BACKWARD);

    let grain = select(4u, 1u, DEPTHWISE);
    let bases = vec3((params.k + grain - 1u) / grain, taps.count.xy);
    let end = min(share.end_depth, volume(bases) * taps.count.z);
    var counter = digits_of(share.first_depth, bases);
    var tile = Tile();
    var rows = Rows();
    var tap = 0u;
    for (var step = share.first_depth; step < end; step += STAGE) {
        if TOGETHER {
            counter = digits_of(step + lag(), bases);
        }
        if TOGETHER || counter.x == 0u || step == share.first_depth {
            let offset = taps.origin + counter.yzw * moves();
            rows = Rows(far_rows(cells.upper, spacing, offset), far_rows(cells.lower, spacing, offset));
            tap = number_of(Quad(taps.first + counter.yzw * periods(), 0u), sizes());
        }
        let depth = counter.x * grain;
        if DEPTHWISE {
            add_tap(&tile, rows, tap, column, depth);
        } else {
            let channel = at.y * params.k + depth;
            let rhs = select(vec2(tap * params.k + depth, column), vec2(tap * params.n + corner.y, channel), BACKWARD);
            advance(&tile, Place(rows, channel, rhs.x, rhs.y), select(steps_from(depth), 0u, TOGETHER && step + lag() >= end));
        }
        counter = next(counter, bases);
    }

    let own = at.zx * REGION + seat() * TILE;
    let results = cells_from(own.x, grid);
    rows = Rows(near_rows(results.upper, phase), near_rows(results.lower, phase));
    finish(&tile, vec2(params.images * volume(grid), params.band), own, share.first_row, rows, at.y * params.band + own.y);
}
