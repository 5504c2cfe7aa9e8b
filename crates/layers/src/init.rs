use std::fmt;
use std::sync::Arc;

use quadrel_core_tensor::{Device, Error, Result, Rng, Shape, Tensor, checked};

use crate::expect;

/// The standard deviation of a unit normal distribution that is cut off at two.
const TRUNCATED_DEVIATION: f32 = 0.879_625_7;

/// How a weight gets its first value. Names and formulas are those of Keras's initializers.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are Keras's arguments")]
pub enum Init {
    /// All zeros.
    Zeros,
    /// All ones.
    Ones,
    /// One value everywhere.
    Constant(f32),
    /// This tensor, broadcast to the weight's shape. The layer keeps it, so
    /// [`Weight::new`](crate::Weight::new) suits a large one better.
    Tensor(Tensor),
    /// A matrix with `gain` on its diagonal.
    Identity { gain: f32 },
    /// `gain` times a random matrix whose columns are orthonormal, or whose rows are if they are fewer. All
    /// axes but the last count as rows.
    Orthogonal { gain: f32 },
    /// Uniform between two values.
    RandomUniform { min: f32, max: f32 },
    /// Normal.
    RandomNormal { mean: f32, stddev: f32 },
    /// Normal, within two standard deviations of the mean.
    TruncatedNormal { mean: f32, stddev: f32 },
    /// Centred on zero, with a variance of `scale / fan`.
    VarianceScaling { scale: f32, fan: Fan, distribution: Distribution },
    /// Uniform, with a variance of `2 / (inputs + outputs)`.
    GlorotUniform,
    /// Truncated normal, with a variance of `2 / (inputs + outputs)`.
    GlorotNormal,
    /// Uniform, with a variance of `2 / inputs`.
    HeUniform,
    /// Truncated normal, with a variance of `2 / inputs`.
    HeNormal,
    /// Uniform, with a variance of `1 / inputs`.
    LecunUniform,
    /// Truncated normal, with a variance of `1 / inputs`.
    LecunNormal,
    /// What [`Init::custom`] makes.
    Custom(Sampler),
}

/// The function of an [`Init::Custom`].
#[derive(Clone)]
pub struct Sampler(Arc<SamplerFunction>);

type SamplerFunction = dyn Fn(&Shape, &Rng) -> Tensor + Send + Sync;

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Which connections [`Init::VarianceScaling`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// Those into a unit.
    In,
    /// Those out of a unit.
    Out,
    /// The mean of the two.
    Average,
}

/// What [`Init::VarianceScaling`] draws from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Uniform.
    Uniform,
    /// Normal.
    Normal,
    /// Normal, cut off at two standard deviations and widened to make up for that.
    TruncatedNormal,
}

impl Init {
    /// An initializer of your own: `Init::custom(|shape, rng| rng.uniform(shape).log())`.
    pub fn custom(sample: impl Fn(&Shape, &Rng) -> Tensor + Send + Sync + 'static) -> Self {
        Self::Custom(Sampler(Arc::new(sample)))
    }

    /// A tensor of this shape. The same seed gives the same values.
    pub fn sample(&self, shape: &Shape, seed: u64, device: &Device) -> Result<Tensor> {
        self.sample_with_fans(shape, None, seed, device)
    }

    /// `fans` are the weight's numbers of inputs and outputs, if they do not follow from its shape.
    pub(crate) fn sample_with_fans(
        &self,
        shape: &Shape,
        fans: Option<[f32; 2]>,
        seed: u64,
        device: &Device,
    ) -> Result<Tensor> {
        use Distribution::{Normal, TruncatedNormal, Uniform};

        self.validate(shape)?;
        let rng = || Rng::new(seed, device);
        let scaling = |scale, fan, distribution| {
            Self::VarianceScaling { scale, fan, distribution }.sample_with_fans(shape, fans, seed, device)
        };
        Ok(match *self {
            Self::Zeros => Tensor::zeros(shape, device),
            Self::Ones => Tensor::ones(shape, device),
            Self::Constant(value) => Tensor::full(shape, value, device),
            Self::Tensor(ref value) => fitted(value, shape, device)?,
            Self::Custom(Sampler(ref sample)) => {
                fitted(&checked(|| Ok(sample(shape, &rng()?)))?, shape, device)?
            }
            Self::Identity { gain } => Tensor::arange(shape[0], device).one_hot(shape[1]) * gain,
            Self::Orthogonal { gain } => orthogonal(shape, &rng()?)? * gain,
            Self::RandomUniform { min, max } => rng()?.uniform(shape) * (max - min) + min,
            Self::RandomNormal { mean, stddev } => rng()?.normal(shape) * stddev + mean,
            Self::TruncatedNormal { mean, stddev } => rng()?.truncated_normal(shape) * stddev + mean,
            Self::VarianceScaling { scale, fan, distribution } => {
                let stddev = (scale / fan.of(fans.unwrap_or_else(|| usual_fans(shape))).max(1.0)).sqrt();
                match distribution {
                    Uniform => (rng()?.uniform(shape) - 0.5) * (stddev * 12f32.sqrt()),
                    Normal => rng()?.normal(shape) * stddev,
                    TruncatedNormal => rng()?.truncated_normal(shape) * (stddev / TRUNCATED_DEVIATION),
                }
            }
            Self::GlorotUniform => scaling(1.0, Fan::Average, Uniform)?,
            Self::GlorotNormal => scaling(1.0, Fan::Average, TruncatedNormal)?,
            Self::HeUniform => scaling(2.0, Fan::In, Uniform)?,
            Self::HeNormal => scaling(2.0, Fan::In, TruncatedNormal)?,
            Self::LecunUniform => scaling(1.0, Fan::In, Uniform)?,
            Self::LecunNormal => scaling(1.0, Fan::In, TruncatedNormal)?,
        })
    }

