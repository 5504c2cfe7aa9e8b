use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use quadrel_core_tensor::{Device, Error, Outputs, Replayer, Result, Tensor};
use quadrel_layers::{Call, Cloner, Disposal, Forward, IntoLayer, Layer, Module, Part, Tensors, Visitor};
use quadrel_train::losses::Loss;
use quadrel_train::optimizers::Optimizer;

use crate::batches::Samples;
use crate::container::Container;
use crate::training::Totals;
use crate::{Fit, Logs, Summary, Training};

/// A layer that can be trained and run on data. Everything that a [`Layer`] can do, it can too.
///
/// `clone` gives an independent model with the same weights and optimizer state, and copies neither until one
/// side writes them.
pub struct Model {
    layer: Layer,
    device: Device,
    predictor: Replayer,
    training: Option<Training>,
    eager: bool,
}

impl Model {
    /// A model of any layer or module, such as one of your own.
    pub fn new(layer: impl Into<Layer>, device: &Device) -> Self {
        Self {
            layer: layer.into(),
            device: device.clone(),
            predictor: Replayer::default(),
            training: None,
            eager: false,
        }
    }

    /// Names it, for summaries and errors.
    pub fn named(self, name: &str) -> Self {
        Self { layer: self.layer.named(name), ..self }
    }

    /// Where its weights are.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A table of its layers, their shapes and their sizes.
    pub fn summary(&self) -> Summary {
        Summary::of(self)
    }

    /// Sets what training minimizes and how, replacing any earlier optimizer and its state. Add metrics to the
    /// result: `model.compile(..)?.metric(Accuracy);`.
    pub fn compile(&mut self, optimizer: impl Into<Optimizer>, loss: impl Loss) -> Result<&mut Training> {
        self.ensure_usable("compile")?;
        let optimizer = optimizer.into();
        optimizer.validate()?;
        let training = Training::new(optimizer, Arc::new(loss));
        Ok(self.set_training(training))
    }

