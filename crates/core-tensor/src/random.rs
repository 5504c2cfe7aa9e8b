use std::f32::consts::SQRT_2;

use quadrel_graph::{Binary, DType, Error, Result, Shape, Spec};

use crate::{Device, Slice, Tensor, Variable};

/// `erf(2 / sqrt(2))`: the share of a normal distribution within two standard deviations.
const WITHIN_TWO_DEVIATIONS: f32 = 0.954_499_7;
const MANTISSA_BITS: u32 = 23;

/// A seeded source of random tensors.
///
/// Each element is a hash of the seed, the number of earlier draws and its own position. So it is the same
/// on any backend and any number of threads, and a replayed function draws anew on every call.
#[derive(Debug)]
pub struct Rng {
    /// Two words of seed, and the number of draws.
    state: Variable,
}

impl Rng {
    /// A generator that gives the same draws for the same seed.
    pub fn new(seed: u64, device: &Device) -> Result<Self> {
        Ok(Self { state: Variable::new(&Self::initial_state(seed, device))? })
    }

    /// Starts again, from another seed.
    pub fn reseed(&self, seed: u64) -> Result<()> {
        self.state.assign(&Self::initial_state(seed, self.state.device()))
    }

    /// An independent generator that will make the same draws as this one.
    pub fn copy(&self) -> Self {
        Self { state: self.state.copy() }
    }

    /// A generator that goes on from a copy of another's [`state`](Self::state).
    pub fn from_state(state: Variable) -> Self {
        Self { state }
    }

    /// The variable that holds the seed and the number of draws.
    pub fn state(&self) -> &Variable {
        &self.state
    }

    /// Uniform between 0 and 1, and never either.
    pub fn uniform(&self, shape: impl Into<Shape>) -> Tensor {
        let steps = 1 << MANTISSA_BITS;
        ((self.bits(shape.into()) & (steps - 1)).cast(DType::F32) + 0.5) * (1.0 / steps as f32)
    }

    /// Normal, with mean 0 and standard deviation 1.
    pub fn normal(&self, shape: impl Into<Shape>) -> Tensor {
        (self.uniform(shape) * 2.0 - 1.0).erf_inv() * SQRT_2
    }

    /// [`normal`](Self::normal), limited to two standard deviations either side.
    pub fn truncated_normal(&self, shape: impl Into<Shape>) -> Tensor {
        ((self.uniform(shape) * 2.0 - 1.0) * WITHIN_TWO_DEVIATIONS).erf_inv() * SQRT_2
    }

    /// True with the given probability.
    pub fn bernoulli(&self, shape: impl Into<Shape>, probability: f32) -> Tensor {
        // `uniform(shape) < probability`, without leaving the integers.
        let steps = 1 << MANTISSA_BITS;
        (self.bits(shape.into()) & (steps - 1))
            .less((f64::from(probability) * f64::from(steps) - 0.5).ceil() as i32)
    }

    /// Uniform integers from 0 up to `end`, which is excluded and must be positive.
    #[track_caller]
    pub fn integers(&self, shape: impl Into<Shape>, end: i32) -> Tensor {
        let bits = self.bits(shape.into());
        if end <= 0 {
            return bits.misused(Error::argument("end", "a positive number", end));
        }
        (bits & i32::MAX) % end
    }

    /// The integers from 0 up to `len`, in random order.
    pub fn permutation(&self, len: usize) -> Tensor {
        self.bits([len].into()).argsort(0)
    }

    fn bits(&self, shape: Shape) -> Tensor {
        let (state, device) = (self.state.value(), self.state.device());
        if i32::try_from(shape.count()).is_err() {
            let error = Error::argument("shape", format_args!("at most {} random values", i32::MAX), &shape);
            return Tensor::faulty(device, Spec::new([], DType::I32), error);
        }
        let (seed, draws) = (state.slice(..2), state.slice(2));
        let key = hash(&hash(&draws, &seed), &seed.slice(Slice::from(..).step(-1)));
        let bits = hash(&hash(&Tensor::arange(shape.count(), device), &key.slice(0)), &key.slice(1));
        match self.state.assign(&(state + Tensor::arange(3, device).equal(2).cast(DType::I32))) {
            Ok(()) => bits.reshape(&shape),
            Err(error) => Tensor::faulty(device, Spec::new(shape, DType::I32), error),
        }
    }

    fn initial_state(seed: u64, device: &Device) -> Tensor {
        // Spreads small seeds over both words, and keeps 0 off the hash's fixed point.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let seed = seed.wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
        Tensor::new([seed as i32, (seed >> 32) as i32, 0], device)
    }
}

fn hash(a: &Tensor, b: &Tensor) -> Tensor {
    a.binary(Binary::Hash, b)
}
