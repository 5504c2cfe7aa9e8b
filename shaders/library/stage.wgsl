// The blocks of STAGE steps, in workgroup memory. Each member of a crew fetches one of each factor, for all to multiply.

// Neighbours read neighbouring vectors, and the odd pitch spreads their writes over the banks.
const PITCH = WORKGROUP / STAGE + 1u;
const PLANE = STAGE * PITCH;
const BLOCKS = vec2(DOWN, ACROSS);

var<workgroup> stages: array<vec4f, 8u * PLANE>;

// Side 0 is the left factor.
fn slot_of(side: u32, step: u32, tile: u32, block: u32) -> u32 {
    return 4u * side * PLANE + step * PITCH + block * CREW[side] + tile;
}

fn put_on_stage(side: u32, block: mat4x4f) {
    let number = member / STAGE;
    if number < CREW[side] * BLOCKS[side] {
        let slot = slot_of(side, lag(), number / BLOCKS[side], number % BLOCKS[side]);
        stages[slot] = block[0];
        stages[slot + PLANE] = block[1];
        stages[slot + 2u * PLANE] = block[2];
        stages[slot + 3u * PLANE] = block[3];
    }
}

fn stage(place: Place, steps: u32) {
    var lhs = mat4x4f();
    var rhs = mat4x4f();
    if member / STAGE < CREW.x * DOWN {
        lhs = lhs_block(place, 0u, steps);
    }
    if member / STAGE < CREW.y * ACROSS {
        rhs = rhs_block(place, 0u, steps);
    }
    workgroupBarrier();
    put_on_stage(0u, lhs);
    put_on_stage(1u, rhs);
    workgroupBarrier();
}

fn staged(side: u32, step: u32, block: u32) -> mat4x4f {
    let slot = slot_of(side, step, seat()[side], block);
    return mat4x4f(stages[slot], stages[slot + PLANE], stages[slot + 2u * PLANE], stages[slot + 3u * PLANE]);
}
