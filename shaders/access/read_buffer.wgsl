@group(0) @binding($binding) var<storage, read> $name: array<$texel>;

fn load_$name(texel: u32) -> Quad {
    return Quad($name[texel]);
}
