@group(0) @binding($binding) var<storage, read_write> $name: array<$texel>;

fn store_$name(texel: u32, value: Quad) {
    $name[texel] = with_padding(value, texel, $columns).$lanes;
}
