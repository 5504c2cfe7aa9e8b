//! Joins samples into batches, on the host.

use std::iter;

use quadrel_core_tensor::{Data, Error, Result, Tensor};

use super::{Array, Dataset};
use crate::options::in_range;

/// What can be batched: a number, nested arrays or vectors of numbers, an [`Array`], a tensor, or a tuple of
/// those.
pub trait Sample: Sized + Send + 'static {
    /// An [`Array`], or a tuple like the sample's.
    type Batch: Send + 'static;

    /// How many arrays a batch has.
    const ARRAYS: usize = 1;

    /// Joins samples. `padding` has a value for each array, or is empty if their shapes must agree.
    fn stack(samples: Vec<Self>, padding: &[f32]) -> Result<Self::Batch>;
}

impl Sample for Array {
    type Batch = Self;

    fn stack(samples: Vec<Self>, padding: &[f32]) -> Result<Self> {
        Self::stack(&samples, padding.first().copied())
    }
}

impl Sample for Tensor {
    type Batch = Array;

    fn stack(samples: Vec<Self>, padding: &[f32]) -> Result<Array> {
        Sample::stack(samples.iter().map(Array::from_tensor).collect::<Result<_>>()?, padding)
    }
}

macro_rules! plain_data {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Sample for $type {
            type Batch = Array;

            fn stack(samples: Vec<Self>, padding: &[f32]) -> Result<Array> {
                // Only samples of unequal shapes need an array each.
                Array::new(&samples)
                    .or_else(|_| Sample::stack(samples.iter().map(Array::new).collect::<Result<_>>()?, padding))
            }
        }
    )*};
}
plain_data!([] f32, [] i32, [] bool);
plain_data!([T: Data + Send + 'static] Vec<T>, [T: Data + Send + 'static, const N: usize] [T; N]);

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<$($name: Sample),+> Sample for ($($name,)+) {
            type Batch = ($($name::Batch,)+);

            const ARRAYS: usize = 0 $(+ $name::ARRAYS)+;

            fn stack(samples: Vec<Self>, mut padding: &[f32]) -> Result<Self::Batch> {
                let columns: ($(Vec<$name>,)+) = samples.into_iter().collect();
                Ok(($($name::stack(columns.$index, padding.split_off(..$name::ARRAYS).unwrap_or_default())?,)+))
            }
        }
    )*};
}
tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// Batching.
impl<T: Sample> Dataset<T> {
    /// Joins each `batch_size` samples along a new first axis. The last batch has what is left.
    pub fn batch(&self, batch_size: usize) -> Dataset<T::Batch> {
        self.batches(batch_size, 1, Vec::new())
    }

    /// Like [`batch`](Self::batch), but drops what is left, as stateful layers need.
    pub fn batch_exact(&self, batch_size: usize) -> Dataset<T::Batch> {
        self.batches(batch_size, batch_size, Vec::new())
    }

    /// Like [`batch`](Self::batch), and pads each axis at its end to the batch's longest sample. `padding` has one
    /// value for all parts of a sample, or one for each.
    pub fn padded_batch(&self, batch_size: usize, padding: impl Into<Vec<f32>>) -> Dataset<T::Batch> {
        match padding.into() {
            padding if padding.len() == 1 => self.batches(batch_size, 1, padding.repeat(T::ARRAYS)),
            padding if padding.len() == T::ARRAYS => self.batches(batch_size, 1, padding),
            padding => {
                let wanted = format_args!("one value, or one for each of a sample's {} parts", T::ARRAYS);
                Dataset::failing(Error::argument("padding", wanted, padding.len()))
            }
        }
    }

    fn batches(&self, most: usize, least: usize, padding: Vec<f32>) -> Dataset<T::Batch> {
        if let Err(error) = in_range("batch_size", most, 1..) {
            return Dataset::failing(error);
        }
        let cardinality = self.cardinality().map(|len| len / most + usize::from(len % most >= least));
        self.adapt(cardinality, move |mut samples, _| {
            let padding = padding.clone();
            iter::from_fn(move || {
                let mut batch = Vec::with_capacity(most.min(1024));
                match samples.by_ref().take(most).try_for_each(|sample| sample.map(|it| batch.push(it))) {
                    Ok(()) => (batch.len() >= least).then(|| T::stack(batch, &padding)),
                    Err(error) => Some(Err(error)),
                }
            })
        })
    }
}
