//! Shows how `fit` is doing: a bar on a terminal, and only each epoch's closing line anywhere else.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use quadrel_core_tensor::Result;

use crate::Logs;

const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress {
    title: String,
    started: Instant,
    /// With the time of its last redraw.
    bar: Option<(ProgressBar, Instant)>,
}

impl Progress {
    pub fn start(epoch: usize, epochs: usize, steps: Option<usize>) -> Self {
        let width = epochs.to_string().len();
        let (title, started) = (format!("Epoch {:>width$}/{epochs}", epoch + 1), Instant::now());
        let bar = io::stdout().is_terminal().then(|| {
            let style = ProgressStyle::with_template(match steps {
                Some(_) => "{prefix} {bar:20.green/dim} {pos}/{len} {eta} - {wide_msg}",
                None => "{prefix} {pos} steps - {wide_msg}",
            });
            let bar =
                ProgressBar::with_draw_target(steps.map(|steps| steps as u64), ProgressDrawTarget::stdout())
                    .with_style(style.expect("the template is valid").progress_chars("━━─"))
                    .with_prefix(title.clone())
                    .with_finish(ProgressFinish::AndClear);
            (bar, started)
        });
        Self { title, started, bar }
    }

    /// `logs` is called only when the bar is redrawn, since it waits for the device.
    pub fn advance(&mut self, done: usize, logs: impl FnOnce() -> Result<Logs>) -> Result<()> {
        if let Some((bar, drawn)) = &mut self.bar
            && drawn.elapsed() >= REDRAW
        {
            *drawn = Instant::now();
            bar.set_position(done as u64);
            bar.set_message(logs()?.to_string());
        }
        Ok(())
    }

    pub fn finish(self, steps: usize, logs: &Logs) {
        let Self { title, started, bar } = self;
        drop(bar);
        let elapsed = started.elapsed();
        let each = elapsed.div_f64(steps.max(1) as f64);
        // A closed pipe is no reason to stop training.
        let _ = writeln!(io::stdout(), "{title} - {steps} steps in {elapsed:.1?} ({each:.0?} each) - {logs}");
    }
}
