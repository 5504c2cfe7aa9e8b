//! Draws batches from tensors or from a dataset.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quadrel_core_tensor::{Error, Result, Spec, Tensor};
use quadrel_layers::Tensors;
use quadrel_train::data::{Batch, Cardinality, Column, Dataset, Parts};
use quadrel_train::{Targets, in_range};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use smallvec::SmallVec;

use crate::batch_size::DEFAULT_ROWS;
use crate::batches::Samples;
use crate::distributed::Shard;
use crate::training::{Findings, Runner};
use crate::{Model, Snapshot};

type Pass = Box<dyn Iterator<Item = Result<Parts>> + Send>;

/// Data as it was given.
pub enum Source {
    /// Inputs and targets.
    Tensors([Vec<Tensor>; 2]),
    Dataset(Passes),
}

/// A dataset, whatever its type of batch.
pub struct Passes {
    open: Box<dyn Fn() -> Pass + Send>,
    next: Arc<AtomicU64>,
    cardinality: Cardinality,
}

impl Source {
    pub fn tensors(x: impl Tensors, y: impl Tensors) -> Self {
        Self::Tensors([owned(x), owned(y)])
    }

    pub fn dataset<B: Batch>(dataset: &Dataset<B>) -> Self {
        let (dataset, next, cardinality) =
            (dataset.clone(), Arc::clone(dataset.next_pass()), dataset.cardinality());
        let open = move || Box::new(dataset.iter().map(|batch| batch.map(B::into_parts))) as Pass;
        Self::Dataset(Passes { open: Box::new(open), next, cardinality })
    }
}

pub fn owned(tensors: impl Tensors) -> Vec<Tensor> {
    tensors.list().into_iter().cloned().collect()
}

/// How to draw from a [`Source`]. A dataset comes batched, shuffled and weighted already, so it takes only
/// `steps`.
#[derive(Clone, Default)]
pub struct Options {
    pub batch_size: Option<usize>,
    pub shuffle: Option<bool>,
    pub sample_weight: Vec<Tensor>,
    /// The only rows to draw.
    pub rows: Option<Range<usize>>,
    pub steps: Option<usize>,
    /// The only part of each batch to draw.
    pub shard: Option<Shard>,
}

/// The batches of one pass after another.
pub struct Feed<'a> {
    model: &'a Model,
    kind: Kind<'a>,
    /// Where an epoch ends, if not with the pass.
    limit: Option<usize>,
    shard: Option<Shard>,
    /// What checking the data against the model found.
    pub findings: Findings,
}

enum Kind<'a> {
    Rows(Rows),
    Stream(Stream<'a>),
}

struct Rows {
    all: Samples<Tensor>,
    rows: Range<usize>,
    order: Vec<i32>,
    drawn: usize,
    batch_size: usize,
    /// With shuffling, a seed and the number of this pass, on which alone its order depends.
    shuffle: Option<(u64, u64)>,
}

struct Stream<'a> {
    passes: &'a Passes,
    /// With its number.
    pass: Option<(u64, Pass)>,
    drawn: usize,
    /// The batch that was drawn to be checked.
    first: Option<Samples<Tensor>>,
}

