//! The criterion benchmarks. `cargo xtask bench` runs them and prints one table.
//!
//! A throughput in elements counts floating-point operations, which the table compares with `peak`.
//! With the `wgpu` feature, only the GPU is measured.

mod eager;
#[cfg(feature = "wgpu")]
mod gpu;
mod kernels;
mod layers;
mod lifecycle;
mod models;

use std::time::Duration;

use criterion::{Bencher, Criterion, SamplingMode, Throughput};

/// Registers the benchmark `group/name`.
fn bench(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    work: Option<Throughput>,
    routine: impl FnMut(&mut Bencher<'_>),
) {
    let mut group = criterion.benchmark_group(group);
    if let Some(work) = work {
        group.throughput(work);
    }
    group.sampling_mode(SamplingMode::Flat).bench_function(name, routine);
}

fn flops(count: usize) -> Option<Throughput> {
    Some(Throughput::Elements(count as u64))
}

fn bytes(count: usize) -> Option<Throughput> {
    Some(Throughput::Bytes(count as u64))
}

fn main() -> quadrel::Result<()> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700))
        .sample_size(20)
        .nresamples(2000)
        .configure_from_args();
    #[cfg(feature = "wgpu")]
    if cfg!(feature = "wgpu") {
        return gpu::run(&mut criterion);
    }
    kernels::run(&mut criterion)?;
    eager::run(&mut criterion)?;
    models::run(&mut criterion)?;
    layers::run(&mut criterion)?;
    lifecycle::run(&mut criterion)
}
