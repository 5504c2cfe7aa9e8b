//! `QUADREL_TEST_GPU` runs the shared tests on wgpu, and makes a missing adapter a failure. It is a list of
//! `textures`, `buffers`, `unpacked`, `poison`, `low-limits` and `hardware-kernels`.

use std::env;
use std::io::{self, Write};
use std::sync::LazyLock;

use quadrel::gpu::{Backing, Options, Packing, Tuning, Wgpu, wgpu};

/// It writes past the test runner's capture, so that every run says what it ran on.
pub static ADAPTER: LazyLock<Option<wgpu::Adapter>> = LazyLock::new(|| {
    let adapter = Wgpu::adapters().into_iter().next();
    let message = match adapter.as_ref().map(wgpu::Adapter::get_info) {
        Some(info) => format!("GPU tests run on {} ({:?}, {:?})", info.name, info.backend, info.device_type),
        None if super::on_gpu() => panic!("QUADREL_TEST_GPU is set, but there is no adapter"),
        None => "GPU tests are SKIPPED: there is no adapter".into(),
    };
    io::stderr().write_all((message + "\n").as_bytes()).unwrap();
    adapter
});

pub fn open(options: Options) -> Wgpu {
    Wgpu::on(ADAPTER.as_ref().expect("an adapter"), options).unwrap()
}

pub fn options() -> Options {
    let mut options = Options::default();
    for word in env::var("QUADREL_TEST_GPU").unwrap_or_default().split(',') {
        match word {
            "" | "textures" => {}
            "buffers" => options.backing = Backing::Buffer,
            "unpacked" => options.packing = Packing::Never,
            "poison" => options.poison_padding = true,
            "hardware-kernels" => options.tuning = Some(Tuning::Hardware),
            "low-limits" => options.limits = Some(low_limits()),
            _ => panic!("QUADREL_TEST_GPU has the unknown word {word:?}"),
        }
    }
    options
}

/// So low that modest tensors overflow a texture, an axis of workgroups, and the bindings of a fused kernel.
pub fn low_limits() -> wgpu::Limits {
    wgpu::Limits {
        max_texture_dimension_2d: 64,
        max_compute_workgroups_per_dimension: 32,
        max_sampled_textures_per_shader_stage: 4,
        max_storage_textures_per_shader_stage: 1,
        max_storage_buffers_per_shader_stage: 5,
        ..wgpu::Limits::default()
    }
}
