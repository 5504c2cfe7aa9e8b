use std::fmt;
use std::ops::Deref;

use quadrel_core_tensor::{DType, Device, Error, Outputs, Replayer, Result, Variable};
use quadrel_layers::{Call, Cloner, Disposal, Forward, IntoLayer, Layer, Module, Part, Visitor};
use quadrel_train::Objectives;
use quadrel_train::optimizers::Optimizer;

use crate::batch_size::BatchSizer;
use crate::container::Container;
use crate::{Summary, Training};

/// A layer that can be trained and run on data. Everything that a [`Layer`] can do, it can too.
///
/// `clone` gives an independent model with the same weights and optimizer state, and copies neither until one
/// side writes them.
pub struct Model {
    layer: Layer,
    device: Device,
    pub(crate) predictor: Replayer,
    pub(crate) batch_sizer: BatchSizer,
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
            batch_sizer: BatchSizer::default(),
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

    /// Sets what training minimizes and how, replacing any earlier optimizer and its state. `loss` is one loss for
    /// every output, an [`Objective`](quadrel_train::Objective) for each, or `()`. Add metrics to the result:
    /// `model.compile(..)?.metric(Accuracy);`.
    pub fn compile(
        &mut self,
        optimizer: impl Into<Optimizer>,
        loss: impl Into<Objectives>,
    ) -> Result<&mut Training> {
        self.ensure_usable("compile")?;
        let (optimizer, objectives) = (optimizer.into(), loss.into());
        optimizer.validate()?;
        objectives.validate()?;
        Ok(self.set_training(Training::new(optimizer, objectives)))
    }

    /// What it was compiled with.
    pub fn compiled(&self) -> Option<&Training> {
        self.training.as_ref()
    }

    /// The optimizer, once compiled.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.training.as_ref().map(|training| &training.optimizer)
    }

    /// The variables that training updates, with their paths, for the optimizer options that go by name.
    pub fn trainable_weights(&self) -> Vec<(String, Variable)> {
        let trainable = self.weights().into_iter().filter(|weight| weight.trainable);
        trainable.map(|weight| (weight.path, weight.variable)).collect()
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

    /// Stores the kernels of its dense, einsum, embedding and multi-head attention layers in int8, as Keras's
    /// `quantize("int8")` does. Those no longer train. It gets layers of its own, so a model that shared one keeps its floats.
    pub fn quantize(&mut self) -> Result<()> {
        self.ensure_usable("quantize")?;
        let mut cloner = Cloner::default().quantizing();
        let quantized = self.clone_by(&mut cloner);
        cloner.finish()?;
        let (codes, floats): (Vec<_>, _) = quantized
            .weights()
            .into_iter()
            .map(|it| it.variable)
            .partition(|it| it.spec().dtype == DType::I8);
        if codes.is_empty() {
            return Err(Error::op(
                "quantize",
                "the model has no dense, einsum, embedding or attention layer that is built",
            ));
        }
        quantized.optimizer().inspect(|optimizer| optimizer.retain(floats.iter().map(Variable::id)));
        *self = quantized;
        Ok(())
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
    pub fn ensure_usable(&self, call: &'static str) -> Result<()> {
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
        training.trainer.replayer.run_eagerly(self.eager);
        training.tester.replayer.run_eagerly(self.eager);
        self.training.insert(training)
    }

    fn replayers(&self) -> impl Iterator<Item = (&str, &Replayer)> {
        let compiled = self.training.iter().flat_map(|training| {
            [("train", &training.trainer.replayer), ("evaluate", &training.tester.replayer)]
        });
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
