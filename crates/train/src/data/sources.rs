//! Where a [`Dataset`] begins.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use quadrel_core_tensor::{Error, Result};

use super::{Array, Cardinality, Column, Columns, Dataset};

/// Sources.
impl<T: Send + 'static> Dataset<T> {
    /// What `generate` yields. It is called once for each pass.
    pub fn from_generator<I>(generate: impl Fn() -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'static>,
    {
        Self::try_from_generator(move || Ok(generate().into_iter().map(Ok)))
    }

    /// Like [`from_generator`](Self::from_generator), where both opening and reading can fail.
    pub fn try_from_generator<I>(generate: impl Fn() -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
    {
        Self::source(Cardinality::Unknown, generate)
    }

    /// The rows of a tensor, or of a tuple of tensors such as `(&x, &y)`, as [`Array`]s. They are copied to the
    /// host once.
    pub fn from_tensors<C: Columns<With<Array> = T>>(tensors: C) -> Result<Self> {
        let mut columns = Vec::new();
        tensors.append_to(&mut columns);
        let arrays = columns.into_iter().map(Column::into_array).collect::<Result<Vec<_>>>()?;
        let rows = arrays.first().and_then(|first| first.shape().first().copied());
        let Some(rows) = rows.filter(|rows| arrays.iter().all(|array| array.shape().first() == Some(rows)))
        else {
            let specs: Vec<_> = arrays.iter().map(|array| array.spec().to_string()).collect();
            return Err(Error::argument("tensors", "first axes of one length", specs.join(", ")));
        };
        let nest: fn(&[Array], usize) -> T = |arrays, row| {
            let mut arrays = arrays.iter();
            C::nest(&mut || arrays.next().expect("there is one for each column").row(row))
        };
        Ok(Dataset::range(rows).map(move |row| nest(&arrays, row)))
    }

    fn source<I>(cardinality: Cardinality, generate: impl Fn() -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
    {
        Self::new(cardinality, move |pass| {
            let (items, failure) = match generate() {
                Ok(items) => (Some(items.into_iter()), None),
                Err(error) => (None, Some(Err(error))),
            };
            // An error cuts short every later stage, even one that is filling a large buffer.
            let abandoned = pass.abandoned.clone();
            items.into_iter().flatten().chain(failure).map(move |item| {
                let wanted = !abandoned.iter().any(|flag| flag.load(Ordering::Relaxed));
                if wanted { item } else { Err(Error::other("the pass was abandoned")) }
            })
        })
    }
}

impl Dataset<usize> {
    /// The numbers from 0 up to `len`, which is excluded. Shuffle them and `map` them to samples, for data that
    /// can be read in any order.
    pub fn range(len: usize) -> Self {
        Self::source(Cardinality::Known(len), move || Ok((0..len).map(Ok)))
    }
}

/// Keeps the items in memory, and clones them in each pass.
impl<T: Clone + Send + Sync + 'static> FromIterator<T> for Dataset<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items: Arc<[T]> = items.into_iter().collect();
        Dataset::range(items.len()).map(move |index| items[index].clone())
    }
}
