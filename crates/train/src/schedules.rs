//! Learning rates that follow the step count. They are tensor code, so they run inside the compiled step.

use std::any::Any;
use std::f32::consts::PI;
use std::fmt;
use std::sync::Arc;

use quadrel_core_tensor::{Error, Result, Tensor};

use crate::options;
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};

/// A learning rate for each step. A closure `|step: &Tensor| -> Tensor` is one too.
pub trait LearningRateSchedule: Any + Send + Sync {
    /// The rates at these steps, which are floats that count from 0.
    fn at(&self, step: &Tensor) -> Tensor;

    /// Checks its options.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync + 'static> LearningRateSchedule for F {
    fn at(&self, step: &Tensor) -> Tensor {
        self(step)
    }
}

/// What an optimizer takes as its learning rate. Numbers and schedules convert to it.
#[derive(Clone)]
pub enum LearningRate {
    /// It stays until it is set.
    Constant(f32),
    /// It is computed in each step.
    Schedule(Arc<dyn LearningRateSchedule>),
}

impl LearningRate {
    pub(crate) fn validate(&self) -> Result<()> {
        match self {
            Self::Constant(rate) => in_range("learning_rate", *rate, NOT_NEGATIVE),
            Self::Schedule(schedule) => schedule.validate(),
        }
    }
}

impl From<f32> for LearningRate {
    fn from(rate: f32) -> Self {
        Self::Constant(rate)
    }
}

impl From<f64> for LearningRate {
    fn from(rate: f64) -> Self {
        Self::Constant(rate as f32)
    }
}

impl<S: LearningRateSchedule> From<S> for LearningRate {
    fn from(schedule: S) -> Self {
        Self::Schedule(Arc::new(schedule))
    }
}

impl fmt::Debug for LearningRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(rate) => rate.fmt(f),
            Self::Schedule(_) => f.write_str("a schedule"),
        }
    }
}

options! {
    /// Multiplies the rate by `decay_rate` every `decay_steps`.
    ExponentialDecay(initial_learning_rate: f32, decay_steps: usize, decay_rate: f32) {
        /// Whether it falls in jumps.
        staircase: bool = false,
    }
}

impl LearningRateSchedule for ExponentialDecay {
    fn at(&self, step: &Tensor) -> Tensor {
        power(self.decay_rate, &periods(step, self.decay_steps, self.staircase)) * self.initial_learning_rate
    }

    fn validate(&self) -> Result<()> {
        validate_start(self.initial_learning_rate, self.decay_steps)?;
        in_range("decay_rate", self.decay_rate, NOT_NEGATIVE)
    }
}

options! {
    /// Divides the rate by `1 + decay_rate * step / decay_steps`.
    InverseTimeDecay(initial_learning_rate: f32, decay_steps: usize, decay_rate: f32) {
        /// Whether it falls in jumps.
        staircase: bool = false,
    }
}

impl LearningRateSchedule for InverseTimeDecay {
    fn at(&self, step: &Tensor) -> Tensor {
        self.initial_learning_rate / (periods(step, self.decay_steps, self.staircase) * self.decay_rate + 1.0)
    }

    fn validate(&self) -> Result<()> {
        validate_start(self.initial_learning_rate, self.decay_steps)?;
        in_range("decay_rate", self.decay_rate, NOT_NEGATIVE)
    }
}

options! {
    /// The first value up to and including the first boundary, the second up to the second, and so on.
    PiecewiseConstantDecay(
        boundaries: Vec<usize> as impl Into<Vec<usize>>,
        values: Vec<f32> as impl Into<Vec<f32>>
    ) {}
}

impl LearningRateSchedule for PiecewiseConstantDecay {
    fn at(&self, step: &Tensor) -> Tensor {
        let first = step.zeros_like() + self.values.first().copied().unwrap_or(f32::NAN);
        let later = self.boundaries.iter().zip(self.values.iter().skip(1));
        later.fold(first, |rate, (&boundary, &value)| step.greater(boundary as f32).select(value, rate))
    }

    fn validate(&self) -> Result<()> {
        let Self { boundaries, values } = self;
        if values.len() != boundaries.len() + 1 {
            let wanted = format_args!("{}, one more than there are boundaries", boundaries.len() + 1);
            return Err(Error::argument("values", wanted, values.len()));
        }
        if !boundaries.is_sorted() {
            return Err(Error::argument("boundaries", "ascending steps", format_args!("{boundaries:?}")));
        }
        values.iter().try_for_each(|&value| in_range("values", value, NOT_NEGATIVE))
    }
}

options! {
    /// Falls to `end_learning_rate` over `decay_steps`.
    PolynomialDecay(initial_learning_rate: f32, decay_steps: usize) {
        /// Where it ends.
        end_learning_rate: f32 = 1e-4,
        /// 1 gives a straight line.
        power: f32 = 1.0,
        /// Whether it rises again at each multiple of `decay_steps`, to fall more slowly.
        cycle: bool = false,
    }
}

