use quadrel_core_tensor::{DType, Outputs, Result, Shape, Tensor, Variable};

use super::normalization::{along, standardizing};
use crate::config::{Setting, Value};
use crate::field::plain;
use crate::masks::covering;
use crate::{Call, Config, Configurable, Forward, Init, Module, Options, Weight, expect};

standardizing! {
    /// Gives each feature mean 0 and variance 1, then a learned scale and offset.
    ///
    /// In training it uses the statistics of the batch's unmasked elements, and updates its moving ones. Otherwise,
    /// and whenever it is frozen, it uses the moving ones. Takes `[batch, ..., features]` and returns the same shape.
    pub struct BatchNormalization {
        /// The axis of the features.
        #[option(default = -1)]
        axis: isize,
        /// The share of the moving statistics that each step keeps.
        #[option(default = 0.99)]
        momentum: f32,
        /// Whether training corrects the batch's statistics toward moving ones: batch renormalization.
        #[option(rare)]
        renorm: bool,
        /// The limits of that correction. By default there are none.
        #[option(rare)]
        renorm_clipping: RenormClipping,
        /// The `momentum` of the statistics that it corrects toward.
        #[option(rare, default = 0.99)]
        renorm_momentum: f32,
        /// Whether the moving variance of images and volumes follows the unbiased variance, as in Keras 2.
        #[option(own)]
        bessel_correction: bool,
        #[option(statistic)]
        moving_mean: Weight,
        #[option(statistic)]
        moving_variance: Weight,
        #[option(hidden, default = Weight::non_trainable())]
        moving_stddev: Weight,
        #[option(hidden, default = Weight::non_trainable())]
        renorm_mean: Weight,
        #[option(hidden, default = Weight::non_trainable())]
        renorm_stddev: Weight,
    }
}

/// The limits of the correction `r * x + d` that batch renormalization applies to a standardized `x`.
#[derive(Clone, Copy, Debug, PartialEq, Options)]
pub struct RenormClipping {
    /// The least `r`.
    #[option(rare, default = 0.0)]
    rmin: f32,
    /// The greatest `r`.
    #[option(rare, default = f32::INFINITY)]
    rmax: f32,
    /// The greatest `|d|`.
    #[option(rare, default = f32::INFINITY)]
    dmax: f32,
}

plain!(RenormClipping);

impl Setting for RenormClipping {
    fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
        let mut config = Config::of(value)?;
        let limits = Self::from_config(&mut config)?;
        config.finish().map(|()| limits)
    }

    fn write(&self, _: &Config<'_>) -> Result<Value> {
        let mut config = Config::default();
        self.to_config(&mut config).map(|()| config.into())
    }
}

impl Forward for BatchNormalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, 2.., "batch, ..., features")?;
        expect::within("momentum", self.momentum, 0.0..=1.0)?;
        let axis = expect::feature_axis(x, "axis", self.axis)?;
        call.keep_mask();

        let (features, layout) = along(x, &[axis]);
        let [gamma, beta] = self.affine(call, &features, &layout)?;
        let moving_mean = call.variable(&self.moving_mean, &features, Init::Zeros)?;
        let moving_variance = call.variable(&self.moving_variance, &features, Init::Ones)?;
        let renorm =
            self.renorm.then(|| self.renorm_variables(call, moving_mean, moving_variance)).transpose()?;
        let normalize = |mean: &Tensor, variance: &Tensor, [gamma, beta]: [Option<Tensor>; 2]| {
            let scale =
                gamma.into_iter().fold((variance.reshape(&layout) + self.epsilon).rsqrt(), |a, b| a * b);
            beta.into_iter().fold((x - mean.reshape(&layout)) * scale, |y, beta| y + beta)
        };
        // An empty batch has no statistics.
        if !call.training() || !call.trainable() || x.count() == 0 {
            return Ok(normalize(&moving_mean.value(), &moving_variance.value(), [gamma, beta]).into());
        }

        let others: Vec<_> = (0..x.rank()).filter(|&other| other != axis).collect();
        let track = |mean: &Tensor, variance: &Tensor| {
            follow(moving_mean, mean, self.momentum).and(follow(moving_variance, variance, self.momentum))
        };
        let mask = call.mask(x);
        if mask.is_none() && renorm.is_none() {
            let standard = x.standardize(&others[..], self.epsilon, gamma.as_ref(), beta.as_ref());
            let (count, mut variance) = (x.count() / x.dim(axis), standard.variance);
            if self.bessel_correction && (4..=5).contains(&x.rank()) && [1, x.rank() - 1].contains(&axis) {
                variance *= count as f32 / (count - 1).max(1) as f32;
            }
            return track(&standard.mean, &variance).map(|()| standard.values.into());
        }

        let (mean, variance) = moments(x, mask, &others);
        let Some(renorm) = renorm else {
            return track(&mean, &variance).map(|()| normalize(&mean, &variance, [gamma, beta]).into());
        };
        let correction = self.renormalize(renorm, [moving_mean, moving_variance], &mean, &variance)?;
        let [r, d] = correction.map(|it| gamma.iter().fold(it.reshape(&layout), |it, gamma| it * gamma));
        Ok(normalize(&mean, &variance, [Some(r), Some(beta.into_iter().fold(d, |d, beta| d + beta))]).into())
    }
}

