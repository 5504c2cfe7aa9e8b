// Attention's output and each of its gradients is a product whose left factor is made from the scores, a block at a time.
// A tile's rows are queries and its depth runs through the keys; or BY_KEY, its rows are keys and its depth runs through
// the queries of each head in their group. If ONLINE, the softmax is normalized on the way. Otherwise an earlier run,
// for STATISTICS alone, has found how.
//
// Generated: the constants, and `rescale`, which multiplies each row of a tile by a factor.

struct Place {
    weights: Pair,
    at: Block,
    column: u32,
}

fn lhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    if block == 0u {
        return place.weights[0];
    }
    return place.weights[1];
}

fn rhs_block(place: Place, block: u32, steps: u32) -> mat4x4f {
    let column = place.column + 4u * block;
    let kept = select(4u, steps, RAGGED);
    if BY_KEY && OF_SCORES {
        return first_rows(kept, block_query(query_rows(place.at), column, params.width));
    } else if BY_KEY {
        return first_rows(kept, block_gradient(query_rows(place.at), column, params.breadth));
    } else if OF_SCORES {
        return first_rows(kept, block_key(key_rows(place.at), column, params.width));
    }
    return first_rows(kept, block_value(key_rows(place.at), column, params.breadth));
}

fn statistics_at(at: Block) -> mat4x4f {
    if KNOWN {
        return block_statistics(query_rows(at), 0u, 4u);
    }
    let none = vec4(-0x1.fffffep127f, 0.0, 0.0, 0.0);
    return mat4x4f(none, none, none, none);
}

fn scaled(block: mat4x4f, factors: vec4f) -> mat4x4f {
    return mat4x4f(block[0] * factors.x, block[1] * factors.y, block[2] * factors.z, block[3] * factors.w);
}

fn run(job: u32) {
    let sharing = params.heads / params.groups;
    let extent = vec2(select(params.queries, params.keys, BY_KEY), params.result_stride);
    let tiles = regions_in(extent);
    let corner = vec2(job / tiles.y % tiles.x, job % tiles.y) * TILE;
    let matrix = job / tiles.y / tiles.x;

    // Causal attention skips the blocks that can only be zeros.
    var at = Block(matrix / params.heads, matrix % params.heads, matrix % params.heads / sharing, corner.x, 0u);
    var steps = vec2(first_depth(), min(params.end_depth, (corner.x + TILE.x + params.horizon) / 4u));
    if BY_KEY {
        at = Block(matrix / params.groups, 0u, matrix % params.groups, 0u, corner.x);
        steps = vec2(max(first_depth(), (corner.x - min(corner.x, params.horizon)) / 4u * sharing), params.end_depth);
    }

    var tile = Tile();
    var upper = statistics_at(at);
    var lower = statistics_at(second(at));
    for (var step = steps.x; step < steps.y; step++) {
        if BY_KEY {
            at.query = step / sharing * 4u;
            at.head = at.group * sharing + step % sharing;
            upper = statistics_at(at);
            lower = upper;
        } else {
            at.key = step * 4u;
        }
        let scores = scores_at(at);
        var slopes = Pair();
        if OF_SCORES {
            slopes = slopes_at(at);
        }
        let weights = Pair(weigh(at, scores[0], slopes[0], &upper), weigh(second(at), scores[1], slopes[1], &lower));
        if ONLINE {
            rescale(&tile, transpose(upper)[3], transpose(lower)[3]);
        }
        if !STATISTICS {
            advance(&tile, Place(weights, at, corner.y), select(params.keys - at.key, params.queries - at.query, BY_KEY));
        }
    }

    if STATISTICS {
        if DOWN == 2u {
            tile[DOWN - 1u] = with_mean_slopes(second(at), lower);
        }
        tile[0] = with_mean_slopes(at, upper);
    } else if ONLINE {
        rescale(&tile, 1.0 / transpose(upper)[1], 1.0 / transpose(lower)[1]);
    }
    let rows = Rows(select(query_rows(at), key_rows(at), BY_KEY), select(query_rows(second(at)), key_rows(second(at)), BY_KEY));
    finish(&tile, extent, corner, 0u, rows, corner.y);
}
