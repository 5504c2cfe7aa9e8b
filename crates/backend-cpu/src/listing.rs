//! What a plan says of itself.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;

/// A line for each kernel.
#[derive(Default)]
pub struct Listing {
    /// Each with the number of steps up to its end.
    kernels: Vec<(String, usize)>,
    /// If the plan is timed: the number of runs, and each step's total.
    times: Option<Mutex<(u32, Vec<Duration>)>>,
}

impl Listing {
    pub fn new(timed: bool) -> Self {
        Self { kernels: Vec::new(), times: timed.then(Mutex::default) }
    }

    pub fn push(&mut self, description: String, steps: usize) {
        self.kernels.push((description, steps));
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
        for (description, end) in &self.kernels {
            if let Some((runs @ 1.., totals)) = times.as_deref() {
                let mean = totals[first..*end].iter().sum::<Duration>() / (runs - 1).max(1);
                write!(f, "{:9.2} µs  ", mean.as_secs_f64() * 1e6)?;
            }
            writeln!(f, "{description}")?;
            first = *end;
        }
        Ok(())
    }
}
