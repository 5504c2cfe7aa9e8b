use std::ops::Range;

use quadrel_core_tensor::{Error, Result, Tensor};
use quadrel_layers::Tensors;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::batches::{Samples, indices};
use crate::progress::Progress;
use crate::training::Totals;
use crate::{History, Model};

/// The options of [`Model::fit`]. Nothing happens until [`run`](Self::run).
#[must_use = "call `run` to train"]
pub struct Fit<'a> {
    model: &'a mut Model,
    data: Data,
    validation_data: Option<Data>,
    validation_split: f64,
    epochs: usize,
    batch_size: usize,
    shuffle: bool,
    verbose: bool,
}

/// Handles to inputs and targets.
struct Data([Vec<Tensor>; 2]);

impl Data {
    fn new(x: impl Tensors, y: impl Tensors) -> Self {
        Self([x.list(), y.list()].map(|tensors| tensors.into_iter().cloned().collect()))
    }

    fn checked(&self, model: &Model) -> Result<Samples<'_>> {
        let samples = Samples::new(&[("x", &self.0[0].list()), ("y", &self.0[1].list())], model.device())?;
        model.training("fit")?.check(model, &samples, model.device())?;
        Ok(samples)
    }
}

impl<'a> Fit<'a> {
    pub(crate) fn new(model: &'a mut Model, x: impl Tensors, y: impl Tensors) -> Self {
        Self {
            model,
            data: Data::new(x, y),
            validation_data: None,
            validation_split: 0.0,
            epochs: 1,
            batch_size: 32,
            shuffle: true,
            verbose: true,
        }
    }

    /// How many times to go through the data, by default once.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { epochs, ..self }
    }

    /// The rows of one step, by default 32. An epoch's last batch has what is left.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Whether each epoch takes the rows in a new random order, as it does by default.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Holds out this share of the rows, from the end and before any shuffling, to evaluate after each epoch.
    pub fn validation_split(self, validation_split: f64) -> Self {
        Self { validation_split, ..self }
    }

    /// Evaluates on these samples after each epoch.
    pub fn validation_data(self, x: impl Tensors, y: impl Tensors) -> Self {
        Self { validation_data: Some(Data::new(x, y)), ..self }
    }

    /// Whether to show progress on standard output, as it does by default.
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// Trains. The options, the shapes and every label are checked before the first weight moves.
    pub fn run(self) -> Result<History> {
        let model = &*self.model;
        let training = model.training("fit")?;
        if self.batch_size == 0 {
            return Err(Error::argument("batch_size", "at least 1", 0));
        }
        let samples = self.data.checked(model)?;
        let separate = self.validation_data.as_ref().map(|data| data.checked(model));
        let separate = separate.transpose().map_err(in_validation_data)?;
        let held_out = self.held_out(samples.rows)?;
        let mut order = indices(0..held_out.start);
        let validation = match &separate {
            Some(separate) => Some((separate, 0..separate.rows)),
            None => (!held_out.is_empty()).then_some((&samples, held_out)),
        };

        let mut history = History::default();
        for epoch in 0..self.epochs {
            let steps = order.len().div_ceil(self.batch_size);
            let mut progress = self.verbose.then(|| Progress::start(epoch, self.epochs, steps));
            if self.shuffle {
                order.shuffle(&mut ChaCha8Rng::seed_from_u64(model.draw_seed()));
            }
            let mut totals = Totals::default();
            for (step, rows) in order.chunks(self.batch_size).enumerate() {
                totals.add(
                    samples.with_rows(rows, |batch| training.train_step(model, batch, samples.inputs))?,
                    rows.len(),
                )?;
                if let Some(progress) = &mut progress {
                    progress.advance(step + 1, || totals.logs(training))?;
                }
            }

            let mut logs = totals.logs(training)?;
            if let Some((samples, rows)) = &validation {
                logs.add_validation(&model.evaluate_rows(training, samples, rows.clone())?);
            }
            if let Some(progress) = progress {
                progress.finish(&logs);
            }
            history.epochs.push(logs);
        }
        Ok(history)
    }

    /// The rows that `validation_split` keeps from training.
    fn held_out(&self, rows: usize) -> Result<Range<usize>> {
        let split = self.validation_split;
        let start = (rows as f64 * (1.0 - split)).floor() as usize;
        let wanted = match split {
            0.0 => return Ok(rows..rows),
            _ if self.validation_data.is_some() => "none, since there is `validation_data`".into(),
            0.0..1.0 if 0 < start && start < rows => return Ok(start..rows),
            _ => format!("a share between 0 and 1 that leaves some of the {rows} rows on each side"),
        };
        Err(Error::argument("validation_split", wanted, split))
    }
}

/// Says which `x` or `y` a layer or a loss was talking about.
fn in_validation_data(error: Error) -> Error {
    match error {
        Error::InLayer { path, error } => in_validation_data(*error).in_layer(&path),
        Error::InvalidArgument { argument, wanted, got } => {
            Error::argument(format_args!("validation {argument}"), wanted, got)
        }
        error => error,
    }
}
