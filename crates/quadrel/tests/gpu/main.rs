//! What is particular to the wgpu backend. The other test programs run on it too, with `QUADREL_TEST_GPU`.

mod devices;
mod faults;
mod layouts;
mod limits;
mod sequences;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
mod windows;

use quadrel::gpu::{Counters, Options, Wgpu, wgpu};
use quadrel::prelude::*;

/// Opens a `Gpu`, or ends the test if this machine has no adapter.
macro_rules! gpu {
    ($($option:ident: $value:expr),*) => {{
        if $crate::support::gpu::ADAPTER.is_none() {
            return Ok(());
        }
        $crate::Gpu::new($crate::support::gpu::open(quadrel::gpu::Options {
            $($option: $value,)*
            ..$crate::support::gpu::options()
        }))
    }};
}
use gpu;

struct Gpu {
    backend: Wgpu,
    device: Device,
}

impl Gpu {
    fn new(backend: Wgpu) -> Self {
        Self { device: Device::new(backend.clone()), backend }
    }

    /// On a device that an application opened, which is returned too.
    fn adopted() -> Option<(Self, wgpu::Device, wgpu::Queue)> {
        let request = support::gpu::ADAPTER.as_ref()?.request_device(&wgpu::DeviceDescriptor::default());
        let (device, queue) = pollster::block_on(request).unwrap();
        let options = Options { limits: None, ..support::gpu::options() };
        Some((Self::new(Wgpu::adopt(device.clone(), queue.clone(), options).unwrap()), device, queue))
    }

    /// How far some counters move while `work` runs.
    fn count<const N: usize, R>(
        &self,
        counters: fn(Counters) -> [usize; N],
        work: impl FnOnce() -> R,
    ) -> [usize; N] {
        let before = counters(self.backend.counters());
        work();
        let after = counters(self.backend.counters());
        std::array::from_fn(|index| after[index] - before[index])
    }

    fn normal(&self, shape: impl Into<quadrel::Shape>, seed: u64) -> Tensor {
        support::normal(shape, seed, &Device::new(Cpu::default())).to_device(&self.device)
    }
}

/// Runs `op` on the GPU and on the CPU, and compares.
#[track_caller]
fn assert_like_cpu(inputs: &[&Tensor], op: impl Fn(&[Tensor]) -> Tensor) {
    let on = |device: &Device| {
        support::values(&op(&inputs.iter().map(|x| x.to_device(device)).collect::<Vec<_>>()))
    };
    let want = on(&Device::new(Cpu::default()));
    let scale = want.iter().filter(|it| it.is_finite()).fold(0.0, |max: f64, value| max.max(value.abs()));
    support::assert_within(&on(inputs[0].device()), &want, 0.0, 1e-5 * scale, "against the CPU");
}

/// A result and the gradients of its squares, end to end, each scaled to a largest magnitude of 1.
fn with_gradients(op: impl Fn(&[Tensor]) -> Tensor) -> impl Fn(&[Tensor]) -> Tensor {
    move |x| {
        let tape = Tape::start();
        let y = op(x);
        let slopes =
            tape.gradients(&y.square().sum(..), x.iter().filter(|x| x.dtype() == DType::F32)).unwrap();
        Tensor::concat(slopes.iter().chain([&y]).map(|part| part.flatten() / part.abs().max(..)), 0).unwrap()
    }
}

fn texture(device: &wgpu::Device, [width, height]: [u32; 2], format: wgpu::TextureFormat) -> wgpu::Texture {
    use wgpu::TextureUsages as Usages;
    device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: Usages::TEXTURE_BINDING | Usages::STORAGE_BINDING | Usages::COPY_DST,
        view_formats: &[],
        texture_binding_view_dimension: None,
    })
}
