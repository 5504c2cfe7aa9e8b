//! The wgpu backend, and exchanging textures and buffers with an application that shares its device.

pub use quadrel_backend_wgpu::*;

use crate::{Device, Error, Result, Spec, Tensor};

/// Copies between tensors and an application's own resources, without a trip through the host. The device must
/// be one made from [`Wgpu::adopt`], and the application's work must have been submitted.
pub trait Exchange: Sized {
    /// An `f32[height, width, channels]` of a 2D texture with `TEXTURE_BINDING` and a float or normalized format
    /// of one channel or four.
    fn from_texture(texture: &wgpu::Texture, device: &Device) -> Result<Self>;

    /// A tensor of the row-major 32-bit elements at the start of a buffer with `STORAGE`.
    fn from_storage_buffer(buffer: &wgpu::Buffer, spec: Spec, device: &Device) -> Result<Self>;

    /// Writes an `f32[height, width, channels]` to a texture of that size with `STORAGE_BINDING`, in `R32Float`,
    /// `Rgba32Float`, `Rgba16Float` or `Rgba8Unorm`.
    fn write_texture(&self, texture: &wgpu::Texture) -> Result<()>;

    /// Writes the elements, row-major and 32 bits each, to the start of a buffer with `STORAGE`.
    fn write_storage_buffer(&self, buffer: &wgpu::Buffer) -> Result<()>;
}

impl Exchange for Tensor {
    fn from_texture(texture: &wgpu::Texture, device: &Device) -> Result<Self> {
        let (buffer, spec) = backend(device)?.import_texture(texture)?;
        Ok(Self::from_buffer(buffer, spec, device))
    }

    fn from_storage_buffer(buffer: &wgpu::Buffer, spec: Spec, device: &Device) -> Result<Self> {
        Ok(Self::from_buffer(backend(device)?.import_buffer(buffer, &spec)?, spec, device))
    }

    fn write_texture(&self, texture: &wgpu::Texture) -> Result<()> {
        backend(self.device())?.export_texture(&self.to_buffer()?, self.spec(), texture)
    }

    fn write_storage_buffer(&self, buffer: &wgpu::Buffer) -> Result<()> {
        backend(self.device())?.export_buffer(&self.to_buffer()?, self.spec(), buffer)
    }
}

fn backend(device: &Device) -> Result<&Wgpu> {
    device.backend_as().ok_or_else(|| Error::argument("device", "a wgpu device", device))
}