impl<'a> Feed<'a> {
    /// Checks the options, and for `runner` the shapes and all the targets at hand. `steps` is the name of that
    /// option.
    pub fn open(
        model: &'a Model,
        source: &'a Source,
        options: &Options,
        runner: Option<&Runner>,
        steps: &str,
    ) -> Result<Self> {
        for (option, value) in [("batch_size", options.batch_size), (steps, options.steps)] {
            if value == Some(0) {
                return Err(Error::argument(option, "at least 1", 0));
            }
        }
        let check = |samples: &Samples<&Tensor>, sizes: &[usize]| {
            runner.map_or_else(|| Ok(Findings::default()), |runner| runner.check(model, samples, sizes))
        };
        let (kind, findings) = match source {
            Source::Tensors([x, y]) => {
                let all =
                    Samples::new([&x.list(), &y.list(), &options.sample_weight.list()], model.device())?;
                let rows = options.rows.clone().unwrap_or(0..all.rows);
                let mut batch_size = options.batch_size.unwrap_or_else(|| model.inference_rows(&all));
                let findings = check(&all, &[batch_size.min(rows.len()), rows.len() % batch_size])?;
                if findings.depends_on_batches && options.batch_size.is_none() && !model.is_stateful() {
                    batch_size = batch_size.min(DEFAULT_ROWS);
                }
                // `Samples::new` has checked that they fit.
                let order = rows.clone().map(|row| row as i32).collect();
                let shuffle = (options.shuffle == Some(true)).then(|| (model.draw_seed(), 0));
                (Kind::Rows(Rows { all: all.owned(), rows, order, drawn: 0, batch_size, shuffle }), findings)
            }
            Source::Dataset(passes) => {
                options.suit_a_dataset(passes.cardinality, steps)?;
                let mut stream = Stream { passes, pass: None, drawn: 0, first: None };
                let first = stream.next(model, &[])?.expect("an empty pass is an error");
                let findings = check(&first.borrowed(), &[first.rows])?;
                (Kind::Stream(Stream { first: Some(first), ..stream }), findings)
            }
        };
        Ok(Self { model, kind, limit: options.steps, shard: options.shard, findings })
    }

    /// How many batches an epoch has, if that is known.
    pub fn steps(&self) -> Option<usize> {
        self.limit.or(match &self.kind {
            Kind::Rows(rows) => Some(rows.order.len().div_ceil(rows.batch_size)),
            Kind::Stream(Stream { passes: Passes { cardinality: Cardinality::Known(len), .. }, .. }) => {
                Some(*len)
            }
            Kind::Stream(_) => None,
        })
    }

    /// The specs of one row of the inputs. Ask before drawing.
    pub fn input_specs(&self) -> Vec<Spec> {
        let samples = match &self.kind {
            Kind::Rows(rows) => &rows.all,
            Kind::Stream(stream) => stream.first.as_ref().expect("`open` draws the first batch"),
        };
        samples.layout.split(&samples.borrowed().specs(1))[0].to_vec()
    }

    /// The next batch of an epoch that has taken `step` so far. With a limit, epochs follow each other through
    /// as many passes as they need.
    #[inline]
    pub fn next_of_epoch(&mut self, step: usize) -> Result<Option<Samples<Tensor>>> {
        match self.limit {
            Some(limit) if step == limit => Ok(None),
            Some(_) => self.next()?.map_or_else(|| self.next(), |batch| Ok(Some(batch))),
            None => self.next(),
        }
    }

    /// Calls `step` on the batches of one pass, up to the limit. The next call starts a new pass.
    pub fn for_each(&mut self, mut step: impl FnMut(&Samples<&Tensor>) -> Result<()>) -> Result<()> {
        for _ in 0..self.limit.unwrap_or(usize::MAX) {
            let Some(batch) = self.next()? else { break };
            step(&batch.borrowed())?;
        }
        match &mut self.kind {
            Kind::Rows(rows) => rows.drawn = 0,
            Kind::Stream(stream) => (stream.pass, stream.drawn) = (None, 0),
        }
        Ok(())
    }

    /// How far it has come.
    pub fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        match &mut self.kind {
            Kind::Rows(rows) => rows.remember(snapshot),
            Kind::Stream(stream) => stream.remember(snapshot),
        }
    }

    /// `None` ends a pass, and the next call starts another.
    #[inline]
    fn next(&mut self) -> Result<Option<Samples<Tensor>>> {
        match &mut self.kind {
            Kind::Rows(rows) => rows.next(self.shard),
            Kind::Stream(stream) => match (stream.next(self.model, &self.findings.targets)?, self.shard) {
                (Some(batch), Some(shard)) => {
                    shard.pick(&batch, &Vec::from_iter(0..batch.rows as i32)).map(Some)
                }
                (batch, _) => Ok(batch),
            },
        }
    }
}

impl Options {
    fn suit_a_dataset(&self, cardinality: Cardinality, steps: &str) -> Result<()> {
        let given = [
            ("batch_size", self.batch_size.is_some()),
            ("shuffle", self.shuffle == Some(true)),
            ("sample_weight", !self.sample_weight.is_empty()),
        ];
        if let Some((option, _)) = given.into_iter().find(|&(_, given)| given) {
            return Err(Error::argument(option, "none, since a dataset makes its own batches", "one"));
        }
        if cardinality == Cardinality::Infinite && self.steps.is_none() {
            return Err(Error::argument(steps, "a number, since the dataset repeats without end", "none"));
        }
        Ok(())
    }
}

