use quadrel_core_tensor::{Error, Result};
use quadrel_layers::Tensors;
use quadrel_train::data::{Batch, Dataset};
use quadrel_train::in_range;

use crate::batch_size::DEFAULT_ROWS;
use crate::callbacks::{Callback, Run};
use crate::class_weights::ClassWeights;
use crate::distributed::Replica;
use crate::epochs::Epochs;
use crate::feed::{Feed, Options, Source, owned};
use crate::{History, Model, Reducer};

/// Training.
impl Model {
    /// Trains on inputs `x` and targets `y`, each with one row for each sample:
    /// `model.fit(&x, &y).epochs(10).run()?`.
    pub fn fit(&mut self, x: impl Tensors, y: impl Tensors) -> Fit<'_> {
        Fit::new(self, Source::tensors(x, y)).batch_size(DEFAULT_ROWS).shuffle(true)
    }

    /// Trains on batches of `(x, y)` or `(x, y, sample_weight)`, with one pass for each epoch.
    pub fn fit_dataset(&mut self, dataset: &Dataset<impl Batch>) -> Fit<'_> {
        Fit::new(self, Source::dataset(dataset))
    }
}

/// The options of [`Model::fit`]. Nothing happens until [`run`](Self::run).
#[must_use = "call `run` to train"]
pub struct Fit<'a> {
    model: &'a mut Model,
    source: Source,
    options: Options,
    class_weight: Vec<(usize, f32)>,
    validation_source: Option<Source>,
    validation: Options,
    validation_split: f64,
    validation_freq: Option<usize>,
    initial_epoch: usize,
    epochs: usize,
    verbose: bool,
    callbacks: Vec<Box<dyn Callback + 'a>>,
    reducer: Option<&'a dyn Reducer>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $option:ident($type:ty) => $($field:ident).+ $(= $convert:expr)?;)*) => {$(
        $(#[$doc])*
        pub fn $option(mut self, $option: $type) -> Self {
            self.$($field).+ = $($convert)?($option).into();
            self
        }
    )*};
}

impl<'a> Fit<'a> {
    fn new(model: &'a mut Model, source: Source) -> Self {
        Self {
            model,
            source,
            options: Options::default(),
            class_weight: Vec::new(),
            validation_source: None,
            validation: Options::default(),
            validation_split: 0.0,
            validation_freq: None,
            initial_epoch: 0,
            epochs: 1,
            verbose: true,
            callbacks: Vec::new(),
            reducer: None,
        }
    }

    setters! {
        /// The epoch to end before, by default 1.
        epochs(usize) => epochs;
        /// The epoch to begin with, to go on with an earlier run. They count from 0.
        initial_epoch(usize) => initial_epoch;
        /// The rows of one step, by default 32. A pass's last batch has what is left.
        batch_size(usize) => options.batch_size;
        /// Whether each pass takes the rows in a new random order, as it does by default.
        shuffle(bool) => options.shuffle;
        /// Makes an epoch this many steps, and not one pass. Each goes on where the last stopped.
        steps_per_epoch(usize) => options.steps;
        /// A weight for each sample or each step: one tensor for all targets, or one for each.
        sample_weight(impl Tensors) => options.sample_weight = owned;
        /// A weight for some classes, such as `[(1, 5.0)]`, in training but not in validation. The others have 1.
        class_weight(impl IntoIterator<Item = (usize, f32)>) => class_weight = Vec::from_iter;
        /// Holds out this share of the rows, from the end and before any shuffling, to evaluate after each epoch.
        validation_split(f64) => validation_split;
        /// Evaluates on these batches after each epoch.
        validation_dataset(&Dataset<impl Batch>) => validation_source = Source::dataset;
        /// The sample weights of [`validation_data`](Self::validation_data).
        validation_sample_weight(impl Tensors) => validation.sample_weight = owned;
        /// The rows of one step of validation, by default `batch_size`.
        validation_batch_size(usize) => validation.batch_size;
        /// Validates on only this many batches, from the start of a pass.
        validation_steps(usize) => validation.steps;
        /// Validates only once in this many epochs.
        validation_freq(usize) => validation_freq;
        /// Whether to show progress on standard output, as it does by default.
        verbose(bool) => verbose;
    }

    /// Evaluates on these samples after each epoch.
    pub fn validation_data(self, x: impl Tensors, y: impl Tensors) -> Self {
        Self { validation_source: Some(Source::tensors(x, y)), ..self }
    }

