use std::hint::black_box;
use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use quadrel::data::Array;
use quadrel::{DType, Device, Model, Outputs, Tensors};
use serde_json::json;

use crate::backend::Backend;
use crate::models::{self, Compile, Precision};
use crate::{Result, synthetic};

/// Steps are timed in groups at least this long, so that reading the clock does not count.
const GROUP: Duration = Duration::from_micros(100);
const WARM_UP: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Bench {
    /// A .keras or .h5 file, or a TF.js model.json
    model: PathBuf,
    /// The rows of one step
    #[arg(long, value_name = "N")]
    batch: NonZero<usize>,
    /// Time `train_on_batch` instead of `predict`
    #[arg(long)]
    train: bool,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// The length of the input axes that the model leaves open
    #[arg(long, value_name = "N", default_value = "64")]
    length: NonZero<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List the time of each kernel. Measuring it slows the step
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    compile: Compile,
    #[command(flatten)]
    precision: Precision,
}

fn seconds(text: &str) -> std::result::Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Bench {
    pub fn run(self, out: &mut impl Write) -> Result {
        let device = self.backend.open(self.profile)?;
        let load = if self.train {
            self.compile.load(&self.model, &device)
        } else {
            models::load(&self.model, false, &device)
        };
        let mut model = self.precision.apply(load?)?;
        let x = synthetic::inputs(&model, self.batch.get(), self.length.get())?;
        let y = self.train.then(|| synthetic::targets(&model, &x)).transpose()?;

        let mut time = |steps: u32| -> quadrel::Result<Duration> {
            let start = Instant::now();
            (0..steps).try_for_each(|_| step(&mut model, &x, y.as_deref()))?;
            Ok(start.elapsed())
        };
        let steps_in = |span: Duration, step: Duration| {
            span.div_duration_f64(step.max(Duration::from_nanos(1))).ceil() as u32
        };
        time(3)?;
        let warm_up = steps_in(WARM_UP, time(1)?);
        let steps = steps_in(GROUP, time(warm_up)? / warm_up);
        let (start, mut times) = (Instant::now(), vec![time(steps)?]);
        while start.elapsed() < self.seconds {
            times.push(time(steps)?);
        }

        times.sort_unstable();
        let (median, count) = (times[times.len() / 2], times.len() * steps as usize);
        let profile = self.profile.then(|| model.explain());
        if self.json {
            let median_ms = median.as_secs_f64() * 1e3 / f64::from(steps);
            let mut report = json!({"median_ms": median_ms, "steps": count, "device": device.to_string()});
            profile.into_iter().for_each(|profile| report["profile"] = profile.into());
            return Ok(writeln!(out, "{report}")?);
        }
        writeln!(out, "{:.2?} for each step, the median of {count} on {device}", median / steps)?;
        Ok(write!(out, "{}", profile.unwrap_or_default())?)
    }
}

/// From host memory to host memory.
#[inline]
fn step(model: &mut Model, x: &[Array], y: Option<&[Array]>) -> quadrel::Result<()> {
    match (x, y) {
        // One input and one target need no lists.
        ([x], None) => predict(model, &x.to_tensor(model.device())?),
        ([x], Some([y])) => train(model, &x.to_tensor(model.device())?, &y.to_tensor(model.device())?),
        (x, None) => predict(model, upload(x, model.device())?),
        (x, Some(y)) => train(model, upload(x, model.device())?, upload(y, model.device())?),
    }
}

#[inline]
fn train(model: &mut Model, x: impl Tensors, y: impl Tensors) -> quadrel::Result<()> {
    model.train_on_batch(x, y).map(|logs| _ = black_box(logs.loss))
}

#[inline]
fn predict(model: &Model, x: impl Tensors) -> quadrel::Result<()> {
    model.predict_all(x)?.iter().try_for_each(|output| match output.dtype() {
        DType::F32 => output.to_vec::<f32>().map(|values| _ = black_box(values)),
        _ => Array::from_tensor(output).map(|values| _ = black_box(values)),
    })
}

fn upload(arrays: &[Array], device: &Device) -> quadrel::Result<Outputs> {
    arrays.iter().map(|array| array.to_tensor(device)).collect()
}
