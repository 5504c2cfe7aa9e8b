// An invocation keeps a tile of sums in registers: DOWN by ACROSS blocks of 4x4, whose vectors are rows. DOWN is 1 or 2.
// What it reads past an edge of the result reaches only sums that it does not store. A job is a region of tiles, CREW high
// and wide: one, unless a workgroup works TOGETHER and takes STAGE steps at a time.
//
// Generated: the constants; `advance`, which adds up to four terms for each step by multiplying each pair of `lhs_block` and
// `rhs_block`; `top_quad`, the top row of a block; and `drop_row`, which moves every row up. Those are unrolled, and are
// the way to go through a tile: indexing it by a variable would take it out of the registers, and makes lavapipe compile
// ten times as long.

alias Tile = array<mat4x4f, DOWN * ACROSS>;
// A number for each of a tile's rows.
alias Rows = array<Quad, 2>;

const TILE = vec2(DOWN, ACROSS) * 4u;
const REGION = TILE * CREW;

fn regions_in(extent: vec2u) -> vec2u {
    return (extent + REGION - 1u) / REGION;
}

// Which of its region's tiles this invocation sums.
fn seat() -> vec2u {
    return vec2(member / CREW.y, member % CREW.y);
}

// The row and the column of its region from which it fetches blocks.
fn fetched() -> vec2u {
    return vec2(member / STAGE * 4u);
}

// Which of a stage's steps it fetches.
fn lag() -> u32 {
    return member % STAGE;
}

fn rows_from(first: u32) -> Rows {
    return Rows(first + LANE_NUMBERS, first + 4u + LANE_NUMBERS);
}

// These four zero the rest.
fn only_lanes(kept: vec4<bool>, block: mat4x4f) -> mat4x4f {
    let zero = vec4f();
    return mat4x4f(select(zero, block[0], kept), select(zero, block[1], kept), select(zero, block[2], kept), select(zero, block[3], kept));
}

fn first_lanes(lanes: u32, block: mat4x4f) -> mat4x4f {
    return only_lanes(LANE_NUMBERS < Quad(lanes), block);
}

fn only_rows(kept: vec4<bool>, block: mat4x4f) -> mat4x4f {
    return transpose(only_lanes(kept, transpose(block)));
}

fn first_rows(rows: u32, block: mat4x4f) -> mat4x4f {
    return only_rows(LANE_NUMBERS < Quad(rows), block);
}

fn raised(block: mat4x4f, below: mat4x4f) -> mat4x4f {
    return mat4x4f(block[1], block[2], block[3], below[0]);
}

// The texel at a column of a tile's top row.
fn top_texel(tile: ptr<function, Tile>, column: u32) -> vec4f {
    let quad = top_quad(tile, column / 4u);
    return select(vec4f(quad[column % 4u]), quad, LANES == 4u);
}
