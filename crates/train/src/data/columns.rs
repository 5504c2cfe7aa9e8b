//! Takes tuples of arrays and tensors apart, and puts them together again.

use quadrel_core_tensor::{Device, Result, Tensor};
use smallvec::SmallVec;

use super::{Array, Dataset};

/// One input, target or weight of a batch, wherever it is.
#[derive(Clone, Debug)]
pub enum Column {
    /// It has yet to be uploaded.
    Host(Array),
    /// It is on a device.
    Device(Tensor),
}

impl Column {
    /// The values on `device`. A tensor stays where it is.
    pub fn into_tensor(self, device: &Device) -> Result<Tensor> {
        match self {
            Self::Host(array) => array.to_tensor(device),
            Self::Device(tensor) => Ok(tensor),
        }
    }

    pub(super) fn into_array(self) -> Result<Array> {
        match self {
            Self::Host(array) => Ok(array),
            Self::Device(tensor) => Array::from_tensor(&tensor),
        }
    }
}

/// An array, a tensor, or a tuple of those, nested to any depth.
pub trait Columns {
    /// The same nesting, with a `T` for each array or tensor.
    type With<T>;

    /// Appends the arrays and tensors, in order.
    fn append_to(self, columns: &mut impl Extend<Column>);

    /// Nests what `next` gives.
    fn nest<T>(next: &mut impl FnMut() -> T) -> Self::With<T>;
}

/// A batch's inputs, targets and sample weights.
pub type Parts = [SmallVec<[Column; 1]>; 3];

/// What a model takes from a [`Dataset`]: `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`, each of them
/// [`Columns`].
pub trait Batch: Send + 'static {
    /// The three parts, empty where it has none.
    fn into_parts(self) -> Parts;
}

macro_rules! leaves {
    ($($type:ty: |$leaf:ident| $column:expr;)*) => {$(
        impl Columns for $type {
            type With<T> = T;

            fn append_to(self, columns: &mut impl Extend<Column>) {
                let $leaf = self;
                columns.extend([$column]);
            }

            fn nest<T>(next: &mut impl FnMut() -> T) -> T {
                next()
            }
        }
    )*};
}
leaves! {
    Array: |array| Column::Host(array);
    Tensor: |tensor| Column::Device(tensor);
    &Tensor: |tensor| Column::Device(tensor.clone());
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<$($name: Columns),+> Columns for ($($name,)+) {
            type With<T> = ($($name::With<T>,)+);

            fn append_to(self, columns: &mut impl Extend<Column>) {
                $(self.$index.append_to(columns);)+
            }

            fn nest<T>(next: &mut impl FnMut() -> T) -> Self::With<T> {
                ($($name::nest(next),)+)
            }
        }
    )*};
}
tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

macro_rules! batches {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<$($name: Columns + Send + 'static),+> Batch for ($($name,)+) {
            fn into_parts(self) -> Parts {
                let mut parts = Parts::default();
                $(self.$index.append_to(&mut parts[$index]);)+
                parts
            }
        }
    )*};
}
batches!((X 0) (X 0, Y 1) (X 0, Y 1, W 2));

impl Batch for Array {
    fn into_parts(self) -> Parts {
        (self,).into_parts()
    }
}

impl Batch for Tensor {
    fn into_parts(self) -> Parts {
        (self,).into_parts()
    }
}

/// Uploading.
impl<C: Columns<With<Tensor>: Send> + Send + 'static> Dataset<C> {
    /// Uploads each batch, for tensor code in a later `map` or for a loop of your own. A model needs no such step.
    pub fn to_device(&self, device: &Device) -> Dataset<C::With<Tensor>> {
        let device = device.clone();
        self.try_map(move |batch| {
            let mut columns = Vec::new();
            batch.append_to(&mut columns);
            let tensors =
                columns.into_iter().map(|column| Ok(column.into_tensor(&device)?.to_device(&device)));
            let mut tensors = tensors.collect::<Result<Vec<_>>>()?.into_iter();
            Ok(C::nest(&mut || tensors.next().expect("there is one for each column")))
        })
    }
}
