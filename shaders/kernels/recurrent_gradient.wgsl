// Finds the gradient of the states at one `time`, and takes it back through the step before. `carry` is what the step
// after left in `next`: the gradients that bypass its product, one for each state, and then those of its product's
// gates. At time 0 there is no step before, and so `next` is the gradient of the initial states.

const SPAN = TILE.y;

fn rhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    return transpose(first_lanes(steps, block_kernel(place.rhs_rows + 4u * block * GATES, place.depth, params.units)));
}

fn product_at(corner: vec2u) -> Tile {
    var tile = Tile();
    var place = Place(STATES * params.batch + corner.x, (corner.y + LANE_NUMBERS) * GATES, 0u, corner.y);
    for (var step = 0u; step < select(0u, GATES * texels_in(params.units), params.time < params.steps); step++) {
        advance(&tile, place, steps_from(place.depth));
        place.depth += 4u;
        if place.depth >= params.units {
            place = Place(place.lhs_row + params.batch, place.rhs_rows + 1u, 0u, corner.y);
        }
    }
    return tile;
}

fn gradient_of(spot: Spot, state: u32) -> vec4f {
    let carried = select(vec4f(), floats(load_carry(in_carry(spot, state))), params.time < params.steps);
    return exact(carried + floats(load_gradient(in_history(spot, state, params.time))));
}

fn state_at(spot: Spot, state: u32, time: u32) -> vec4f {
    return floats(load_states(in_history(spot, state, time)));
}

fn kept(spot: Spot, gate: u32) -> vec4f {
    return floats(load_gates(texel_at(spot, params.time - 1u, KEPT, gate)));
}

// Stores the gradients of one gate's input and product.
fn give(spot: Spot, skipped: bool, gate: u32, of_input: vec4f, of_product: vec4f) {
    if params.time > 0u {
        let texel = texel_at(spot, params.time - 1u, GATES, gate);
        let product = select(rounded(of_product), Quad(), skipped);
        store_of_input(texel, select(rounded(of_input), Quad(), skipped));
        store_of_product(texel, product);
        store_next(in_carry(spot, STATES + gate), product);
    }
}

fn give_both(spot: Spot, skipped: bool, gate: u32, gradient: vec4f) {
    give(spot, skipped, gate, gradient, gradient);
}

fn take_step(spot: Spot, tile: ptr<function, Tile>) {
    let skipped = params.time == 0u || is_masked(spot, params.time - 1u);
    let dh = exact(gradient_of(spot, 0u) + top_texel(tile, spot.unit % SPAN));
    var bypass = vec4f();
    if LSTM {
        let input = kept(spot, 0u);
        let forget = kept(spot, 1u);
        let candidate = kept(spot, 2u);
        let output = kept(spot, 3u);
        let shown = activation(state_at(spot, 1u, params.time));
        let carried = gradient_of(spot, 1u);
        let dc = exact(carried + dh * output * activation_slope(shown));
        give_both(spot, skipped, 0u, dc * candidate * gate_slope(input));
        give_both(spot, skipped, 1u, dc * state_at(spot, 1u, params.time - 1u) * gate_slope(forget));
        give_both(spot, skipped, 2u, dc * input * activation_slope(candidate));
        give_both(spot, skipped, 3u, dh * shown * gate_slope(output));
        store_next(in_carry(spot, 1u), rounded(select(dc * forget, carried, skipped)));
    } else if GRU {
        let update = kept(spot, 0u);
        let reset = kept(spot, 1u);
        let candidate = kept(spot, 2u);
        let of_candidate = exact(dh * exact(1.0 - update) * activation_slope(candidate));
        give_both(spot, skipped, 0u, dh * exact(state_at(spot, 0u, params.time - 1u) - candidate) * gate_slope(update));
        give_both(spot, skipped, 1u, of_candidate * kept(spot, 3u) * gate_slope(reset));
        give(spot, skipped, 2u, of_candidate, of_candidate * reset);
        bypass = dh * update;
    } else {
        give_both(spot, skipped, 0u, dh * activation_slope(kept(spot, 0u)));
    }
    store_next(in_carry(spot, 0u), rounded(select(bypass, dh, skipped)));
}
