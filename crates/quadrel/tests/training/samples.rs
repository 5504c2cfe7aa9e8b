//! The targets and predictions that Keras's figures are for.

use quadrel::prelude::*;

use crate::support::{assert_within, values, wave};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Numbers,
    Positive,
    Binary,
    BinaryLogits,
    OneHot,
    OneHotLogits,
    Sparse,
    SparseLogits,
    Embeddings,
    Transcripts,
}

impl Kind {
    pub fn samples(self, rows: usize, device: &Device) -> (Tensor, Tensor) {
        let (numbers, logits) = (wave([rows, 4], 2.0, device), wave([rows, 4], 0.5, device) * 2.0);
        let (labels, yes) = (labels(rows, 4, device), numbers.greater(0.0));
        match self {
            Self::Numbers => (numbers, logits),
            Self::Positive => (numbers + 1.0, logits + 2.5),
            Self::Binary => (yes, logits.sigmoid()),
            Self::BinaryLogits => (yes, logits),
            Self::OneHot => (labels.one_hot(4), logits.softmax(-1)),
            Self::OneHotLogits => (labels.one_hot(4), logits),
            Self::Sparse => (labels, logits.softmax(-1)),
            Self::SparseLogits => (labels, logits),
            Self::Embeddings => (labels % 3, logits.square().sum_keep_dims(-1).rsqrt() * logits),
            Self::Transcripts => {
                (Tensor::stack([&labels % 3 + 1, labels], 1).unwrap(), wave([rows, 5, 4], 0.5, device))
            }
        }
    }
}

pub fn labels(rows: usize, classes: i32, device: &Device) -> Tensor {
    Tensor::arange(rows, device) * 3 / 2 % classes
}

/// One number that depends on every element and on its place.
pub fn checksum(tensor: &Tensor) -> f64 {
    values(tensor).iter().enumerate().map(|(index, value)| value * (index as f64 * 1.7 + 0.3).sin()).sum()
}

/// Keras's figures are written with six digits.
#[track_caller]
pub fn assert_like_keras(got: &[f64], want: &[f64]) {
    assert_within(got, want, 2e-5, 3e-6, "Keras's figures");
}

pub fn set_waves(model: &Model) -> Result<()> {
    let weight = |(index, old): (usize, &Tensor)| wave(old.shape(), index as f64, model.device()) * 0.5;
    model.set_weights(&model.get_weights()?.iter().enumerate().map(weight).collect::<Vec<_>>())
}

/// A linear classifier with 10 samples for it.
pub fn linear_classifier(device: &Device) -> Result<(Sequential, Tensor, Tensor)> {
    let mut model = Sequential::on(device).input([4]).add(Dense::new(3).activation(Softmax));
    set_waves(&model)?;
    model
        .compile(SGD::new(0.2), SparseCategoricalCrossentropy::new())?
        .metric(Accuracy)
        .weighted_metric(Accuracy);
    Ok((model, wave([10, 4], 0.5, device) * 2.0, labels(10, 3, device)))
}

/// The logs have exactly these figures, in this order.
#[track_caller]
pub fn assert_logs(logs: &quadrel::Logs, want: &[(&str, f64)]) {
    let (names, got): (Vec<_>, Vec<_>) = logs.iter().map(|(name, value)| (name, f64::from(value))).unzip();
    let (wanted_names, want): (Vec<_>, Vec<_>) = want.iter().copied().unzip();
    assert_eq!(names, wanted_names);
    assert_like_keras(&got, &want);
}
