//! Layers that scale and shift features by fixed amounts. Each returns floats of the shape that it takes.

use quadrel_core_tensor::{DType, Error, Outputs, Result, Shape, Tensor, checked, untraced};

use crate::builtin::normalization::along;
use crate::{AxisList, Call, Forward, Init, Module, Numbers, Options, Weight, expect};

/// `x * scale + offset`. Each is one number, or one for each channel on the last axis.
#[derive(Module, Options)]
pub struct Rescaling {
    #[argument(into)]
    scale: Numbers,
    #[option(into, default = 0.0)]
    offset: Numbers,
}

impl Forward for Rescaling {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        call.keep_mask();

        let channels = &x.shape()[x.rank().saturating_sub(1)..];
        let y = x.cast(DType::F32) * constant(call, "scale", &self.scale, channels)?;
        Ok(if *self.offset == [0.0] { y } else { y + constant(call, "offset", &self.offset, channels)? }
            .into())
    }
}

/// `numbers` as a tensor whose shape is the end of `shape`.
fn constant(call: &Call<'_>, option: &str, numbers: &[f32], shape: &[usize]) -> Result<Tensor> {
    numbers.iter().try_for_each(|&number| expect::within(option, number, ..))?;
    if let [number] = *numbers {
        return Ok(Tensor::full([], number, call.device()));
    }
    let mut ends = (0..shape.len()).map(|first| Shape::from(&shape[first..]));
    let fitting = ends.find(|end| end.count() == numbers.len()).ok_or_else(|| {
        Error::argument(
            option,
            format_args!("one number, or one for each of {shape:?}"),
            format_args!("{numbers:?}"),
        )
    })?;
    Tensor::from_slice(numbers, fitting, call.device())
}

/// `(x - mean) / sqrt(variance)`, with statistics that are given or that [`adapt`](Self::adapt) measures.
///
/// Until then the mean is 0 and the variance 1.
#[derive(Module, Options)]
pub struct Normalization {
    /// The axis, or the axes, along which the statistics vary. With `[]` there is one mean for all elements.
    #[option(into, default = -1)]
    axis: AxisList,
    /// Whether to undo the normalization instead.
    #[option]
    invert: bool,
    #[option(hidden, key = "mean")]
    given_mean: Option<Numbers>,
    #[option(hidden, key = "variance")]
    given_variance: Option<Numbers>,
    #[option(hidden, default = Weight::non_trainable())]
    mean: Weight,
    #[option(hidden, default = Weight::non_trainable())]
    variance: Weight,
    /// How many elements each statistic was measured on.
    #[option(hidden, default = Weight::non_trainable())]
    count: Weight,
}

impl Normalization {
    /// The mean: one number, or one for each feature in row-major order. It needs a `variance` too.
    pub fn mean(self, mean: impl Into<Numbers>) -> Self {
        Self { given_mean: Some(mean.into()), ..self }
    }

    /// The variance, likewise.
    pub fn variance(self, variance: impl Into<Numbers>) -> Self {
        Self { given_variance: Some(variance.into()), ..self }
    }

    /// Replaces the statistics by those of `data`, which is `[samples, ...]`. Inside a model, reach the layer
    /// through [`Layer::module`](crate::Layer::module).
    pub fn adapt(&self, data: &Tensor) -> Result<()> {
        self.adapt_batches([Ok(data.clone())])
    }

    /// Like [`adapt`](Self::adapt), holding one batch at a time. After an error the statistics are as they were.
    pub fn adapt_batches(&self, batches: impl IntoIterator<Item = Result<Tensor>>) -> Result<()> {
        let adapt = || {
            if self.given_mean.is_some() || self.given_variance.is_some() {
                return Err(Error::op("adapt", "the layer was given its `mean` and `variance`"));
            }
            let mut total: Option<Moments> = None;
            for batch in batches {
                let Some(moments) = self.measure(&batch?)? else { continue };
                total = Some(total.into_iter().try_fold(moments, Moments::merged)?);
            }
            let Moments { mean, variance, count } =
                total.ok_or_else(|| Error::argument("data", "at least one sample", "none"))?;
            let finite = (mean.is_finite() & variance.is_finite()).all(..).to_scalar()?;
            expect::that(finite, "data", "finite numbers", format_args!("some that are not"))?;
            self.mean.assign(&mean)?;
            self.variance.assign(&variance)?;
            self.count.assign(&Tensor::full([], count as f32, mean.device()))
        };
        untraced(|| checked(adapt)).map_err(|error| error.in_layer("normalization"))
    }

    /// `None` for an empty batch.
    fn measure(&self, batch: &Tensor) -> Result<Option<Moments>> {
        batch.check()?;
        let kept = expect::feature_axes(batch, "axis", &self.axis)?;
        let others: Vec<_> = (0..batch.rank()).filter(|axis| !kept.contains(axis)).collect();
        let count = along(batch, &others).0.count() as f64;
        let moments =
            || Moments { mean: batch.mean(&others[..]), variance: batch.variance(&others[..]), count };
        Ok((count > 0.0).then(moments))
    }
}

struct Moments {
    mean: Tensor,
    variance: Tensor,
    count: f64,
}

impl Moments {
    /// Those of this batch and the `earlier` ones together.
    fn merged(self, earlier: Self) -> Result<Self> {
        let wanted = format_args!("batches with the same features, {}", earlier.mean.shape());
        expect::that(self.mean.shape() == earlier.mean.shape(), "data", wanted, self.mean.shape())?;
        let count = earlier.count + self.count;
        let (share, shift) = ((self.count / count) as f32, self.mean - &earlier.mean);
        let spread = self.variance - &earlier.variance + shift.square() * (1.0 - share);
        Ok(Self { mean: earlier.mean + shift * share, variance: earlier.variance + spread * share, count })
    }
}

impl Forward for Normalization {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let (features, layout) = along(x, &expect::feature_axes(x, "axis", &self.axis)?);
        call.keep_mask();

        let statistics = match (&self.given_mean, &self.given_variance) {
            (Some(mean), Some(variance)) => {
                variance.iter().try_for_each(|&variance| expect::within("variance", variance, 0.0..))?;
                [constant(call, "mean", mean, &features)?, constant(call, "variance", variance, &features)?]
            }
            (None, None) => {
                call.variable(&self.count, [], Init::Zeros)?;
                [
                    call.weight(&self.mean, &features, Init::Zeros)?,
                    call.weight(&self.variance, &features, Init::Ones)?,
                ]
            }
            _ => return Err(Error::argument("mean and variance", "both or neither", "one")),
        };
        let [mean, variance] = statistics.map(|statistic| statistic.broadcast_to(&features).reshape(&layout));
        let (x, stddev) = (x.cast(DType::F32), variance.sqrt().maximum(1e-7));
        Ok(if self.invert { x * stddev + mean } else { (x - mean) / stddev }.into())
    }
}
