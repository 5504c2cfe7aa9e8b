use std::io::Write;

use clap::{Args, ValueEnum};
use quadrel::{Cpu, Device};

use crate::Result;

#[derive(Args)]
pub struct Backend {
    /// What computes
    #[arg(long, value_enum, default_value_t = Kind::Cpu, env = "QUADREL_BACKEND")]
    backend: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Cpu,
    Wgpu,
}

impl Backend {
    /// With `timed`, a model's `explain` gives the time of each kernel.
    pub fn open(&self, timed: bool) -> Result<Device> {
        match self.backend {
            Kind::Cpu => Ok(Device::new(Cpu::default().timed(timed))),
            Kind::Wgpu if timed => Err("--profile times the kernels of --backend cpu only".into()),
            #[cfg(feature = "wgpu")]
            Kind::Wgpu => Ok(Device::new(quadrel::gpu::Wgpu::open(Default::default())?)),
            #[cfg(not(feature = "wgpu"))]
            Kind::Wgpu => Err("this quadrel was built without its `wgpu` feature".into()),
        }
    }
}

/// One line for each device. Of wgpu's, the first is the one that is used.
pub fn list(out: &mut impl Write) -> Result {
    writeln!(out, "cpu\t{}", Device::new(Cpu::default()))?;
    #[cfg(feature = "wgpu")]
    for adapter in quadrel::gpu::Wgpu::adapters() {
        let info = adapter.get_info();
        let kind = if quadrel::gpu::Wgpu::is_hardware(&info) { "hardware" } else { "software" };
        writeln!(out, "wgpu\t{} ({:?}, {kind})", info.name, info.backend)?;
    }
    Ok(())
}
