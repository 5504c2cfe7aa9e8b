// What both directions of a recurrent step share. Every tensor is seen as rows of `units`, so that each gate starts a
// texel. Whatever is stored is `exact`, so that it cannot depend on which other results are.
//
// Generated: which of LSTM and GRU the cell is, if either; its numbers of STATES, GATES and KEPT gates; and `activation`
// and `gate`, with the `_slope` of each as a function of its result.

// One texel of one sequence in the batch.
struct Spot {
    sequence: u32,
    unit: u32,
}

// In `[outer, batch, blocks * units]`.
fn texel_at(spot: Spot, outer: u32, blocks: u32, block: u32) -> u32 {
    return ((outer * params.batch + spot.sequence) * blocks + block) * texels_across(params.units) + spot.unit / LANES;
}

// In `[states, batch, units]`.
fn in_carry(spot: Spot, state: u32) -> u32 {
    return texel_at(spot, state, 1u, 0u);
}

// In `[states, 1 + steps, batch, units]`.
fn in_history(spot: Spot, state: u32, time: u32) -> u32 {
    return in_carry(spot, state * (params.steps + 1u) + time);
}

fn is_masked(spot: Spot, step: u32) -> bool {
    return element_mask(step * params.batch + spot.sequence) == 0u;
}

fn hard_sigmoid(x: vec4f, slope: u32) -> vec4f {
    return keeping_nan(saturate(exact(x * bitcast<f32>(slope)) + 0.5), x);
}

fn hard_sigmoid_slope(y: vec4f, slope: u32) -> vec4f {
    return select(vec4f(), vec4f(bitcast<f32>(slope)), (y > vec4f()) & (y < vec4f(1.0)));
}

// Where the first blocks of a step of the product are: rows of the carry, and rows of the kernel.
struct Place {
    lhs_row: u32,
    rhs_rows: Quad,
    depth: u32,
    unit: u32,
}

fn lhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    return first_lanes(steps, block_carry(place.lhs_row + 4u * block + LANE_NUMBERS, place.depth, params.units));
}

fn steps_from(depth: u32) -> u32 {
    return select(4u, params.units - depth, RAGGED_DEPTH);
}

// A tile covers SPAN units of its sequences. The direction defines that, `product_at` and `take_step`.
fn run(job: u32) {
    let across = (params.units + SPAN - 1u) / SPAN;
    let corner = vec2(job / across * TILE.x, job % across * SPAN);
    var tile = product_at(corner);
    for (var sequence = corner.x; sequence < min(corner.x + TILE.x, params.batch); sequence++) {
        var unit = corner.y;
        loop {
            take_step(Spot(sequence, unit), &tile);
            unit += LANES;
            if LANES == SPAN || unit >= min(corner.y + SPAN, params.units) {
                break;
            }
        }
        drop_row(&tile);
    }
}