impl Rows {
    #[inline]
    fn next(&mut self, shard: Option<Shard>) -> Result<Option<Samples<Tensor>>> {
        if self.drawn == self.order.len() {
            self.drawn = 0;
            return Ok(None);
        }
        if self.drawn == 0 {
            self.shuffle.iter_mut().for_each(|(_, pass)| *pass += 1);
            self.arrange();
        }
        let rows = &self.order[self.drawn..][..self.batch_size.min(self.order.len() - self.drawn)];
        self.drawn += rows.len();
        if let Some(shard) = shard {
            return shard.pick(&self.all, rows).map(Some);
        }
        let is_all = rows.len() == self.all.rows && self.shuffle.is_none();
        Ok(Some(if is_all { self.all.clone() } else { self.all.pick(rows)? }))
    }

    fn arrange(&mut self) {
        let Some((seed, pass)) = self.shuffle else { return };
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(pass);
        self.order.iter_mut().zip(self.rows.clone()).for_each(|(to, row)| *to = row as i32);
        self.order.shuffle(&mut rng);
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.expect("rows", self.order.len())?;
        snapshot.keep("rows drawn", &mut self.drawn)?;
        snapshot.keep("shuffle", &mut self.shuffle)?;
        if snapshot.is_restoring() {
            self.arrange();
        }
        in_range("rows drawn", self.drawn, ..=self.order.len())
    }
}

impl Stream<'_> {
    fn next(&mut self, model: &Model, targets: &[Targets]) -> Result<Option<Samples<Tensor>>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let (_, pass) =
            self.pass.get_or_insert_with(|| (self.passes.next.load(Relaxed), (self.passes.open)()));
        let Some(parts) = pass.next().transpose()? else {
            self.pass = None;
            let was_empty = std::mem::take(&mut self.drawn) == 0;
            return if was_empty {
                Err(Error::argument("dataset", "at least one batch in each pass", "none"))
            } else {
                Ok(None)
            };
        };
        let batch = upload(parts, model, targets).map_err(|error| in_batch(error, self.drawn))?;
        self.drawn += 1;
        Ok(Some(batch))
    }

    /// A pass is resumed by drawing its earlier batches again.
    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let used = self.drawn - usize::from(self.first.is_some());
        let mut place =
            (self.pass.as_ref().map(|&(number, _)| (number, used)), self.passes.next.load(Relaxed));
        snapshot.keep("place in the dataset", &mut place)?;
        if snapshot.is_restoring() {
            let (current, next) = place;
            (self.pass, self.drawn, self.first) = (None, 0, None);
            if let Some((number, used)) = current {
                self.passes.next.store(number, Relaxed);
                let mut pass = (self.passes.open)();
                pass.by_ref().take(used).try_for_each(|batch| batch.map(drop))?;
                (self.pass, self.drawn) = (Some((number, pass)), used);
            }
            self.passes.next.store(next, Relaxed);
        }
        Ok(())
    }
}

/// Targets that are on the device already go unchecked, since reading them would make each step wait for it.
fn upload(parts: Parts, model: &Model, targets: &[Targets]) -> Result<Samples<Tensor>> {
    for (column, targets) in parts[1].iter().zip(targets) {
        if let Column::Host(array) = column {
            targets.check_array(array)?;
        }
    }
    let [x, y, weights] = parts.map(|columns| {
        columns
            .into_iter()
            .map(|column| column.into_tensor(model.device()))
            .collect::<Result<SmallVec<[_; 1]>>>()
    });
    Ok(Samples::new([&x?.list(), &y?.list(), &weights?.list()], model.device())?.owned())
}

fn in_batch(error: Error, batch: usize) -> Error {
    match error {
        Error::InvalidArgument { argument, wanted, got } => {
            Error::argument(argument, wanted, format_args!("{got} of the dataset's batch {batch}"))
        }
        error => error,
    }
}
