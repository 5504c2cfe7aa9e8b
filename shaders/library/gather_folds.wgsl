// A workgroup folds ABREAST texels, each in several parts. The order is fixed, which that of a subgroup's sum is not.

var<workgroup> parts: array<Quad, WORKGROUP>;

// The first ABREAST members get the whole.
fn gathered(own: Quad) -> Quad {
    parts[member] = own;
    workgroupBarrier();
    var total = own;
    if member < ABREAST {
        for (var other = member + ABREAST; other < WORKGROUP; other += ABREAST) {
            total = combine(total, parts[other]);
        }
    }
    return total;
}
