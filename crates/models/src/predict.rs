use quadrel_core_tensor::{Error, Outputs, Result, Tensor};
use quadrel_layers::Tensors;
use quadrel_train::data::{Batch, Dataset};

use crate::batch_size::DEFAULT_ROWS;
use crate::batches::{Samples, common_rows};
use crate::feed::{Feed, Options, Source};
use crate::{Model, NO_TARGETS};

/// Predicting. Several threads may do so at once.
impl Model {
    /// The output for any number of samples, computed in batches.
    #[inline]
    pub fn predict(&self, x: impl Tensors) -> Result<Tensor> {
        self.only_output(self.predict_all(x)?, "predict_all")
    }

    /// Like [`predict`](Self::predict), for a model with several outputs.
    #[inline]
    pub fn predict_all(&self, x: impl Tensors) -> Result<Outputs> {
        self.ensure_alive("predict")?;
        let x = x.list();
        match common_rows([&x, &[], &[]], self.device())? {
            ..=DEFAULT_ROWS => self.predict_step(&x),
            _ => self.predict_many(&x),
        }
    }

    /// The output for all the samples as one batch.
    pub fn predict_on_batch(&self, x: impl Tensors) -> Result<Tensor> {
        self.predict_with(x).batch_size(usize::MAX).run()
    }

    /// Like [`predict`](Self::predict), with options: `model.predict_with(&x).batch_size(8).run()?`.
    pub fn predict_with(&self, x: impl Tensors) -> Predict<'_> {
        Predict { model: self, source: Source::tensors(x, NO_TARGETS), options: Options::default() }
    }

    /// Likewise, on batches of `x` or of `(x, ..)`.
    pub fn predict_dataset(&self, dataset: &Dataset<impl Batch>) -> Predict<'_> {
        Predict { model: self, source: Source::dataset(dataset), options: Options::default() }
    }

    fn predict_many(&self, x: &[&Tensor]) -> Result<Outputs> {
        let samples = Samples::new([x, &[], &[]], self.device())?;
        if samples.rows <= self.inference_rows(&samples) {
            return self.predict_step(x);
        }
        // The same mistake, told with the shapes that the caller knows.
        let retold = |error| self.build(&samples.specs(samples.rows), self.device()).and(Err(error));
        self.predict_with(x).run_all().or_else(retold)
    }

    #[inline]
    fn predict_step(&self, x: &[&Tensor]) -> Result<Outputs> {
        self.predictor.call(x, |x| self.call(x, false))
    }

    #[inline]
    fn only_output(&self, mut outputs: Outputs, instead: &str) -> Result<Tensor> {
        match outputs.len() {
            1 => Ok(outputs.swap_remove(0)),
            count => Err(Error::op(
                "predict",
                format_args!("`{}` has {count} outputs; use `{instead}`", self.name()),
            )),
        }
    }
}

/// The options of [`Model::predict_with`]. Nothing happens until [`run`](Self::run).
#[must_use = "call `run` to predict"]
pub struct Predict<'a> {
    model: &'a Model,
    source: Source,
    options: Options,
}

impl Predict<'_> {
    /// The rows of each batch, which are taken in order. By default it is chosen for speed and bounded memory.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.options.batch_size = Some(batch_size);
        self
    }

    /// Stops after this many batches.
    pub fn steps(mut self, steps: usize) -> Self {
        self.options.steps = Some(steps);
        self
    }

    /// The model's only output, for all batches together.
    pub fn run(self) -> Result<Tensor> {
        self.model.only_output(self.run_all()?, "run_all")
    }

    /// Like [`run`](Self::run), for a model with several outputs.
    pub fn run_all(self) -> Result<Outputs> {
        let (model, mut batches) = (self.model, Vec::new());
        model.ensure_alive("predict")?;
        let mut feed = Feed::open(model, &self.source, &self.options, None, "steps")?;
        feed.for_each(|batch| model.predict_step(batch.inputs()).map(|outputs| batches.push(outputs)))?;
        let joined = |output: usize| match &batches[..] {
            [only] => Ok(only[output].clone()),
            _ => Tensor::concat(batches.iter().map(|outputs| &outputs[output]), 0),
        };
        (0..batches[0].len()).map(|output| joined(output).and_then(|it| it.check().map(|()| it))).collect()
    }
}
