//! Times one workload for the peer harness. The model file is not read: its name says which model to build.

use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Parser;
use quadrel::{Cpu, Device};
use quadrel_benches::CASES;

/// Steps are timed in groups at least this long, so that reading the clock does not count.
const GROUP: Duration = Duration::from_micros(100);
const WARM_UP: Duration = Duration::from_millis(50);

#[derive(Parser)]
enum Command {
    /// Prints the median time of a step, upload and readback included.
    Bench {
        /// Such as `tabular.keras`.
        model: PathBuf,
        #[arg(long)]
        batch: usize,
        #[arg(long)]
        train: bool,
        #[arg(long, default_value = "cpu", value_parser = ["cpu", "wgpu"])]
        backend: String,
        #[arg(long, default_value_t = 1.0)]
        seconds: f64,
        #[arg(long)]
        json: bool,
    },
}

fn main() -> Result<(), Box<dyn Error>> {
    let Command::Bench { model: file, batch, train, backend, seconds, json } = Command::parse();
    let workload = CASES
        .map(|(workload, ..)| workload)
        .into_iter()
        .find(|workload| file.file_stem().is_some_and(|stem| stem == workload.name));
    let workload = workload.ok_or_else(|| format!("{} is not one of the workloads", file.display()))?;
    let device = match &*backend {
        "cpu" => Device::new(Cpu::default().timed(!json)),
        #[cfg(feature = "wgpu")]
        "wgpu" => Device::new(quadrel::gpu::Wgpu::open(Default::default())?),
        _ => return Err(format!("it was built without `--features {backend}`").into()),
    };
    let (mut model, batch) = (workload.build(&device)?, workload.batch(batch.max(1))?);

    let mut time = |steps: u32| -> quadrel::Result<Duration> {
        let start = Instant::now();
        (0..steps).try_for_each(|_| batch.step(&mut model, train).map(|value| _ = black_box(value)))?;
        Ok(start.elapsed() / steps)
    };
    time(3)?;
    let warm_up = WARM_UP.div_duration_f64(time(1)?).ceil() as u32;
    let steps = GROUP.div_duration_f64(time(warm_up)?).ceil() as u32;
    let (start, limit, mut times) =
        (Instant::now(), Duration::try_from_secs_f64(seconds)?, vec![time(steps)?]);
    while start.elapsed() < limit {
        times.push(time(steps)?);
    }

    times.sort_unstable();
    let median = times[times.len() / 2];
    if json {
        println!(
            "{}",
            serde_json::json!({ "median_ms": median.as_secs_f64() * 1e3, "device": device.to_string() })
        );
    } else {
        println!("{median:.2?} for each step on {device}\n{}", model.explain());
    }
    Ok(())
}
