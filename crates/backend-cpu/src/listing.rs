//! What a plan says of itself.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::plan::CpuPlan;

pub enum Line {
    Kernel(String),
    /// The number of chunks, and the plan of each.
    Pipeline(usize, Arc<CpuPlan>),
}

/// A line for each kernel.
#[derive(Default)]
pub struct Listing {
    /// Each with the number of steps up to its end.
    kernels: Vec<(Line, usize)>,
    /// If the plan is timed: the number of runs, and each step's total.
    times: Option<Mutex<(u32, Vec<Duration>)>>,
}

impl Listing {
    pub fn new(timed: bool) -> Self {
        Self { kernels: Vec::new(), times: timed.then(Mutex::default) }
    }

    pub fn push(&mut self, line: Line, steps: usize) {
        self.kernels.push((line, steps));
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        self.times.is_some()
    }

    /// Counts one run. The first, which finds its memory cold, stands only until there is another.
    pub fn record(&self, steps: Vec<Duration>) {
        let Some(times) = &self.times else { return };
        let (runs, totals) = &mut *times.lock();
        match runs {
            0 | 1 => *totals = steps,
            _ => totals.iter_mut().zip(steps).for_each(|(total, time)| *total += time),
        }
        *runs = runs.saturating_add(1);
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (times, mut first) = (self.times.as_ref().map(Mutex::lock), 0);
        for (line, end) in &self.kernels {
            if let Some((runs @ 1.., totals)) = times.as_deref() {
                let mean = totals[first..*end].iter().sum::<Duration>() / (runs - 1).max(1);
                write!(f, "{:9.2} µs  ", mean.as_secs_f64() * 1e6)?;
            }
            match line {
                Line::Kernel(description) => writeln!(f, "{description}")?,
                Line::Pipeline(chunks, plan) => {
                    writeln!(f, "for each of {chunks} chunks:")?;
                    plan.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
                }
            }
            first = *end;
        }
        Ok(())
    }
}
