//! Copies between tensors and an application's own textures and buffers. Each is one program that reads one
//! image and writes another.

use quadrel_graph::{Buffer, DType, Error, Result, Spec};
use wgpu::{BufferUsages, TextureSampleType, TextureUsages};

use crate::Wgpu;
use crate::batch::{Submit, Value};
use crate::layout::{Form, Layout};
use crate::listing::Cause;
use crate::pool::{Image, Key, Resource};
use crate::program::{Kernel, Program};
use crate::resident::Resident;
use crate::shader::storage_format;

/// The backend's half of `quadrel::gpu::Exchange`, which documents these.
impl Wgpu {
    /// A copy of a texture, and its spec.
    pub fn import_texture(&self, texture: &wgpu::Texture) -> Result<(Buffer, Spec)> {
        let (theirs, spec) = self.foreign_texture(texture, TextureUsages::TEXTURE_BINDING)?;
        Ok((self.import(&theirs)?, spec))
    }

    /// A copy of the start of a buffer.
    pub fn import_buffer(&self, buffer: &wgpu::Buffer, spec: &Spec) -> Result<Buffer> {
        self.import(&foreign_buffer(buffer, spec)?)
    }

    /// Copies a tensor to a texture.
    pub fn export_texture(&self, tensor: &Buffer, spec: &Spec, texture: &wgpu::Texture) -> Result<()> {
        let (theirs, wanted) = self.foreign_texture(texture, TextureUsages::STORAGE_BINDING)?;
        if storage_format(texture.format()).is_none() {
            let formats = "R32Float, Rgba32Float, Rgba16Float or Rgba8Unorm";
            return Err(Error::argument("texture", formats, format_args!("{:?}", texture.format())));
        }
        if *spec != wanted {
            return Err(Error::argument("tensor", format_args!("{wanted}, like the texture"), spec));
        }
        self.export(tensor, &theirs)
    }

    /// Copies a tensor to the start of a buffer.
    pub fn export_buffer(&self, tensor: &Buffer, spec: &Spec, buffer: &wgpu::Buffer) -> Result<()> {
        self.export(tensor, &foreign_buffer(buffer, spec)?)
    }

    fn import(&self, theirs: &Resident) -> Result<Buffer> {
        self.0
            .batch(Submit::Apart, |batch| batch.produce(&copy(theirs.form), theirs))
            .map(|(ours, _)| Buffer::new(ours))
    }

    fn export(&self, tensor: &Buffer, theirs: &Resident) -> Result<()> {
        let mut ours = Value::supplied(Resident::of(tensor)?);
        self.0
            .batch(Submit::Apart, |batch| {
                batch.arrange(&mut ours, theirs.form, Cause::Exchange)?;
                batch.dispatch(&copy(theirs.form), ours.as_form(theirs.form).into_iter().chain([theirs]))
            })
            .map(drop)
    }

    /// A texel of four channels is a packed row of four, so no layout changes on the way.
    fn foreign_texture(&self, texture: &wgpu::Texture, usage: TextureUsages) -> Result<(Resident, Spec)> {
        let (format, [width, height]) = (texture.format(), [texture.width(), texture.height()]);
        let channels = usize::from(format.components());
        let floats = matches!(format.sample_type(None, None), Some(TextureSampleType::Float { .. }));
        let flat = texture.dimension() == wgpu::TextureDimension::D2 && texture.depth_or_array_layers() == 1;
        if !(floats && flat && matches!(channels, 1 | 4) && texture.usage().contains(usage)) {
            let wanted = format_args!("one 2D layer of 1 or 4 float channels, with {usage:?}");
            return Err(Error::argument(
                "texture",
                wanted,
                format_args!("{format:?} of {:?}, with {:?}", texture.size(), texture.usage()),
            ));
        }
        let spec = Spec::new([height as usize, width as usize, channels], DType::F32);
        let layout = if channels == 4 { Layout::Packed } else { Layout::Unpacked };
        let resource = self.0.scoped(0, || Ok(Resource::texture(texture.clone())))?;
        let image = Image::foreign(Key { layout, format: Some(format), size: [width, height] }, resource);
        Ok((Resident::on_device(Form::new(spec.dtype, spec.shape.count(), channels, layout), image), spec))
    }
}

fn foreign_buffer(buffer: &wgpu::Buffer, spec: &Spec) -> Result<Resident> {
    let count = u32::try_from(spec.shape.count()).ok().filter(|&count| count > 0 && spec.dtype.size() == 4);
    let count = count.ok_or_else(|| Error::argument("tensor", "1 to 2^32 - 1 elements of 32 bits", spec))?;
    if !buffer.usage().contains(BufferUsages::STORAGE) || buffer.size() < spec.bytes() as u64 {
        let wanted = format_args!("at least {} bytes, with STORAGE", spec.bytes());
        return Err(Error::argument(
            "buffer",
            wanted,
            format_args!("{} bytes, with {:?}", buffer.size(), buffer.usage()),
        ));
    }
    let image = Image::foreign(
        Key { layout: Layout::Unpacked, format: None, size: [count, 1] },
        Resource::Buffer(buffer.clone()),
    );
    Ok(Resident::on_device(Form::new(spec.dtype, spec.shape.count(), 1, Layout::Unpacked), image))
}

fn copy(form: Form) -> Program {
    let mut program = Program::new(Kernel::Chain, form.layout);
    program.define("fn chain(texel: u32, linked: Quad) { store_result(texel, load_source(texel)); }");
    program.input("source", 0, form).output("result", 1, form).jobs = form.texels();
    program
}
