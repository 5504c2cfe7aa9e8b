//! The textures and buffers that hold tensors, and their reuse.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_graph::{DType, Error, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::{BufferUsages, TextureFormat, TextureUsages};

use crate::gpu::{Gpu, wait};
use crate::layout::{Form, Layout};
use crate::options::{Target, within};

/// When a request finds nothing that fits and the pool holds more than this, or more than is in use, it is
/// emptied: its shapes are of the past. A loop over the same shapes always finds what it needs.
const MAX_IDLE_BYTES: usize = 256 << 20;
const MAX_IDLE_IMAGES: usize = 16_384;
const MAX_GROUPS: usize = 16_384;

/// The numbers of all that a bind group is made of.
pub type Identity = SmallVec<[usize; 8]>;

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
    /// No other resource of its pool has it.
    pub number: Option<usize>,
    pool: Option<Arc<Pool>>,
}

#[derive(Default)]
pub struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// The oldest is handed out first, so that a repeated step soon meets the same images in the same places.
    idle: FxHashMap<Key, BTreeMap<usize, Resource>>,
    /// They keep their images alive, so they go when those do.
    groups: FxHashMap<Identity, wgpu::BindGroup>,
    /// What the last readback went through.
    readable: Option<wgpu::Buffer>,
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
            // Narrower formats of one channel cannot be written everywhere.
            (Layout::Unpacked, dtype) if dtype.is_float() => TextureFormat::R32Float,
            (Layout::Unpacked, _) => TextureFormat::R32Sint,
            (Layout::Packed, DType::F32) => TextureFormat::Rgba32Float,
            (Layout::Packed, DType::F16) => TextureFormat::Rgba16Float,
            (Layout::Packed, DType::BF16) => TextureFormat::Rgba16Uint,
            (Layout::Packed, DType::I8) => TextureFormat::Rgba8Sint,
            (Layout::Packed, DType::I32 | DType::Bool) => TextureFormat::Rgba32Sint,
        };
        Ok(Self { layout: form.layout, format: Some(format), size })
    }

    /// The type that its lanes have in memory. `I32` stands for any 32 bits.
    pub fn stored_as(self) -> DType {
        match self.format {
            Some(TextureFormat::Rgba16Float) => DType::F16,
            Some(TextureFormat::Rgba16Uint) => DType::BF16,
            Some(TextureFormat::Rgba8Sint) => DType::I8,
            _ => DType::I32,
        }
    }

    pub fn texel_bytes(self) -> usize {
        self.layout.lanes() * self.stored_as().size()
    }

    pub fn row_bytes(self) -> usize {
        self.size[0] as usize * self.texel_bytes()
    }

    pub fn bytes(self) -> usize {
        self.row_bytes() * self.size[1] as usize
    }

    fn create(self, gpu: &Gpu) -> Resource {
        let Some(format) = self.format else {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
            return Resource::Buffer(gpu.buffer(self.bytes(), usage));
        };
        let [width, height] = self.size;
        Resource::texture(gpu.device.create_texture(&wgpu::TextureDescriptor {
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
        let idle = (take(&mut state.groups), take(&mut state.idle), state.readable.take());
        drop((state, idle));
    }

    /// The bind group of this identity, which is made only once. One of an application's images has none.
    pub fn bind_group(
        &self,
        identity: Option<Identity>,
        make: impl FnOnce() -> Result<wgpu::BindGroup>,
    ) -> Result<wgpu::BindGroup> {
        let Some(identity) = identity else { return make() };
        let groups = &mut self.0.lock().groups;
        if let Some(group) = groups.get(&identity) {
            return Ok(group.clone());
        }
        if groups.len() >= MAX_GROUPS {
            groups.clear();
        }
        Ok(groups.entry(identity).or_insert(make()?).clone())
    }

    /// Keeps a readback's buffer for the next one, unless it has a larger.
    pub fn keep_readable(&self, buffer: wgpu::Buffer) {
        let mut state = self.0.lock();
        let kept = state.readable.as_ref().map_or(0, wgpu::Buffer::size);
        if buffer.size() > kept {
            state.totals.pooled_bytes += (buffer.size() - kept) as usize;
            state.readable = Some(buffer);
        }
    }

    fn reuse(&self, key: Key) -> Option<(usize, Resource)> {
        let mut state = self.0.lock();
        let resource = state.idle.get_mut(&key)?.pop_first()?;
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
        let (number, resource) = self.pool.reuse(key).map_or_else(|| self.allocate(key), Ok)?;
        Ok(Image { key, resource, number: Some(number), pool: Some(Arc::clone(&self.pool)) })
    }

    /// A buffer that the host can map, of at least this size.
    pub fn readable(&self, bytes: usize) -> Result<wgpu::Buffer> {
        let mut state = self.pool.0.lock();
        if let Some(kept) = state.readable.take_if(|kept| kept.size() >= bytes as u64) {
            state.totals.pooled_bytes -= kept.size() as usize;
            return Ok(kept);
        }
        state.totals.allocations += 1;
        self.scoped(bytes, || Ok(self.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)))
    }

    fn allocate(&self, key: Key) -> Result<(usize, Resource)> {
        self.pool.make_room(key.bytes(), self.target.options.budget.unwrap_or(usize::MAX))?;
        let create = || self.scoped(key.bytes(), || Ok(key.create(self)));
        let resource = create().or_else(|error| {
            let Error::OutOfMemory { .. } = error else { return Err(error) };
            // wgpu frees a resource only once the work that used it is done.
            self.pool.trim();
            wait(&self.device, None).and_then(|()| create())
        })?;
        let totals = &mut self.pool.0.lock().totals;
        totals.allocations += 1;
        totals.live_bytes += key.bytes();
        Ok((totals.allocations, resource))
    }
}

impl Image {
    pub fn foreign(key: Key, resource: Resource) -> Self {
        Self { key, resource, number: None, pool: None }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let (Some(pool), Some(number)) = (&self.pool, self.number) else { return };
        let mut state = pool.0.lock();
        state.idle.entry(self.key).or_default().insert(number, self.resource.clone());
        state.idle_images += 1;
        state.totals.live_bytes -= self.key.bytes();
        state.totals.pooled_bytes += self.key.bytes();
    }
}
