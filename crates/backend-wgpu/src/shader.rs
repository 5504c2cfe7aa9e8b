//! Assembles a shader from a program's source and the way in which each tensor is reached.

use quadrel_shaders::{access, library};
use wgpu::{TextureFormat, TextureSampleType};

use crate::layout::Layout;
use crate::pool::Key;
use crate::program::{Kernel, Source};

/// How a shader reaches one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub layout: Layout,
    pub through: Through,
    pub writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Through {
    Uniform,
    Buffer,
    /// Only an application's texture can have a width that is not a power of two.
    Texture {
        format: TextureFormat,
        odd_width: bool,
    },
}

impl Access {
    /// `key` is that of the tensor's image, if it has one.
    pub fn new(layout: Layout, key: Option<Key>, writes: bool) -> Self {
        let through = match key {
            None => Through::Uniform,
            Some(Key { format: None, .. }) => Through::Buffer,
            Some(Key { format: Some(format), size, .. }) => {
                Through::Texture { format, odd_width: !size[0].is_power_of_two() }
            }
        };
        Self { layout, through, writes }
    }
}

/// The name in WGSL of a format that programs can write.
pub fn storage_format(format: TextureFormat) -> Option<&'static str> {
    Some(match format {
        TextureFormat::R32Float => "r32float",
        TextureFormat::R32Sint => "r32sint",
        TextureFormat::Rgba32Float => "rgba32float",
        TextureFormat::Rgba32Sint => "rgba32sint",
        TextureFormat::Rgba16Float => "rgba16float",
        TextureFormat::Rgba16Uint => "rgba16uint",
        TextureFormat::Rgba8Sint => "rgba8sint",
        TextureFormat::Rgba8Unorm => "rgba8unorm",
        _ => return None,
    })
}

/// What a shader reads from a format. Only `bf16` is unsigned, as the upper half of its `f32`.
pub fn sample_type(format: TextureFormat) -> TextureSampleType {
    match format.sample_type(None, None) {
        Some(integers @ (TextureSampleType::Sint | TextureSampleType::Uint)) => integers,
        _ => TextureSampleType::Float { filterable: false },
    }
}

/// What is fixed in all of a device's shaders.
#[derive(Clone, Copy)]
pub struct Switches {
    pub poison_padding: bool,
    /// In a half-float texture, SwiftShader stores infinity as NaN, and lets a NaN's bits into the next lane.
    pub spoils_f16_specials: bool,
}

/// The `Params` that it declares are, in order: the texels of each uniform tensor; `zero` and
/// `jobs`; each tensor's width and columns; and the program's own.
pub fn assemble(source: &Source, accesses: &[Access], switches: Switches) -> String {
    let tensors = || source.tensors.iter().zip(accesses);
    let uniforms = tensors().filter(|(_, access)| access.through == Through::Uniform);
    let mut text = format!("const POISON_PADDING = {};\n", switches.poison_padding);
    text += &format!("const SPOILS_F16_SPECIALS = {};\n\nstruct Params {{\n", switches.spoils_f16_specials);
    text.extend(uniforms.map(|(name, _)| format!("    {name}_texels: array<Quad, 4>,\n")));
    let sizes = source.tensors.iter().flat_map(|name| [format!("{name}_width"), format!("{name}_columns")]);
    let words = ["zero", "jobs"].map(String::from).into_iter().chain(sizes).chain(source.parameters.clone());
    text.extend(words.map(|name| format!("    {name}: u32,\n")));
    text += "}\n";

    text.extend(tensors().enumerate().map(|(index, (name, &access))| accessor(name, index + 1, access)));
    let entry = if source.together { library::TOGETHER } else { library::ALONE };
    text.extend([&*source.generated, library::COMMON, entry].iter().chain(source.kernel.texts()).copied());
    // Parsing the arithmetic takes longer than all the rest, and kernels that only move data have no use for it.
    if !matches!(
        source.kernel,
        Kernel::Concat
            | Kernel::Gather
            | Kernel::Pack
            | Kernel::Paste
            | Kernel::Search
            | Kernel::Sort
            | Kernel::Unpack
    ) {
        text.extend([library::ELEMENTWISE, library::MATH]);
    }
    text
}

/// The functions that find a tensor's elements, given its `load_` function.
pub fn addressing(name: &str, layout: Layout) -> String {
    let own = if layout == Layout::Packed { access::PACKED } else { access::UNPACKED };
    [own, access::BLOCK].concat().replace("$name", name)
}

fn accessor(name: &str, binding: usize, Access { layout, through, writes }: Access) -> String {
    let (texel, lanes, columns) = match layout {
        Layout::Packed => ("Quad", "xyzw", "params.$name_columns"),
        Layout::Unpacked => ("u32", "x", "1u"),
    };
    let mut text = match (through, writes) {
        (Through::Uniform, _) => addressing(name, layout) + access::READ_UNIFORM,
        (Through::Buffer, false) => addressing(name, layout) + access::READ_BUFFER,
        (Through::Texture { .. }, false) => addressing(name, layout) + access::READ_TEXTURE,
        (Through::Buffer, true) => access::WRITE_BUFFER.into(),
        (Through::Texture { .. }, true) => access::WRITE_TEXTURE.into(),
    };
    let mut fill = |hole: &str, filling: &str| text = text.replace(hole, filling);
    if let Through::Texture { format, odd_width } = through {
        let (scalar, shift) = match sample_type(format) {
            TextureSampleType::Sint => ("i32", "0u"),
            TextureSampleType::Uint => ("u32", "16u"),
            _ => ("f32", "0u"),
        };
        fill("$scalar", scalar);
        fill("$shift", shift);
        fill("$is_f16", &(format == TextureFormat::Rgba16Float).to_string());
        fill("$format", storage_format(format).unwrap_or_default());
        fill("$coordinates", if odd_width { "by_dividing" } else { "by_shifting" });
    }
    let binding = binding.to_string();
    for (hole, filling) in
        [("$columns", columns), ("$texel", texel), ("$lanes", lanes), ("$binding", &binding), ("$name", name)]
    {
        fill(hole, filling);
    }
    text
}
