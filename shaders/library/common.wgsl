// A texel of any type, as bits. A bool is 0 or 1. In an unpacked program only `x` matters.
alias Quad = vec4<u32>;

const LANE_NUMBERS = Quad(0u, 1u, 2u, 3u);
const WORKGROUP = 64u;
// Stands for a row or a position that is not there.
const NOWHERE = 0xffffffffu;

@group(0) @binding(0) var<uniform> params: Params;

// Workgroups fill three axes, as one axis holds only so many.
fn group_number(group: vec3u, groups: vec3u) -> u32 {
    return (group.z * groups.y + group.y) * groups.x + group.x;
}

// Pooled textures are a power of two wide, so this is the usual way from a texel to its place.
fn by_shifting(texel: u32, width: u32) -> vec2<u32> {
    return vec2(texel & (width - 1u), texel >> firstLeadingBit(width));
}

fn by_dividing(texel: u32, width: u32) -> vec2<u32> {
    return vec2(texel % width, texel / width);
}

fn texels_in(columns: u32) -> u32 {
    return (columns + 3u) / 4u;
}

// The texels of a row in this program's own layout, which has LANES values in each.
fn texels_across(columns: u32) -> u32 {
    return (columns + LANES - 1u) / LANES;
}

// The texel that holds the element at a row-major position.
fn texel_of(position: u32, columns: u32) -> u32 {
    return position / columns * texels_in(columns) + position % columns / 4u;
}

// The row-major position of a texel's first lane.
fn position_of(texel: u32, columns: u32) -> u32 {
    return texel / texels_in(columns) * columns + texel % texels_in(columns) * 4u;
}

// How many of a texel's lanes hold elements. The others hold anything, so whatever
// combines lanes must mask them. That is cheaper than zeroing them in every store.
fn lanes_of(texel: u32, columns: u32) -> u32 {
    return min(4u, columns - texel % texels_in(columns) * 4u);
}

fn keep_first(lanes: u32, value: Quad, filler: u32) -> Quad {
    return select(Quad(filler), value, LANE_NUMBERS < Quad(lanes));
}

fn with_padding(value: Quad, texel: u32, columns: u32) -> Quad {
    if POISON_PADDING {
        return keep_first(lanes_of(texel, columns), value, 0x7fc00000u);
    }
    return value;
}

fn floats(value: Quad) -> vec4f {
    return bitcast<vec4f>(value);
}

fn ints(value: Quad) -> vec4i {
    return bitcast<vec4i>(value);
}

// Drivers reassociate and contract float arithmetic. They cannot see through a zero that comes from a uniform,
// so each operation rounds as written, and a fused chain gives what its operations give apart.
fn rounded(value: vec4f) -> Quad {
    return bitcast<Quad>(value) ^ Quad(params.zero);
}