impl LearningRateSchedule for PolynomialDecay {
    fn at(&self, step: &Tensor) -> Tensor {
        let periods = periods(step, self.decay_steps, false);
        let done = if self.cycle { &periods / periods.ceil().maximum(1.0) } else { periods.minimum(1.0) };
        (1.0 - done).pow(self.power) * (self.initial_learning_rate - self.end_learning_rate)
            + self.end_learning_rate
    }

    fn validate(&self) -> Result<()> {
        validate_start(self.initial_learning_rate, self.decay_steps)?;
        in_range("end_learning_rate", self.end_learning_rate, NOT_NEGATIVE)?;
        in_range("power", self.power, NOT_NEGATIVE)
    }
}

options! {
    /// Falls along half a cosine over `decay_steps`, optionally after a linear warm-up.
    CosineDecay(initial_learning_rate: f32, decay_steps: usize) {
        /// The share of the rate that is left at the end.
        alpha: f32 = 0.0,
        /// The rate that the warm-up rises to, and the decay starts from.
        warmup_target: Option<f32> as f32 = None,
        /// How long the warm-up takes.
        warmup_steps: usize = 0,
    }
}

impl LearningRateSchedule for CosineDecay {
    fn at(&self, step: &Tensor) -> Tensor {
        let (start, warmup) = (self.initial_learning_rate, self.warmup_steps as f32);
        let peak = self.warmup_target.unwrap_or(start);
        let done = periods(&(step - warmup), self.decay_steps, false).minimum(1.0);
        let decayed = (half_cosine(&done) * (1.0 - self.alpha) + self.alpha) * peak;
        step.less(warmup).select(step / warmup.max(1.0) * (peak - start) + start, decayed)
    }

    fn validate(&self) -> Result<()> {
        validate_start(self.initial_learning_rate, self.decay_steps)?;
        in_range("alpha", self.alpha, NOT_NEGATIVE)?;
        match self.warmup_target {
            Some(target) => in_range("warmup_target", target, NOT_NEGATIVE),
            None if self.warmup_steps == 0 => Ok(()),
            None => Err(Error::argument("warmup_target", "a rate, since `warmup_steps` is set", "none")),
        }
    }
}

options! {
    /// Cosine decay that starts again and again (Loshchilov and Hutter, 2016).
    CosineDecayRestarts(initial_learning_rate: f32, first_decay_steps: usize) {
        /// How much longer each period is than the last.
        t_mul: f32 = 2.0,
        /// How much higher each period starts than the last.
        m_mul: f32 = 1.0,
        /// The share of the first rate that is left at the end of a period.
        alpha: f32 = 0.0,
    }
}

impl LearningRateSchedule for CosineDecayRestarts {
    fn at(&self, step: &Tensor) -> Tensor {
        let elapsed = periods(step, self.first_decay_steps, false);
        let (restarts, done) = if self.t_mul == 1.0 {
            (elapsed.floor(), &elapsed - elapsed.floor())
        } else {
            // The length that a period would have if it began now. Devices round a logarithm differently, and
            // the margin keeps a restart that falls exactly on a step from coming one step late.
            let grown = elapsed * (self.t_mul - 1.0) + 1.0;
            let restarts = (grown.log() / self.t_mul.ln() * (1.0 + 4.0 * f32::EPSILON)).floor();
            let done = (grown / power(self.t_mul, &restarts) - 1.0) / (self.t_mul - 1.0);
            (restarts, done)
        };
        (half_cosine(&done) * power(self.m_mul, &restarts) * (1.0 - self.alpha) + self.alpha)
            * self.initial_learning_rate
    }

    fn validate(&self) -> Result<()> {
        in_range("initial_learning_rate", self.initial_learning_rate, NOT_NEGATIVE)?;
        in_range("first_decay_steps", self.first_decay_steps, 1..)?;
        // Shrinking periods add up to a finite time, after which there would be no rate.
        in_range("t_mul", self.t_mul, 1.0..f32::INFINITY)?;
        in_range("m_mul", self.m_mul, POSITIVE)?;
        in_range("alpha", self.alpha, NOT_NEGATIVE)
    }
}

fn periods(step: &Tensor, length: usize, whole: bool) -> Tensor {
    let periods = step / length as f32;
    if whole { periods.floor() } else { periods }
}

pub(crate) fn power(base: f32, exponent: &Tensor) -> Tensor {
    Tensor::full([], base, exponent.device()).pow(exponent)
}

/// From 1 at 0 to 0 at 1.
fn half_cosine(done: &Tensor) -> Tensor {
    ((done * PI).cos() + 1.0) * 0.5
}

fn validate_start(initial_learning_rate: f32, decay_steps: usize) -> Result<()> {
    in_range("initial_learning_rate", initial_learning_rate, NOT_NEGATIVE)?;
    in_range("decay_steps", decay_steps, 1..)
}
