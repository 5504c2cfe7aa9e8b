use quadrel_core_tensor::{Error, Outputs, Result, Shape};

use crate::{Call, Forward, Init, Module, Weight, expect};

/// Gives each feature mean 0 and variance 1, then a learned scale and offset.
///
/// In training it uses the batch's statistics and updates its moving ones. Otherwise, and whenever it is frozen,
/// it uses the moving ones. Takes `[batch, ..., features]` and returns the same shape.
#[derive(Module)]
pub struct BatchNormalization {
    axis: isize,
    momentum: f32,
    epsilon: f32,
    gamma: Option<Weight>,
    beta: Option<Weight>,
    moving_mean: Weight,
    moving_variance: Weight,
    gamma_initializer: Init,
    beta_initializer: Init,
}

impl Default for BatchNormalization {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchNormalization {
    /// With Keras's defaults.
    pub fn new() -> Self {
        Self {
            axis: -1,
            momentum: 0.99,
            epsilon: 1e-3,
            gamma: Some(Weight::default()),
            beta: Some(Weight::default()),
            moving_mean: Weight::non_trainable(),
            moving_variance: Weight::non_trainable(),
            gamma_initializer: Init::Ones,
            beta_initializer: Init::Zeros,
        }
    }

    /// The axis of the features, by default the last.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// The share of the moving statistics that each step keeps, by default 0.99.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance, by default 0.001.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Whether it learns a scale, `gamma`.
    pub fn scale(self, scale: bool) -> Self {
        Self { gamma: scale.then(Weight::default), ..self }
    }

    /// Whether it learns an offset, `beta`.
    pub fn center(self, center: bool) -> Self {
        Self { beta: center.then(Weight::default), ..self }
    }

    /// The scale's first value, by default ones.
    pub fn gamma_initializer(self, gamma_initializer: Init) -> Self {
        Self { gamma_initializer, ..self }
    }

    /// The offset's first value, by default zeros.
    pub fn beta_initializer(self, beta_initializer: Init) -> Self {
        Self { beta_initializer, ..self }
    }
}

impl Forward for BatchNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        call.keep_mask();
        expect::floats(x, 2.., "batch, ..., features")?;
        if !(0.0..=1.0).contains(&self.momentum) {
            return Err(Error::argument("momentum", "a number from 0 to 1", self.momentum));
        }
        if !(0.0..f32::INFINITY).contains(&self.epsilon) {
            return Err(Error::argument("epsilon", "a finite number of at least 0", self.epsilon));
        }
        let axis = expect::feature_axis(x, "axis", self.axis)?;
        let others: Vec<_> = (0..x.rank()).filter(|&other| other != axis).collect();
        let along_axis: Shape =
            (axis..x.rank()).map(|own| if own == axis { x.dim(axis) } else { 1 }).collect();

        let features = [x.dim(axis)];
        let optional = |weight: &Option<Weight>, init| {
            weight.as_ref().map(|it| call.weight(it, features, init)).transpose()
        };
        let (gamma, beta) = (
            optional(&self.gamma, self.gamma_initializer.clone())?,
            optional(&self.beta, self.beta_initializer.clone())?,
        );
        let moving_mean = call.variable(&self.moving_mean, features, Init::Zeros)?;
        let moving_variance = call.variable(&self.moving_variance, features, Init::Ones)?;

        let (mean, variance) = if call.training() && call.trainable() {
            let (mean, variance) = (x.mean(&others[..]), x.variance(&others[..]));
            moving_mean.update(|old| old * self.momentum + &mean * (1.0 - self.momentum))?;
            moving_variance.update(|old| old * self.momentum + &variance * (1.0 - self.momentum))?;
            (mean, variance)
        } else {
            (moving_mean.value(), moving_variance.value())
        };

        let scale = gamma.into_iter().fold((variance + self.epsilon).rsqrt(), |scale, gamma| scale * gamma);
        let scaled = (x - mean.reshape(&along_axis)) * scale.reshape(&along_axis);
        Ok(beta.into_iter().fold(scaled, |y, beta| y + beta.reshape(&along_axis)).into())
    }
}
