//! Finding and opening a device.

use std::env;
use std::sync::Arc;

use quadrel_graph::{Error, Result};
use wgpu::{Adapter, AdapterInfo, DeviceType, Features};

use crate::gpu::Gpu;
use crate::{Options, Wgpu};

/// wgpu's own convention for choosing an adapter.
const NAME_VARIABLE: &str = "WGPU_ADAPTER_NAME";

impl Wgpu {
    /// The adapters of this machine, best first. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME`, a part of the name,
    /// narrow them down.
    pub fn adapters() -> Vec<Adapter> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        let wanted = env::var(NAME_VARIABLE).unwrap_or_default().to_lowercase();
        adapters.retain(|adapter| adapter.get_info().name.to_lowercase().contains(&wanted));
        adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
            DeviceType::DiscreteGpu => 0,
            DeviceType::IntegratedGpu => 1,
            DeviceType::VirtualGpu => 2,
            DeviceType::Other => 3,
            DeviceType::Cpu => 4,
        });
        adapters
    }

    /// False for an adapter that the CPU emulates, such as lavapipe, SwiftShader or WARP.
    pub fn is_hardware(adapter: &AdapterInfo) -> bool {
        adapter.device_type != DeviceType::Cpu
    }

    /// Opens the best adapter there is.
    pub fn open(options: Options) -> Result<Self> {
        let missing = || {
            let named =
                env::var(NAME_VARIABLE).map(|name| format!(" whose name has {name:?}")).unwrap_or_default();
            Error::NoDevice {
                reason: format!("there is no Vulkan, Metal or DX12 adapter{named}; is a driver installed?"),
            }
        };
        Self::on(Self::adapters().first().ok_or_else(missing)?, options)
    }

    /// Opens one of the [`adapters`](Self::adapters).
    pub fn on(adapter: &Adapter, options: Options) -> Result<Self> {
        let limits = options
            .limits
            .clone()
            .map_or_else(|| adapter.limits(), |it| it.or_worse_values_from(&adapter.limits()));
        let required_features =
            if options.timed { adapter.features() & Features::TIMESTAMP_QUERY } else { Features::empty() };
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("quadrel"),
            required_limits: limits,
            required_features,
            ..Default::default()
        };
        let opened = pollster::block_on(adapter.request_device(&descriptor));
        let (device, queue) = opened
            .map_err(|error| Error::NoDevice { reason: format!("{}: {error}", adapter.get_info().name) })?;
        let gpu = Gpu::new(device, queue, options)?;
        gpu.watch_for_faults();
        Ok(Self(Arc::new(gpu)))
    }

    /// Uses an application's own device, so that the two can exchange textures and buffers. Its limits and its
    /// error callbacks are left as they are.
    pub fn adopt(device: wgpu::Device, queue: wgpu::Queue, options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Gpu::new(device, queue, options)?)))
    }
}
