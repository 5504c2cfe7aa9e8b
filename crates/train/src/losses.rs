//! What training minimizes.
//!
//! As in Keras, a cross-entropy that follows a softmax or a sigmoid is computed from the logits, so it stays
//! accurate when a probability rounds to 0 or 1. Other probabilities are clipped at 1e-7.

use quadrel_core_tensor::{Error, Result, Tensor, checked};

use crate::targets;

const EPSILON: f32 = 1e-7;

/// A measure of how wrong predictions are. A closure `|y_true, y_pred| -> Result<Tensor>` is one too.
pub trait Loss: Send + Sync + 'static {
    /// The loss of each sample.
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor>;

    /// Checks the values of the targets before any weight moves. `classes` is the length of the predictions'
    /// last axis, where that is known.
    fn check_targets(&self, _y_true: &Tensor, _classes: Option<usize>) -> Result<()> {
        Ok(())
    }

    /// The mean loss, as a scalar.
    fn compute(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        checked(|| Ok(self.per_sample(y_true, y_pred)?.mean(..)))
    }
}

impl<F: Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static> Loss for F {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        self(y_true, y_pred)
    }
}

/// The mean of the squared differences.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MeanSquaredError {}

impl MeanSquaredError {
    /// It has no options.
    pub fn new() -> Self {
        Self {}
    }
}

impl Loss for MeanSquaredError {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        Ok(mean_over_features((y_pred - targets::dense(y_true, y_pred)?).square()))
    }
}

macro_rules! crossentropy {
    ($(#[$doc:meta])* $name:ident $({ $smoothing:ident })?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name {
            from_logits: bool,
            $($smoothing: f32,)?
        }

        impl $name {
            /// For predictions that are probabilities.
            pub fn new() -> Self {
                Self::default()
            }

            /// Whether the predictions are logits instead.
            pub fn from_logits(mut self, from_logits: bool) -> Self {
                self.from_logits = from_logits;
                self
            }

            $(
                /// How far to move the targets toward uniform, from 0 to 1.
                pub fn $smoothing(self, $smoothing: f32) -> Self {
                    Self { $smoothing, ..self }
                }
            )?
        }
    };
}

crossentropy! {
    /// For yes-or-no targets, from 0 to 1, of the predictions' shape.
    BinaryCrossentropy { label_smoothing }
}

impl Loss for BinaryCrossentropy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let y_true = smoothed(targets::dense(y_true, y_pred)?, self.label_smoothing, 2)?;
        Ok(mean_over_features(
            match y_pred.sigmoid_logits().or_else(|| self.from_logits.then(|| y_pred.clone())) {
                Some(logits) => {
                    let positive = logits.stop_gradient().greater(0.0).cast(logits.dtype());
                    let magnitude = (&positive * 2.0 - 1.0) * &logits;
                    (positive - y_true) * logits + (-magnitude).exp().log1p()
                }
                None => {
                    let p = y_pred.clip(EPSILON, 1.0 - EPSILON);
                    -(&y_true * p.log() + (1.0 - &y_true) * (1.0 - p).log())
                }
            },
        ))
    }

    fn check_targets(&self, y_true: &Tensor, _: Option<usize>) -> Result<()> {
        check_probabilities(y_true)
    }
}

crossentropy! {
    /// For targets that are one-hot, or any distribution over the classes along the last axis.
    CategoricalCrossentropy { label_smoothing }
}

impl Loss for CategoricalCrossentropy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let classes = classes(y_pred)?;
        if y_true.shape() != y_pred.shape() {
            let got =
                format_args!("{}; class indices go with `SparseCategoricalCrossentropy`", y_true.shape());
            return Err(Error::argument(
                "y",
                format_args!("one-hot labels of shape {}", y_pred.shape()),
                got,
            ));
        }
        let y_true = smoothed(y_true.cast(y_pred.dtype()), self.label_smoothing, classes)?;
        let log_p = match logits(y_pred, self.from_logits) {
            Some(logits) => logits.log_softmax(-1),
            None => clipped_log(y_pred),
        };
        Ok(-(y_true * log_p).sum(-1))
    }

    fn check_targets(&self, y_true: &Tensor, _: Option<usize>) -> Result<()> {
        check_probabilities(y_true)
    }
}

crossentropy! {
    /// For targets that are class indices, with the classes along the predictions' last axis.
    SparseCategoricalCrossentropy
}

impl Loss for SparseCategoricalCrossentropy {
    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (classes, labels) = (classes(y_pred)?, targets::sparse(y_true, y_pred)?);
        let pick = |log_p: &Tensor| -log_p.take_along_axis(&labels.expand_dims(-1), -1).squeeze(-1);
        let Some(logits) = logits(y_pred, self.from_logits) else { return Ok(pick(&clipped_log(y_pred))) };

        // The closed form is one fused pass, where the chain rule would scatter and then reduce.
        let log_p = logits.log_softmax(-1);
        let losses = pick(&log_p);
        Ok(losses.custom_gradient([&logits], move |dy| {
            [(log_p.exp() - labels.one_hot(classes)) * dy.expand_dims(-1)]
        }))
    }

    fn check_targets(&self, y_true: &Tensor, classes: Option<usize>) -> Result<()> {
        let is_class = |label: f64, last: usize| {
            (0.0..=last as f64).contains(&label) && label == f64::from(label as i32)
        };
        match classes.map(|classes| classes.saturating_sub(1)) {
            Some(last) => targets::check_values(y_true, format_args!("labels from 0 to {last}"), |it| {
                is_class(it, last)
            }),
            None => {
                targets::check_values(y_true, format_args!("labels from 0 up"), |it| is_class(it, usize::MAX))
            }
        }
    }
}

/// A single class would always have probability 1, and the model would silently learn nothing.
fn classes(y_pred: &Tensor) -> Result<usize> {
    y_pred.shape().last().copied().filter(|&classes| classes >= 2).ok_or_else(|| {
        let got = format_args!("{}; a single unit goes with `BinaryCrossentropy`", y_pred.spec());
        Error::argument("output", "at least 2 classes along the last axis", got)
    })
}

fn logits(y_pred: &Tensor, from_logits: bool) -> Option<Tensor> {
    y_pred.softmax_logits().or_else(|| from_logits.then(|| y_pred.clone()))
}

fn clipped_log(probabilities: &Tensor) -> Tensor {
    (probabilities / probabilities.sum_keep_dims(-1)).clip(EPSILON, 1.0 - EPSILON).log()
}

fn smoothed(y_true: Tensor, smoothing: f32, classes: usize) -> Result<Tensor> {
    match smoothing {
        0.0 => Ok(y_true),
        0.0..=1.0 => Ok(y_true * (1.0 - smoothing) + smoothing / classes as f32),
        _ => Err(Error::argument("label_smoothing", "a number from 0 to 1", smoothing)),
    }
}

fn mean_over_features(losses: Tensor) -> Tensor {
    if losses.rank() > 1 { losses.mean(-1) } else { losses }
}

fn check_probabilities(y_true: &Tensor) -> Result<()> {
    targets::check_values(y_true, format_args!("labels from 0 to 1"), |label| (0.0..=1.0).contains(&label))
}
