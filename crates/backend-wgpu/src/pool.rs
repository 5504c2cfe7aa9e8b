//! The textures and buffers that hold tensors, and their reuse.

use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_graph::{DType, Error, Result};
use rustc_hash::FxHashMap;
use wgpu::{BufferUsages, TextureFormat, TextureUsages};

use crate::gpu::{Gpu, wait};
use crate::layout::{Form, Layout};
use crate::options::{Target, within};

/// When a request finds nothing that fits and the pool holds more than this, or more than is in use, it is
/// emptied: its shapes are of the past. A loop over the same shapes always finds what it needs.
const MAX_IDLE_BYTES: usize = 256 << 20;
const MAX_IDLE_IMAGES: usize = 16_384;

/// What must agree for an image to be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub layout: Layout,
    /// `None` for a buffer.
    pub format: Option<TextureFormat>,
    /// In texels. A buffer is one row.
    pub size: [u32; 2],
}

#[derive(Clone)]
pub enum Resource {
    Texture(wgpu::Texture, wgpu::TextureView),
    Buffer(wgpu::Buffer),
}

/// Texels on the device. It returns to its pool when dropped, unless it is an application's.
pub struct Image {
    pub key: Key,
    pub resource: Resource,
    pool: Option<Arc<Pool>>,
}

#[derive(Default)]
pub struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    idle: FxHashMap<Key, Vec<Resource>>,
    idle_images: usize,
    totals: Totals,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub allocations: usize,
    pub live_bytes: usize,
    pub pooled_bytes: usize,
}

impl Key {
    /// For a form that is not empty.
    pub fn new(form: Form, target: &Target) -> Result<Self> {
        // Shaders count lanes in 32 bits.
        within(
            "32-bit addressing",
            form.texels().saturating_mul(form.layout.lanes()) as u64,
            i32::MAX as u64,
        )?;
        let Some(size) = target.texture_size(form) else {
            let bytes = (form.texels() * form.layout.bytes()) as u64;
            within("max_storage_buffer_binding_size", bytes, target.limits.max_storage_buffer_binding_size)?;
            within("max_buffer_size", bytes, target.limits.max_buffer_size)?;
            return Ok(Self { layout: form.layout, format: None, size: [form.texels() as u32, 1] });
        };
        let format = match (form.layout, form.dtype) {
            (Layout::Unpacked, DType::F32) => TextureFormat::R32Float,
            (Layout::Packed, DType::F32) => TextureFormat::Rgba32Float,
            (Layout::Unpacked, DType::I32 | DType::Bool) => TextureFormat::R32Sint,
            (Layout::Packed, DType::I32 | DType::Bool) => TextureFormat::Rgba32Sint,
        };
        Ok(Self { layout: form.layout, format: Some(format), size })
    }

    pub fn row_bytes(self) -> usize {
        self.size[0] as usize * self.layout.bytes()
    }

    pub fn bytes(self) -> usize {
        self.row_bytes() * self.size[1] as usize
    }

    fn create(self, device: &wgpu::Device) -> Resource {
        let Some(format) = self.format else {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
            let descriptor = wgpu::BufferDescriptor {
                label: None,
                size: self.bytes() as u64,
                usage,
                mapped_at_creation: false,
            };
            return Resource::Buffer(device.create_buffer(&descriptor));
        };
        let [width, height] = self.size;
        Resource::texture(device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: TextureUsages::TEXTURE_BINDING
                | TextureUsages::STORAGE_BINDING
                | TextureUsages::COPY_SRC
                | TextureUsages::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        }))
    }
}

impl Resource {
    pub fn texture(texture: wgpu::Texture) -> Self {
        let view = texture
            .create_view(&wgpu::TextureViewDescriptor { mip_level_count: Some(1), ..Default::default() });
        Self::Texture(texture, view)
    }
}

impl Pool {
    pub fn totals(&self) -> Totals {
        self.0.lock().totals
    }

    pub fn trim(&self) {
        let mut state = self.0.lock();
        (state.idle_images, state.totals.pooled_bytes) = (0, 0);
        let idle = std::mem::take(&mut state.idle);
        drop((state, idle));
    }

    fn reuse(&self, key: Key) -> Option<Resource> {
        let mut state = self.0.lock();
        let resource = state.idle.get_mut(&key)?.pop()?;
        state.idle_images -= 1;
        state.totals.pooled_bytes -= key.bytes();
        state.totals.live_bytes += key.bytes();
        Some(resource)
    }

    /// Empties the pool if it has grown stale, or stands in the way of the budget.
    fn make_room(&self, requested: usize, budget: usize) -> Result<()> {
        let State { idle_images, totals: Totals { live_bytes: live, pooled_bytes, .. }, .. } = *self.0.lock();
        if pooled_bytes > MAX_IDLE_BYTES.max(live)
            || idle_images > MAX_IDLE_IMAGES
            || live + pooled_bytes + requested > budget
        {
            self.trim();
        }
        if live + requested > budget { Err(Error::OverBudget { requested, live, budget }) } else { Ok(()) }
    }
}

impl Gpu {
    /// An image for a form that is not empty. What is in it is unspecified.
    pub fn acquire(&self, form: Form) -> Result<Image> {
        let key = Key::new(form, &self.target)?;
        let resource = self.pool.reuse(key).map_or_else(|| self.allocate(key), Ok)?;
        Ok(Image { key, resource, pool: Some(Arc::clone(&self.pool)) })
    }

    fn allocate(&self, key: Key) -> Result<Resource> {
        self.pool.make_room(key.bytes(), self.target.options.budget.unwrap_or(usize::MAX))?;
        let create = || self.scoped(key.bytes(), || Ok(key.create(&self.device)));
        let resource = create().or_else(|error| {
            let Error::OutOfMemory { .. } = error else { return Err(error) };
            // wgpu frees a resource only once the work that used it is done.
            self.pool.trim();
            wait(&self.device, None).and_then(|()| create())
        })?;
        let totals = &mut self.pool.0.lock().totals;
        totals.allocations += 1;
        totals.live_bytes += key.bytes();
        Ok(resource)
    }
}

impl Image {
    pub fn foreign(key: Key, resource: Resource) -> Self {
        Self { key, resource, pool: None }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let Some(pool) = &self.pool else { return };
        let mut state = pool.0.lock();
        state.idle.entry(self.key).or_default().push(self.resource.clone());
        state.idle_images += 1;
        state.totals.live_bytes -= self.key.bytes();
        state.totals.pooled_bytes += self.key.bytes();
    }
}
