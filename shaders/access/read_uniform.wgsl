fn load_$name(texel: u32) -> Quad {
    return params.$name_texels[texel % 4u];
}
