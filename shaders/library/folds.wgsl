// A reduction's job is ABREAST texels of its result, and PARTS invocations take turns at the terms of each.
//
// Generated: the constants, `combine`, and `chain`, which is the input.

// A job past the end does the last texel again, so as to reach the barrier.
fn own_texel(job: u32) -> u32 {
    return min(job * ABREAST + member % ABREAST, params.texels - 1u);
}

// The first of a segment's terms that is this invocation's, and the segment's end.
fn own_terms(segment: u32) -> vec2u {
    let first = segment * params.segment;
    return vec2(first + member / ABREAST, min(first + params.segment, params.len));
}

fn settle(texel: u32, part: Quad) {
    let total = gathered(part);
    if member < ABREAST {
        store_result(texel, total);
    }
}
