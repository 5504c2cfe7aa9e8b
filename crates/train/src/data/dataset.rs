use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{fmt, iter};

use quadrel_core_tensor::{Error, Result};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::options::in_range;

/// A recipe for a stream of items, which can be gone through any number of times. Nothing is read until then.
///
/// The first error, or panic, ends a pass and is its last item.
pub struct Dataset<T> {
    open: Arc<Open<T>>,
    cardinality: Cardinality,
    /// How many passes [`iter`](Self::iter) has begun, on this handle and its clones.
    passes: Arc<AtomicU64>,
}

type Open<T> = dyn Fn(&Pass) -> Items<T> + Send + Sync;
pub(super) type Items<T> = iter::Fuse<Box<dyn Iterator<Item = Result<T>> + Send>>;

/// How many items a pass has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cardinality {
    /// This many.
    Known(usize),
    /// Only going through it would tell.
    Unknown,
    /// It never ends.
    Infinite,
}

impl Cardinality {
    pub(super) fn map(self, change: impl FnOnce(usize) -> usize) -> Self {
        if let Self::Known(len) = self { Self::Known(change(len)) } else { self }
    }
}

/// What one pass tells every stage.
#[derive(Clone, Default)]
pub(super) struct Pass {
    /// Shuffling depends on this and the seed alone, so not on how far any thread has read ahead.
    number: [u64; 2],
    /// One for each background thread between a stage and the consumer, set when its items are no longer wanted.
    pub abandoned: Vec<Arc<AtomicBool>>,
}

/// One pass through a [`Dataset`]. Dropping it ends its threads and closes its files.
pub struct Iter<T>(Option<Items<T>>);

impl<T> Iterator for Iter<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let items = self.0.as_mut()?;
        let item = caught(|| items.next().transpose()).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.0 = None;
        }
        item
    }
}

/// Turns a panic into an error.
pub(super) fn caught<T>(load: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::LoaderPanicked { message: message.unwrap_or("no message").into() })
    })
}

