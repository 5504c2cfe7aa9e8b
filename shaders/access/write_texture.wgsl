@group(0) @binding($binding) var $name: texture_storage_2d<$format, write>;

fn store_$name(texel: u32, value: Quad) {
    let padded = with_padding(value, texel, $columns) >> Quad($shift);
    textureStore($name, $coordinates(texel, params.$name_width), bitcast<vec4<$scalar>>(padded));
}