    /// Adds a callback, after the earlier ones. Lend it as `&mut callback` to look at it afterwards.
    pub fn callback(mut self, callback: impl Callback + 'a) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Trains together with other processes, such as those of `quadrel_mpi::World`.
    ///
    /// Each must be given all the data and the same options. They start from the state of rank 0 and split every batch
    /// between them, so `batch_size` is that of all together. Only rank 0 shows progress and writes files.
    pub fn distribute(self, reducer: &'a dyn Reducer) -> Self {
        Self { reducer: Some(reducer), ..self }
    }

    /// Trains. The options, the shapes and every label at hand are checked before the first weight moves.
    pub fn run(self) -> Result<History> {
        let reducer = self.reducer;
        self.train().inspect_err(|error| reducer.iter().for_each(|reducer| reducer.fail(error)))
    }

    fn train(mut self) -> Result<History> {
        self.model.training("fit")?;
        let validates = self.plan_validation()?;
        in_range("initial_epoch", self.initial_epoch, ..=self.epochs)?;
        let (model, training) = (&*self.model, self.model.training("fit")?);
        let replica = self.reducer.map(|reducer| Replica::new(reducer, model, training)).transpose()?;
        let shard = replica.map(Replica::shard);
        (self.options.shard, self.validation.shard) = (shard, shard);

        let feed =
            Feed::open(model, &self.source, &self.options, Some(&training.trainer), "steps_per_epoch")?;
        let source = self.validation_source.as_ref().unwrap_or(&self.source);
        let validation =
            validates.then(|| Feed::open(model, source, &self.validation, Some(&training.tester), "steps"));
        let validation = validation.transpose().map_err(in_validation)?;
        let class_weights = (!self.class_weight.is_empty())
            .then(|| ClassWeights::new(&self.class_weight, &feed.findings.targets, model))
            .transpose()?;

        let validation_freq = validates.then_some(self.validation_freq.unwrap_or(1));
        let run = Run::new(model, training, replica, self.initial_epoch..self.epochs, validation_freq);
        let history = History { initial_epoch: self.initial_epoch, ..History::default() };
        let Self { mut callbacks, mut verbose, .. } = self;
        if run.rank() > 0 {
            callbacks.retain(|callback| !callback.writes_files());
            verbose = false;
        }
        Epochs { run, feed, validation, class_weights, callbacks, verbose, history }.run()
    }

    /// Completes the options of both feeds, and says whether there is a second.
    fn plan_validation(&mut self) -> Result<bool> {
        if self.validation_split != 0.0 {
            self.hold_out()?;
        } else if self.validation_source.is_none() {
            let Options { batch_size, steps, sample_weight, .. } = &self.validation;
            if batch_size.or(*steps).or(self.validation_freq).is_some() || !sample_weight.is_empty() {
                return Err(Error::argument(
                    "validation_data",
                    "some, since a `validation_` option is set",
                    "none",
                ));
            }
            return Ok(false);
        }
        if !matches!(self.validation_source, Some(Source::Dataset(..))) {
            self.validation.batch_size = self.validation.batch_size.or(self.options.batch_size);
        }
        in_range("validation_freq", self.validation_freq.unwrap_or(1), 1..).map(|()| true)
    }

    fn hold_out(&mut self) -> Result<()> {
        let split = self.validation_split;
        let mistake = |wanted: &str| Err(Error::argument("validation_split", wanted, split));
        let Source::Tensors([x, _]) = &self.source else {
            return mistake("none with a dataset; split it with `take` and `skip`");
        };
        if self.validation_source.is_some() || !self.validation.sample_weight.is_empty() {
            return mistake("none, since there is `validation_data` or its weights");
        }
        let rows = x.first().and_then(|x| x.shape().first().copied()).unwrap_or(0);
        let start = (rows as f64 * (1.0 - split)).floor() as usize;
        if !(1..rows).contains(&start) {
            return mistake(&format!(
                "a share between 0 and 1 that leaves some of the {rows} rows on each side"
            ));
        }
        (self.options.rows, self.validation.rows) = (Some(0..start), Some(start..rows));
        self.validation.sample_weight.clone_from(&self.options.sample_weight);
        Ok(())
    }
}

/// Says which `x` or `y` a layer or a loss was talking about.
pub(crate) fn in_validation(error: Error) -> Error {
    match error {
        Error::InLayer { path, error } => in_validation(*error).in_layer(&path),
        Error::InvalidArgument { argument, wanted, got } => {
            Error::argument(format_args!("validation {argument}"), wanted, got)
        }
        error => error,
    }
}