impl<T: Send + 'static> Dataset<T> {
    /// Begins a pass. Each call shuffles anew.
    pub fn iter(&self) -> Iter<T> {
        self.guarded(Pass { number: [self.passes.fetch_add(1, Ordering::Relaxed), 0], ..Pass::default() })
    }

    /// The number of the next pass, which decides its shuffles. Set it to repeat a pass, or to skip some.
    pub fn next_pass(&self) -> &Arc<AtomicU64> {
        &self.passes
    }

    /// How many items a pass has.
    pub fn cardinality(&self) -> Cardinality {
        self.cardinality
    }

    /// `change` of each item.
    pub fn map<U: Send + 'static>(&self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Dataset<U> {
        self.try_map(move |item| Ok(change(item)))
    }

    /// Like [`map`](Self::map), for a change that can fail. [`Error::other`] wraps any error.
    pub fn try_map<U: Send + 'static>(
        &self,
        change: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let change = Arc::new(change);
        self.adapt(self.cardinality, move |items, _| {
            let change = Arc::clone(&change);
            items.map(move |item| change(item?))
        })
    }

    /// The items that `keep` is true for.
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        let cardinality =
            if self.cardinality == Cardinality::Infinite { self.cardinality } else { Cardinality::Unknown };
        self.adapt(cardinality, move |items, _| {
            let keep = Arc::clone(&keep);
            items.filter(move |item| item.as_ref().map_or(true, &*keep))
        })
    }

    /// The first `count` items.
    pub fn take(&self, count: usize) -> Self {
        let cardinality = match self.cardinality {
            Cardinality::Infinite => Cardinality::Known(count),
            finite => finite.map(|len| len.min(count)),
        };
        self.adapt(cardinality, move |items, _| items.take(count))
    }

    /// All but the first `count` items.
    pub fn skip(&self, count: usize) -> Self {
        self.adapt(self.cardinality.map(|len| len.saturating_sub(count)), move |items, _| {
            items
                .enumerate()
                .filter(move |(index, item)| *index >= count || item.is_err())
                .map(|(_, item)| item)
        })
    }

    /// This many passes, one after another, or passes without end for `None`. An empty pass ends them.
    pub fn repeat(&self, count: impl Into<Option<usize>>) -> Self {
        let (count, inner) = (count.into(), self.clone());
        let cardinality = match (count, self.cardinality) {
            (Some(0), _) | (_, Cardinality::Known(0)) => Cardinality::Known(0),
            (Some(count), each) => each.map(|len| len.saturating_mul(count)),
            (None, _) => Cardinality::Infinite,
        };
        Self::new(cardinality, move |pass| {
            let (inner, pass) = (inner.clone(), pass.clone());
            let rounds = (0..count.map_or(u64::MAX, |count| count as u64)).map_while(move |round| {
                let number = [round, pass.rng(0).random()];
                let mut items = (inner.open)(&Pass { number, ..pass.clone() }).peekable();
                items.peek().is_some().then_some(items)
            });
            rounds.flatten()
        })
    }

    /// Draws each item at random from a buffer of the next `buffer_size`. One as large as the data gives every
    /// order the same chance. Each pass has a new order, and the same seed gives the same orders.
    pub fn shuffle(&self, buffer_size: usize, seed: u64) -> Self {
        self.shuffled(buffer_size, move |pass| pass.rng(seed))
    }

    /// Like [`shuffle`](Self::shuffle), with the same order in every pass, so that `take` and `skip` can split it.
    pub fn shuffle_once(&self, buffer_size: usize, seed: u64) -> Self {
        self.shuffled(buffer_size, move |_| Pass::default().rng(seed))
    }

    fn shuffled(
        &self,
        buffer_size: usize,
        rng: impl Fn(&Pass) -> ChaCha8Rng + Send + Sync + 'static,
    ) -> Self {
        if let Err(error) = in_range("buffer_size", buffer_size, 1..) {
            return Self::failing(error);
        }
        self.adapt(self.cardinality, move |mut items, pass| {
            let (mut rng, mut buffer) = (rng(pass), Vec::new());
            iter::from_fn(move || {
                let room = buffer_size - buffer.len();
                match items.by_ref().take(room).try_for_each(|item| item.map(|item| buffer.push(item))) {
                    Ok(()) if buffer.is_empty() => None,
                    Ok(()) => Some(Ok(buffer.swap_remove(rng.random_range(0..buffer.len())))),
                    Err(error) => Some(Err(error)),
                }
            })
        })
    }

    pub(super) fn new<I>(cardinality: Cardinality, open: impl Fn(&Pass) -> I + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        let open = move |pass: &Pass| (Box::new(open(pass)) as Box<dyn Iterator<Item = _> + Send>).fuse();
        Self { open: Arc::new(open), cardinality, passes: Arc::default() }
    }

    /// Keeps a mistake in an option for the first pass.
    pub(super) fn failing(error: Error) -> Self {
        Self::new(Cardinality::Unknown, move |_| iter::once(Err(error.clone())))
    }

    /// A further stage.
    pub(super) fn adapt<U: Send + 'static, I>(
        &self,
        cardinality: Cardinality,
        stage: impl Fn(Items<T>, &Pass) -> I + Send + Sync + 'static,
    ) -> Dataset<U>
    where
        I: Iterator<Item = Result<U>> + Send + 'static,
    {
        let open = Arc::clone(&self.open);
        Dataset::new(cardinality, move |pass| stage(open(pass), pass))
    }

    /// A pass that never panics.
    pub(super) fn guarded(&self, pass: Pass) -> Iter<T> {
        Iter(Some(
            caught(|| Ok((self.open)(&pass))).unwrap_or_else(|error| (Self::failing(error).open)(&pass)),
        ))
    }
}

impl Pass {
    fn rng(&self, seed: u64) -> ChaCha8Rng {
        let key = [seed, self.number[0], self.number[1], 0].map(u64::to_le_bytes);
        ChaCha8Rng::from_seed(bytemuck::cast(key))
    }
}

impl<T: Send + 'static> IntoIterator for &Dataset<T> {
    type Item = Result<T>;
    type IntoIter = Iter<T>;

    fn into_iter(self) -> Iter<T> {
        self.iter()
    }
}

impl<T> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        Self { open: Arc::clone(&self.open), cardinality: self.cardinality, passes: Arc::clone(&self.passes) }
    }
}

impl<T> fmt::Debug for Dataset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({:?})", self.cardinality)
    }
}