    fn validate(&self, shape: &Shape) -> Result<()> {
        let (valid, wanted) = match *self {
            Self::Identity { gain } => (shape.rank() == 2 && gain.is_finite(), "a matrix, and a finite gain"),
            Self::Orthogonal { gain } => {
                (shape.rank() >= 2 && gain.is_finite(), "at least two axes, and a finite gain")
            }
            Self::RandomUniform { min, max } => {
                ((max - min).is_finite() && min <= max, "finite bounds in order")
            }
            Self::RandomNormal { mean, stddev } | Self::TruncatedNormal { mean, stddev } => {
                ((mean + stddev).is_finite() && stddev >= 0.0, "a finite mean, and a deviation of at least 0")
            }
            Self::VarianceScaling { scale, .. } => (scale.is_finite() && scale > 0.0, "a positive scale"),
            _ => return Ok(()),
        };
        valid
            .then_some(())
            .ok_or_else(|| Error::argument("initializer", wanted, format_args!("{self:?} for shape {shape}")))
    }
}

/// A value that the user gave, as a weight of this shape.
fn fitted(value: &Tensor, shape: &Shape, device: &Device) -> Result<Tensor> {
    value.check()?;
    let fits = value.dtype().is_float() && value.shape().broadcast(shape).as_ref() == Some(shape);
    let wanted = format_args!("floats that broadcast to {shape}");
    expect::that(fits, "initializer", wanted, format_args!("{}", value.spec()))?;
    Ok(value.to_device(device).broadcast_to(shape))
}

/// The orthogonal matrix nearest to a normal one. It is as uniformly distributed as the Q of a QR
/// decomposition, and the Newton-Schulz iteration finds it by products alone.
fn orthogonal(shape: &Shape, rng: &Rng) -> Result<Tensor> {
    const MAX_ROUNDS: usize = 100;

    let [rows, columns, _] = shape.around(shape.rank() - 1..shape.rank());
    let (long, short) = (rows.max(columns), rows.min(columns));
    // The iteration needs singular values below the root of 3. This leaves them below 1.
    let mut x = rng.normal([long, short]) / ((long as f32).sqrt() + (short as f32).sqrt() + 4.0);
    x.check()?;
    let identity = Tensor::eye(short, x.device());
    for _ in 0..MAX_ROUNDS {
        let defect = &identity - x.matmul_transposed(&x, true, false);
        x = x.matmul(&defect) * 0.5 + x;
        // A round squares the defect.
        if defect.count() == 0 || defect.abs().max(..).to_scalar::<f32>()? < 2e-5 {
            break;
        }
    }
    Ok(if rows < columns { x.t() } else { x }.reshape(shape))
}

/// A kernel's last two axes are its inputs and outputs, and any others its receptive field.
fn usual_fans(shape: &[usize]) -> [f32; 2] {
    match *shape {
        [] => [1.0; 2],
        [len] => [len as f32; 2],
        [ref field @ .., inputs, outputs] => {
            let field: f32 = field.iter().map(|&len| len as f32).product();
            [field * inputs as f32, field * outputs as f32]
        }
    }
}

impl Fan {
    fn of(self, [inputs, outputs]: [f32; 2]) -> f32 {
        match self {
            Self::In => inputs,
            Self::Out => outputs,
            Self::Average => (inputs + outputs) / 2.0,
        }
    }
}
