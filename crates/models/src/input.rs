use std::fmt;

use quadrel_core_tensor::{DType, Error, Result, Shape, Spec, Tensor};
use quadrel_layers::PartialShape;

/// The batch size with which shapes are inferred. It is not 1, which would hide mistakes in broadcasting.
const SAMPLE_BATCH: usize = 2;

/// What a model takes at one of its inputs: `Input::new([None, Some(3)])` for sequences of any length.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// The shape of one sample. A length that is `None` may differ between calls.
    pub shape: PartialShape,
    /// The type of its elements.
    pub dtype: DType,
    /// What files call it.
    pub name: Option<String>,
    /// Its key, if Keras gives the model a dictionary.
    pub key: Option<String>,
    /// The batch size that it was made for, as a stateful model is.
    pub batch_size: Option<usize>,
    /// The length that stands in for those that are `None` while shapes are inferred.
    pub example_len: usize,
    /// Whether other types are converted, and a last axis of length 1 is added or removed, as in Keras.
    pub converts: bool,
}

impl Input {
    /// Samples of this shape, of type `f32`.
    pub fn new(shape: impl Into<PartialShape>) -> Self {
        let (name, key, batch_size) = Default::default();
        Self {
            shape: shape.into(),
            dtype: DType::F32,
            name,
            key,
            batch_size,
            example_len: 64,
            converts: false,
        }
    }

    /// Another type than `f32`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Names it, for files.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A length for those that are `None` that every layer accepts. The default is 64.
    pub fn example_len(self, example_len: usize) -> Self {
        Self { example_len, ..self }
    }

    /// The spec of a small batch that it accepts.
    pub fn example(&self) -> Spec {
        let sample = self.shape.iter().map(|len| len.unwrap_or(self.example_len));
        Spec::new(
            [self.batch_size.unwrap_or(SAMPLE_BATCH)].into_iter().chain(sample).collect::<Shape>(),
            self.dtype,
        )
    }

    /// One for batches like this.
    pub(crate) fn like(batch: &Spec) -> Self {
        Self::new(Shape::from(batch.shape.get(1..).unwrap_or_default())).dtype(batch.dtype)
    }

    /// `x` as the layers get it. `label` names it in errors.
    pub(crate) fn accept(&self, x: &Tensor, label: impl FnOnce() -> String) -> Result<Tensor> {
        let mut taken = x.clone();
        if self.converts {
            taken = taken.cast(self.dtype);
            if x.rank() == self.shape.len() && self.shape.last() == Some(&Some(1)) {
                taken = taken.expand_dims(-1);
            } else if x.rank() == self.shape.len() + 2 && x.dim(-1) == 1 {
                taken = taken.squeeze(-1);
            }
        }
        let mut lengths = self.shape.iter().zip(taken.shape().iter().skip(1));
        let fits = taken.rank() == self.shape.len() + 1
            && lengths.all(|(wanted, &len)| wanted.is_none_or(|it| it == len));
        if fits && taken.dtype() == self.dtype {
            Ok(taken)
        } else {
            Err(Error::argument(label(), self, x.spec()))
        }
    }
}

/// `f32[None, 20]`.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, with_open_batch(self.shape.iter().copied()))
    }
}

/// `[None, 20]` for a sample of shape `[20]`.
pub fn with_open_batch(sample: impl Iterator<Item = Option<usize>>) -> String {
    let lengths = sample.map(|len| len.map_or_else(|| ", None".into(), |len| format!(", {len}")));
    format!("[None{}]", lengths.collect::<String>())
}
