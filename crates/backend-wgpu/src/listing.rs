//! What a plan says of itself. Conversions depend on how the inputs came, so it tells of its last run.

use std::fmt;
use std::time::Duration;

use crate::layout::{Form, Layout};
use crate::plan::Step;

/// What a batch has dispatched.
#[derive(Default)]
pub struct Log {
    /// `None` stands for the next of the programs that it was asked to run.
    pub dispatches: Vec<Option<Conversion>>,
    /// One for each, if they are timed.
    pub times: Vec<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Conversion {
    pub to: Form,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The next program needs this of its tensors in another form than it has.
    Needed { tensor: usize, has: Form },
    /// [`Packing::AroundEveryProgram`](crate::Packing::AroundEveryProgram).
    Option,
    /// A copy to or from an application's texture or buffer, which no plan makes.
    Exchange,
}

#[derive(Default)]
pub struct Listing {
    /// Its times are totals.
    log: Log,
    /// How many runs in a row have had those dispatches.
    runs: u32,
}

impl Listing {
    /// Counts one run. The first, which compiles shaders, stands only until there is another.
    pub fn record(&mut self, log: Log) {
        self.runs = if log.dispatches == self.log.dispatches { self.runs.saturating_add(1) } else { 1 };
        match self.runs {
            1 | 2 => self.log = log,
            _ => self.log.times.iter_mut().zip(log.times).for_each(|(total, time)| *total += time),
        }
    }

    pub fn write(&self, steps: &[Step], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unconverted = vec![None; steps.len()];
        let (dispatches, mut done) = (if self.runs == 0 { &unconverted } else { &self.log.dispatches }, 0);
        for (index, dispatch) in dispatches.iter().enumerate() {
            if let Some(total) = self.log.times.get(index) {
                write!(f, "{:9.2} µs  ", (*total / (self.runs - 1).max(1)).as_secs_f64() * 1e6)?;
            }
            match dispatch {
                Some(conversion) => conversion.write(steps, done, f)?,
                None => writeln!(f, "{} ({})", steps[done].description, steps[done].program)?,
            }
            done += usize::from(dispatch.is_none());
        }
        Ok(())
    }
}

impl Conversion {
    /// For one that follows this many of the steps.
    fn write(self, steps: &[Step], done: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.to.layout == Layout::Packed { "pack" } else { "unpack" };
        write!(f, "{verb} {} elements", self.to.count)?;
        let Cause::Needed { tensor, has } = self.cause else {
            return writeln!(f, ": the options ask for that around every program");
        };
        let program = &steps[done].program;
        let needed =
            program.inputs.iter().chain(&program.outputs).nth(tensor).expect("the program has this tensor");
        let makes = |step: &&Step| step.program.outputs.iter().any(|output| output.value == needed.value);
        write!(
            f,
            ": the {program} needs `{}` {}, and ",
            program.source.tensors[tensor],
            described(needed.form)
        )?;
        match steps[..done].iter().rfind(makes) {
            Some(step) => writeln!(f, "the {} left it {}", step.program, described(has)),
            None => writeln!(f, "it came {}", described(has)),
        }
    }
}

fn described(form: Form) -> String {
    match form.layout {
        Layout::Packed => format!("packed in rows of {}", form.columns),
        Layout::Unpacked => "unpacked".into(),
    }
}
