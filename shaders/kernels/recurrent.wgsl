// One `step` of a recurrent cell: the product, with a block for each gate, and then the gates. `carry` holds the states
// before it and `next` those after. `states` and `gates` are of all steps, and each step writes its own part.

const SPAN = 4u;

fn rhs_block(place: Place, gate: u32, steps: u32) -> mat4x4f {
    return first_rows(steps, block_kernel(place.rhs_rows + gate, place.unit, params.units));
}

fn product_at(corner: vec2u) -> Tile {
    var tile = Tile();
    for (var depth = 0u; depth < params.units; depth += 4u) {
        advance(&tile, Place(corner.x, (depth + LANE_NUMBERS) * GATES, depth, corner.y), steps_from(depth));
    }
    return tile;
}

fn product_of(spot: Spot, tile: ptr<function, Tile>, gate: u32) -> vec4f {
    let bias = floats(load_bias(gate * texels_across(params.units) + spot.unit / LANES));
    return exact(top_texel(tile, 4u * gate + spot.unit % 4u) + bias);
}

fn input_of(spot: Spot, gate: u32) -> vec4f {
    return floats(load_x(texel_at(spot, params.step, GATES, gate)));
}

fn keep(spot: Spot, gate: u32, value: vec4f) -> vec4f {
    store_gates(texel_at(spot, params.step, KEPT, gate), rounded(value));
    return exact(value);
}

fn settle(spot: Spot, state: u32, old: vec4f, changed: vec4f) {
    let value = rounded(select(changed, old, is_masked(spot, params.step)));
    store_next(in_carry(spot, state), value);
    store_states(in_history(spot, state, params.step + 1u), value);
    if params.step == 0u {
        store_states(in_history(spot, state, 0u), bitcast<Quad>(old));
    }
}

fn take_step(spot: Spot, tile: ptr<function, Tile>) {
    let h = floats(load_carry(in_carry(spot, 0u)));
    let first = input_of(spot, 0u) + product_of(spot, tile, 0u);
    if LSTM {
        let input = keep(spot, 0u, gate(first));
        let forget = keep(spot, 1u, gate(input_of(spot, 1u) + product_of(spot, tile, 1u)));
        let candidate = keep(spot, 2u, activation(input_of(spot, 2u) + product_of(spot, tile, 2u)));
        let output = keep(spot, 3u, gate(input_of(spot, 3u) + product_of(spot, tile, 3u)));
        let c = floats(load_carry(in_carry(spot, 1u)));
        let next_c = exact(forget * c + input * candidate);
        settle(spot, 0u, h, output * activation(next_c));
        settle(spot, 1u, c, next_c);
    } else if GRU {
        let update = keep(spot, 0u, gate(first));
        let reset = keep(spot, 1u, gate(input_of(spot, 1u) + product_of(spot, tile, 1u)));
        let recalled = keep(spot, 3u, product_of(spot, tile, 2u));
        let candidate = keep(spot, 2u, activation(input_of(spot, 2u) + reset * recalled));
        settle(spot, 0u, h, update * h + exact(1.0 - update) * candidate);
    } else {
        settle(spot, 0u, h, keep(spot, 0u, activation(first)));
    }
}