    /// The optimizer, once compiled.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.training.as_ref().map(|training| &training.optimizer)
    }

    /// Trains on inputs `x` and targets `y`, each with one row for each sample:
    /// `model.fit(&x, &y).epochs(10).run()?`.
    pub fn fit(&mut self, x: impl Tensors, y: impl Tensors) -> Fit<'_> {
        Fit::new(self, x, y)
    }

    /// Takes one optimizer step, and returns the batch's loss and metrics from before it. After an error the
    /// weights are as they were.
    pub fn train_on_batch(&mut self, x: impl Tensors, y: impl Tensors) -> Result<Logs> {
        let training = self.training("train_on_batch")?;
        let samples = Samples::new(&[("x", &x.list()), ("y", &y.list())], &self.device)?;
        training.check_targets(&samples)?;
        match training.train_step(&self.layer, &samples.tensors, samples.inputs) {
            Ok(measures) => training.logs(&measures),
            // The full check knows that a stray index was a label, and in which row.
            Err(error) => training.check(&self.layer, &samples, &self.device).and(Err(error)),
        }
    }

    /// The loss and metrics over all samples.
    pub fn evaluate(&self, x: impl Tensors, y: impl Tensors) -> Result<Logs> {
        let training = self.training("evaluate")?;
        let samples = Samples::new(&[("x", &x.list()), ("y", &y.list())], &self.device)?;
        training.check(&self.layer, &samples, &self.device)?;
        self.evaluate_rows(training, &samples, 0..samples.rows)
    }

    /// The output for any number of samples, computed in batches. Several threads may predict at once.
    pub fn predict(&self, x: impl Tensors) -> Result<Tensor> {
        let mut outputs = self.predict_all(x)?;
        match outputs.len() {
            1 => Ok(outputs.swap_remove(0)),
            count => Err(Error::op(
                "predict",
                format_args!("`{}` has {count} outputs; use `predict_all`", self.name()),
            )),
        }
    }

    /// Like [`predict`](Self::predict), for a model with several outputs.
    pub fn predict_all(&self, x: impl Tensors) -> Result<Outputs> {
        self.layer.ensure_alive("predict")?;
        let samples = Samples::new(&[("x", &x.list())], &self.device)?;
        let predict = |batch: &[&Tensor]| self.predictor.call(batch, |batch| self.layer.call(batch, false));
        if samples.fit_one_batch() {
            return predict(&samples.tensors);
        }
        let mut batches = Vec::new();
        if let Err(error) =
            samples.for_inference(0..samples.rows, |batch| predict(batch).map(|it| batches.push(it)))
        {
            // The same mistake, told with the shapes that the caller knows.
            let specs: Vec<_> = samples.tensors.iter().map(|tensor| tensor.spec().clone()).collect();
            return self.layer.build(&specs, &self.device).and(Err(error));
        }
        let joined = |output: usize| Tensor::concat(batches.iter().map(|outputs| &outputs[output]), 0);
        (0..batches[0].len()).map(|output| joined(output).and_then(|it| it.check().map(|()| it))).collect()
    }

    /// Turns tracing off, so that every `forward` runs on every call, or on again.
    pub fn run_eagerly(&mut self, eagerly: bool) {
        self.eager = eagerly;
        self.replayers().for_each(|(_, replayer)| replayer.run_eagerly(eagerly));
    }

    /// The kernels that predicting, training and evaluating run, or why they run eagerly.
    pub fn explain(&self) -> String {
        self.replayers().map(|(name, replayer)| format!("{name} {}", replayer.explain())).collect()
    }

    /// A clone whose layers come from `cloner`, which can make deep copies, keep layers shared with the
    /// original, or keep the links between several models.
    pub fn clone_by(&self, cloner: &mut Cloner) -> Self {
        let mut clone = self.untrained_clone(cloner);
        if let Some(training) = &self.training {
            clone.set_training(training.fork(cloner));
        }
        clone
    }

    /// A clone on another device, with its optimizer's state.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.ensure_usable("to_device")?;
        let mut cloner = Cloner::default().onto(device);
        let moved = self.clone_by(&mut cloner);
        cloner.finish().map(|()| moved)
    }

    /// Disposes the model, and frees the memory that no other model shares: its weights, its optimizer's
    /// state, its plans and their working memory. Dropping it frees exactly the same; this also reports it.
    ///
    /// Afterwards the model gives [`Error::Disposed`], even where its layers live on.
    ///
    /// Each model that holds a layer counts as one owner of it, however often it applies it, and so does each
    /// [`share`](Layer::share) held outside a model. A layer's weights are freed when its last owner goes.
    pub fn dispose(&mut self) -> Result<Disposal> {
        self.layer.ensure_alive("dispose")?;
        let cached_bytes = self.cached_bytes();
        let state = self.optimizer().map(Optimizer::variables).unwrap_or_default();
        self.training = None;
        self.predictor.clear();

        let mut disposal = self.layer.dispose()?;
        disposal.num_optimizer_variables = state.len();
        disposal.bytes_freed +=
            state.into_iter().map(|variable| variable.dispose().bytes_freed).sum::<usize>();
        disposal.cached_bytes_freed = cached_bytes;
        Ok(disposal)
    }

    pub(crate) fn container(&self) -> Option<&Container> {
        self.layer.module()
    }

    /// Fails if it is disposed, or if a builder method kept a mistake for later.
    pub(crate) fn ensure_usable(&self, call: &'static str) -> Result<()> {
        self.layer.ensure_alive(call)?;
        let mistake = self.container().and_then(|container| container.topology().mistake.clone());
        mistake.map_or(Ok(()), |mistake| Err(mistake.in_layer(&self.name())))
    }

    #[inline]
    pub(crate) fn training(&self, call: &'static str) -> Result<&Training> {
        match &self.training {
            Some(training) => Ok(training),
            None => self.ensure_usable(call).and(Err(Error::NotCompiled { name: self.name() })),
        }
    }

    pub(crate) fn evaluate_rows(
        &self,
        training: &Training,
        samples: &Samples<'_>,
        rows: Range<usize>,
    ) -> Result<Logs> {
        let mut totals = Totals::default();
        samples.for_inference(rows, |batch| {
            totals.add(training.test_step(&self.layer, batch, samples.inputs)?, batch[0].dim(0))
        })?;
        totals.logs(training)
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.replayers().map(|(_, replayer)| replayer.cached_bytes()).sum()
    }

    /// Frees the plans and optimizer state that belonged to layers it no longer has.
    pub(crate) fn forget_removed_layers(&self) {
        self.replayers().for_each(|(_, replayer)| replayer.clear());
        if let Some(optimizer) = self.optimizer() {
            optimizer.retain(self.weights().iter().map(|weight| weight.variable.id()));
        }
    }

    pub(crate) fn untrained_clone(&self, cloner: &mut Cloner) -> Self {
        let mut clone = Self::new(cloner.layer(&self.layer), cloner.destination().unwrap_or(&self.device));
        clone.run_eagerly(self.eager);
        clone
    }

    fn set_training(&mut self, training: Training) -> &mut Training {
        training.trainer.run_eagerly(self.eager);
        training.tester.run_eagerly(self.eager);
        self.training.insert(training)
    }

    fn replayers(&self) -> impl Iterator<Item = (&str, &Replayer)> {
        let compiled = self
            .training
            .iter()
            .flat_map(|training| [("train", &training.trainer), ("evaluate", &training.tester)]);
        [("predict", &self.predictor)].into_iter().chain(compiled)
    }
}

impl Clone for Model {
    fn clone(&self) -> Self {
        self.clone_by(&mut Cloner::default())
    }
}

impl Deref for Model {
    type Target = Layer;

    #[inline]
    fn deref(&self) -> &Layer {
        &self.layer
    }
}

/// Lending a model to another nests it there, shared.
impl From<&Model> for Layer {
    fn from(model: &Model) -> Self {
        model.share()
    }
}

impl Forward for Model {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        call.apply_all(&self.layer, call.all_inputs())
    }
}

/// As a module, a model is only its layers: `clone_boxed` leaves the optimizer behind.
impl Module for Model {
    fn class_name(&self) -> &'static str {
        self.layer.class_name()
    }

    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor(&self.name(), Part::Layer(&self.layer));
    }

    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
        Box::new(self.untrained_clone(cloner))
    }

    fn as_layer(&self) -> Option<&Layer> {
        Some(&self.layer)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layer.fmt(f)
    }
}
