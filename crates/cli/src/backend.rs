use std::io::Write;

use clap::{Args, ValueEnum};
use quadrel::{Cpu, Device, SimdLevel};

use crate::Result;

#[derive(Args)]
pub struct Backend {
    /// What computes
    #[arg(long, value_enum, default_value_t = Kind::Cpu, env = "QUADREL_BACKEND")]
    backend: Kind,
    /// How many threads the CPU backend uses, by default one for each core
    #[arg(long)]
    threads: Option<usize>,
    /// Its instructions, by default the widest that the processor has
    #[arg(long, value_enum)]
    simd: Option<Simd>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Simd {
    Avx512,
    Avx2,
    Baseline,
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
            Kind::Cpu => Ok(Device::new(self.cpu()?.timed(timed))),
            Kind::Wgpu if self.threads.is_some() || self.simd.is_some() => {
                Err("--threads and --simd are for --backend cpu only".into())
            }
            #[cfg(feature = "wgpu")]
            Kind::Wgpu => Ok(Device::new(quadrel::gpu::Wgpu::open(quadrel::gpu::Options {
                timed,
                ..Default::default()
            })?)),
            #[cfg(not(feature = "wgpu"))]
            Kind::Wgpu => Err("this quadrel was built without its `wgpu` feature".into()),
        }
    }

    fn cpu(&self) -> quadrel::Result<Cpu> {
        let level = self.simd.map(|simd| match simd {
            Simd::Avx512 => SimdLevel::Avx512,
            Simd::Avx2 => SimdLevel::Avx2,
            Simd::Baseline => SimdLevel::Baseline,
        });
        level
            .into_iter()
            .try_fold(self.threads.into_iter().try_fold(Cpu::default(), Cpu::threads)?, Cpu::simd)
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