/// The mean and the variance of the unmasked elements, for each feature.
fn moments(x: &Tensor, mask: Option<Tensor>, others: &[usize]) -> (Tensor, Tensor) {
    let Some(mask) = mask.map(|mask| covering(&mask, x.rank())) else {
        return (x.mean(others), x.variance(others));
    };
    let count = mask.cast(DType::F32).broadcast_to(x.shape()).sum_keep_dims(others) + 1e-7;
    let average = |x: &Tensor| x.sum_keep_dims(others) / &count;
    let mean = average(&mask.select(x, 0.0));
    (mean.flatten(), average(&mask.select(x - &mean, 0.0).square()).flatten())
}

impl BatchNormalization {
    /// `moving_stddev`, `renorm_mean` and `renorm_stddev`, which start where the moving statistics do.
    fn renorm_variables(
        &self,
        call: &Call<'_>,
        mean: &Variable,
        variance: &Variable,
    ) -> Result<[&Variable; 3]> {
        let RenormClipping { rmin, rmax, dmax } = self.renorm_clipping;
        let ordered = rmin <= rmax && dmax >= 0.0;
        expect::that(ordered, "renorm_clipping", "rmin <= rmax and dmax >= 0", self.renorm_clipping)?;
        expect::within("renorm_momentum", self.renorm_momentum, 0.0..=1.0)?;
        let starting = |weight, source: &Variable, change: fn(&Tensor) -> Tensor| {
            let source = source.share();
            call.variable(weight, mean.shape(), Init::custom(move |_, _| change(&source.value())))
        };
        Ok([
            starting(&self.moving_stddev, variance, Tensor::sqrt)?,
            starting(&self.renorm_mean, mean, Tensor::clone)?,
            starting(&self.renorm_stddev, variance, Tensor::sqrt)?,
        ])
    }

    /// Updates the statistics, and gives the correction's `r` and `d`, which gradients treat as constants.
    fn renormalize(
        &self,
        [moving_stddev, renorm_mean, renorm_stddev]: [&Variable; 3],
        [moving_mean, moving_variance]: [&Variable; 2],
        mean: &Tensor,
        variance: &Tensor,
    ) -> Result<[Tensor; 2]> {
        let RenormClipping { rmin, rmax, dmax } = self.renorm_clipping;
        let (stddev, target) =
            ((variance + self.epsilon).sqrt(), renorm_stddev.value().maximum(self.epsilon.sqrt()));
        let (r, d) =
            ((&stddev / &target).clip(rmin, rmax), ((mean - renorm_mean.value()) / target).clip(-dmax, dmax));

        follow(renorm_mean, mean, self.renorm_momentum)?;
        follow(renorm_stddev, &stddev, self.renorm_momentum)?;
        follow(moving_mean, mean, self.momentum)?;
        follow(moving_stddev, &stddev, self.momentum)?;
        moving_variance.assign(&(moving_stddev.value().square() - self.epsilon).relu())?;
        Ok([r.stop_gradient(), d.stop_gradient()])
    }
}

/// Moves a moving average toward `value`.
fn follow(average: &Variable, value: &Tensor, momentum: f32) -> Result<()> {
    average.update(|old| old * momentum + value.flatten() * (1.0 - momentum))
}
