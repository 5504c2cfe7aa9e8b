@group(0) @binding($binding) var $name: texture_storage_2d<$format, write>;

fn store_$name(texel: u32, value: Quad) {
    var padded = with_padding(value, texel, $columns) >> Quad($shift);
    if $is_f16 && SPOILS_F16_SPECIALS {
        // 65536 and 98304 have the bits of infinity and NaN as halves. Other drivers may round them down.
        let size = padded & Quad(0x7fffffffu);
        let stand_in = select(Quad(0x47800000u), Quad(0x47c00000u), size > Quad(0x7f800000u)) | (padded ^ size);
        padded = select(padded, stand_in, size >= Quad(0x7f800000u));
    }
    textureStore($name, $coordinates(texel, params.$name_width), bitcast<vec4<$scalar>>(padded));
}
