@group(0) @binding($binding) var $name: texture_2d<$scalar>;

fn load_$name(texel: u32) -> Quad {
    return bitcast<Quad>(textureLoad($name, $coordinates(texel, params.$name_width), 0)) << Quad($shift);
}
