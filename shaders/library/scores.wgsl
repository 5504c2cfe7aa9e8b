// Attention's scores, in blocks whose vectors are four queries and whose lanes are four keys.
//
// Generated: the constants, and `unmasked`, which says which of four keys the masks show to a query.

const HIDDEN = -1e38;
const DRAW_MASK = 0x7fffffu;

// A block, by its first query and key.
struct Block {
    batch: u32,
    head: u32,
    group: u32,
    query: u32,
    key: u32,
}

// A tile's two blocks.
alias Pair = array<mat4x4f, 2>;

fn second(at: Block) -> Block {
    return Block(at.batch, at.head, at.group, at.query + select(4u, 0u, BY_KEY), at.key + select(0u, 4u, BY_KEY));
}

fn query_rows(at: Block) -> Quad {
    return (at.batch * params.queries + at.query + LANE_NUMBERS) * params.heads + at.head;
}

fn key_rows(at: Block) -> Quad {
    return (at.batch * params.keys + at.key + LANE_NUMBERS) * params.groups + at.group;
}

// Each row of `a` times each row of `b`, over the first `lanes`.
fn dots(lanes: u32, a: mat4x4f, b: mat4x4f) -> mat4x4f {
    let kept = select(4u, lanes, RAGGED);
    return transpose(first_lanes(kept, b)) * first_lanes(kept, a);
}

fn score_terms(at: Block, depth: u32) -> mat4x4f {
    let width = params.width;
    return dots(width - depth, block_query(query_rows(at), depth, width), block_key(key_rows(at), depth, width));
}

fn scores_at(at: Block) -> Pair {
    var sums = Pair();
    for (var depth = 0u; depth < params.width; depth += 4u) {
        sums = Pair(sums[0] + score_terms(at, depth), sums[1] + score_terms(second(at), depth));
    }
    return sums;
}

fn slope_terms(at: Block, depth: u32) -> mat4x4f {
    let width = params.breadth;
    return dots(width - depth, block_gradient(query_rows(at), depth, width), block_value(key_rows(at), depth, width));
}

// The gradients of the probabilities, after dropout.
fn slopes_at(at: Block) -> Pair {
    var sums = Pair();
    for (var depth = 0u; depth < params.breadth; depth += 4u) {
        sums = Pair(sums[0] + slope_terms(at, depth), sums[1] + slope_terms(second(at), depth));
    }
    return sums;
}

// Adds to each query's statistics the mean of its slopes, which is its output times the gradient of that.
fn with_mean_slopes(at: Block, statistics: mat4x4f) -> mat4x4f {
    let width = params.breadth;
    var sums = mat4x4f();
    for (var depth = 0u; depth < width; depth += 4u) {
        sums += dots(width - depth, block_gradient(query_rows(at), depth, width), block_output(query_rows(at), depth, width));
    }
    let columns = transpose(statistics);
    return transpose(mat4x4f(columns[0], columns[1], vec4(sums[0].x, sums[1].y, sums[2].z, sums[3].w), vec4f()));
}

// What one query gives four keys, and its statistics: its largest score; the sum of its exponentials, measured from
// that; its mean slope; and, if ONLINE, the factor by which these keys shrank the exponentials before them.
struct Weighed {
    weights: vec4f,
    statistics: vec4f,
}

fn weigh_query(at: Block, query: u32, raw: vec4f, slopes: vec4f, known: vec4f) -> Weighed {
    let keys = at.key + LANE_NUMBERS;
    let present = (keys < Quad(params.keys)) & vec4(query < params.queries);
    let shown = unmasked(at, query) & (keys <= Quad(query + params.foresight));
    let scores = exact(select(-infinity(), select(vec4f(HIDDEN), raw, shown), present));

    let largest = select(known.x, max(max(max(scores.x, scores.y), max(scores.z, scores.w)), known.x), ONLINE);
    var weights = exponential(exact(scores - largest));
    var statistics = known;
    if ONLINE {
        let shrink = exponential(exact(vec4f(known.x - largest))).x;
        statistics = vec4(largest, known.y * shrink + dot(weights, vec4f(1.0)), known.z, shrink);
    } else {
        weights /= known.y;
    }

    var kept = present;
    if DROPOUT {
        let row = hash_i32(Quad((at.batch * params.heads + at.head) * params.queries + query), load_seed(0u).xxxx);
        kept &= (hash_i32(row, keys) & Quad(DRAW_MASK)) >= Quad(params.drop_below);
    }
    if OF_SCORES {
        return Weighed(select(vec4f(), weights * (select(vec4f(), slopes, kept) - known.z), shown & present), statistics);
    }
    return Weighed(select(vec4f(), weights, kept), statistics);
}

// The probabilities of a block, or if OF_SCORES the gradients of its scores, with a vector for each row of the tile.
fn weigh(at: Block, scores: mat4x4f, slopes: mat4x4f, statistics: ptr<function, mat4x4f>) -> mat4x4f {
    let a = weigh_query(at, at.query, scores[0], slopes[0], (*statistics)[0]);
    let b = weigh_query(at, at.query + 1u, scores[1], slopes[1], (*statistics)[1]);
    let c = weigh_query(at, at.query + 2u, scores[2], slopes[2], (*statistics)[2]);
    let d = weigh_query(at, at.query + 3u, scores[3], slopes[3], (*statistics)[3]);
    *statistics = mat4x4f(a.statistics, b.statistics, c.statistics, d.statistics);
    let weights = mat4x4f(a.weights, b.weights, c.weights, d.weights);
    if BY_KEY {
        return transpose(weights);
    }
    return weights;
}
