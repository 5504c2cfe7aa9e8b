use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_core_tensor::{Device, Error, Outputs, Result, Revision, Spec, Tensor, infer_specs};
use rustc_hash::FxHashMap;

use crate::call::{Context, single};
use crate::seeds::Seeds;
use crate::{Arguments, Cloner, Config, Module, Policy, Regularizer, SeedPosition, Tensors};

/// One owner's handle to a module, which any number of models may share.
///
/// It has no `Clone`, because that could mean either [`share`](Self::share) or [`copy`](Self::copy), and the
/// wrong one would silently tie a target network or untie shared weights.
pub struct Layer {
    name: Option<Arc<str>>,
    /// False for a name that a model made up, which another model may change.
    name_is_given: bool,
    class: &'static str,
    /// `None` once this handle has been disposed.
    pub(crate) core: Option<Arc<Core>>,
}

/// Tells a layer and all its shares from every other layer that is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerId(usize);

pub(crate) struct Core {
    pub module: Box<dyn Module>,
    settings: Mutex<Settings>,
    revision: Revision,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub trainable: bool,
    /// Overrides the call's flag.
    pub training: Option<bool>,
    pub policy: Policy,
    /// Whether a file will fill its kernels with int8 codes.
    pub quantized: bool,
    pub seeds: Option<Arc<Seeds>>,
    pub activity_regularizer: Option<Arc<dyn Regularizer>>,
}

impl Core {
    fn new(module: Box<dyn Module>, settings: Settings) -> Arc<Self> {
        Arc::new(Self { module, settings: Mutex::new(settings), revision: Revision::default() })
    }

    pub fn settings(&self) -> Settings {
        self.revision.observe();
        self.settings.lock().clone()
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Settings)) {
        edit(&mut self.settings.lock());
        self.revision.bump();
    }
}

impl Layer {
    /// The first handle to `module`.
    pub fn new(module: impl Module) -> Self {
        Self::from(Box::new(module) as Box<dyn Module>)
    }

    /// Another handle to the same layer. Each counts as an owner until it is dropped or disposed.
    pub fn share(&self) -> Self {
        self.with_core(self.core.clone())
    }

    /// An independent copy, as [`Module::clone_boxed`] makes, with the same name and flags.
    pub fn copy(&self) -> Self {
        Cloner::default().layer(self)
    }

    /// The name that it was given, or else its class in snake case.
    pub fn name(&self) -> String {
        self.name.as_deref().map_or_else(|| snake_case(self.class), str::to_owned)
    }

    /// Whether [`named`](IntoLayer::named) chose its name. A model numbers other layers' names to keep them apart.
    pub fn name_is_given(&self) -> bool {
        self.name_is_given
    }

    /// The name of its module's type.
    pub fn class_name(&self) -> &'static str {
        self.class
    }

    /// `None` once disposed.
    pub fn id(&self) -> Option<LayerId> {
        self.core.as_ref().map(|core| LayerId(Arc::as_ptr(core).addr()))
    }

    /// How many handles own this layer: one for each model that holds it, and one for each share outside.
    pub fn ref_count(&self) -> usize {
        self.core.as_ref().map_or(0, Arc::strong_count)
    }

    /// Its module, if that is an `M` and this handle has not been disposed.
    pub fn module<M: Module>(&self) -> Option<&M> {
        self.as_any()?.downcast_ref()
    }

    /// Its module, unless this handle has been disposed.
    pub fn as_any(&self) -> Option<&dyn Any> {
        Some(&*self.core.as_ref()?.module)
    }

    /// An [`Error::Disposed`] that names `call`, if this handle has been disposed.
    #[inline]
    pub fn ensure_alive(&self, call: &'static str) -> Result<()> {
        self.core(call).map(drop)
    }

    /// Applies the layer for inference, giving its only output.
    pub fn apply(&self, inputs: impl Tensors) -> Result<Tensor> {
        single(self.call(inputs, false)?)
    }

    /// Applies the layer, as in training or not, giving all its outputs.
    pub fn call(&self, inputs: impl Tensors, training: bool) -> Result<Outputs> {
        Context::new(training).enter(self, None, &inputs.list(), Arguments::NONE, &RefCell::default())
    }

    /// Creates the weights for inputs of these specs, batch axis included, and gives the outputs' specs.
    pub fn build(&self, inputs: &[Spec], device: &Device) -> Result<Vec<Spec>> {
        infer_specs(inputs, device, |inputs| self.call(inputs, false))
    }

    /// Like [`build`](Self::build), running no initializer. Each new weight must be assigned before it is used.
    pub fn build_unfilled(&self, inputs: &[Spec], device: &Device) -> Result<Vec<Spec>> {
        let context = Context { initializes: false, ..Context::new(false) };
        infer_specs(inputs, device, |inputs| {
            context.enter(self, None, inputs, Arguments::NONE, &RefCell::default())
        })
    }

    /// [`build`](Self::build) for a layer that goes by `name` inside this one, and so draws on its seed.
    pub fn build_inner(
        &self,
        inner: &Self,
        name: &str,
        inputs: &[Spec],
        arguments: &Arguments,
        device: &Device,
    ) -> Result<Vec<Spec>> {
        let context = Context { seeds: self.core("build")?.settings().seeds, ..Context::new(false) };
        infer_specs(inputs, device, |inputs| {
            context.enter(inner, Some(name), inputs, arguments, &RefCell::default())
        })
    }

    /// Whether training updates the weights that this layer holds directly.
    pub fn trainable(&self) -> bool {
        self.core.as_ref().is_some_and(|core| core.settings().trainable)
    }

    /// Makes this layer and those inside it always or never behave as in training, whatever the call says.
    /// `None` follows the call again.
    pub fn pin_training(&self, training: Option<bool>) -> Result<()> {
        self.core("pin_training")?.edit(|settings| settings.training = training);
        Ok(())
    }

    /// What [`pin_training`](Self::pin_training) set.
    pub fn pinned_training(&self) -> Option<bool> {
        self.core.as_ref()?.settings().training
    }

    /// The next of this layer's seeds, or an unpredictable one if it was given none.
    pub fn draw_seed(&self) -> u64 {
        Seeds::draw(self.core.as_ref().and_then(|core| core.settings().seeds).as_deref())
    }

    /// Takes `activity_regularizer`, which every layer has, out of `config`.
    pub fn take_activity_regularizer(&self, config: &mut Config<'_>) -> Result<()> {
        let Some(regularizer) = config.take("activity_regularizer")? else { return Ok(()) };
        self.core("load").map(|core| core.edit(|settings| settings.activity_regularizer = Some(regularizer)))
    }

    /// Puts it there.
    pub fn put_activity_regularizer(&self, config: &mut Config<'_>) -> Result<()> {
        config.put_some("activity_regularizer", &self.core("save")?.settings().activity_regularizer)
    }

    #[inline]
    pub(crate) fn core(&self, call: &'static str) -> Result<&Core> {
        self.core.as_deref().ok_or_else(|| Error::Disposed { name: self.name(), call })
    }

    fn edited(self, edit: impl FnOnce(&mut Settings)) -> Self {
        if let Some(core) = &self.core {
            core.edit(edit);
        }
        self
    }

    pub(crate) fn with_core(&self, core: Option<Arc<Core>>) -> Self {
        Self { name: self.name.clone(), core, ..*self }
    }

    /// A share that goes by the name it has in the module that holds it.
    pub(crate) fn share_as(&self, name: &str) -> Self {
        Self { name: self.name.clone().filter(|_| self.name_is_given).or(Some(name.into())), ..self.share() }
    }

    pub(crate) fn copied_core(core: &Core, cloner: &mut Cloner) -> Arc<Core> {
        let settings = core.settings();
        let seeds = settings.seeds.as_deref().cloned().map(Arc::new);
        Core::new(core.module.clone_with(cloner), Settings { seeds, ..settings })
    }
}

/// As Keras names layers: `Conv2DTranspose` becomes `conv2d_transpose`.
fn snake_case(class: &str) -> String {
    let letters: Vec<_> = class.chars().collect();
    let mut name = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let is_lowercase = |index: usize| letters.get(index).is_some_and(|it| it.is_lowercase());
        if index > 0 && letter.is_uppercase() && (is_lowercase(index - 1) || is_lowercase(index + 1)) {
            name.push('_');
        }
        name.extend(letter.to_lowercase());
    }
    name
}

/// What Keras's files call the objects of a list that have these classes: `dense`, `dropout`, `dense_1`.
pub fn numbered<'a>(classes: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = String> {
    let mut counts = FxHashMap::<String, usize>::default();
    classes.into_iter().map(snake_case).map(move |name| {
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_default();
        if *count == 0 { name } else { format!("{name}_{count}") }
    })
}

impl From<Box<dyn Module>> for Layer {
    fn from(module: Box<dyn Module>) -> Self {
        if let Some(layer) = module.as_layer() {
            return layer.share();
        }
        let settings = Settings { trainable: true, ..Settings::default() };
        Self {
            name: None,
            name_is_given: false,
            class: module.class_name(),
            core: Some(Core::new(module, settings)),
        }
    }
}

impl<M: Module> From<M> for Layer {
    fn from(module: M) -> Self {
        Self::new(module)
    }
}

/// Lending a layer to a model shares it.
impl From<&Layer> for Layer {
    fn from(layer: &Layer) -> Self {
        layer.share()
    }
}

/// The options that every layer has, for anything that converts to one.
pub trait IntoLayer: Into<Layer> {
    /// Names it, for summaries, errors and `get_layer`.
    fn named(self, name: &str) -> Layer {
        Layer { name: Some(name.into()), name_is_given: true, ..self.into() }
    }

    /// Makes the weights and generators that it has yet to create reproducible, whatever model it is in.
    fn seeded(self, seed: u64) -> Layer {
        self.into()
            .edited(|settings| settings.seeds = Some(Arc::new(Seeds::at(SeedPosition { seed, words: 0 }))))
    }

    /// Gives it, and the layers that are inside it so far, this [`Policy`].
    fn with_policy(self, policy: Policy) -> Layer {
        let layer = self.into();
        // A disposed layer says so when it is used.
        _ = layer.set_policy(policy);
        layer
    }

    /// Adds this penalty on each of its outputs to the loss, divided by the batch size.
    fn activity_regularizer(self, regularizer: impl Regularizer) -> Layer {
        self.into().edited(|settings| settings.activity_regularizer = Some(Arc::new(regularizer)))
    }
}

impl<T: Into<Layer>> IntoLayer for T {}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}{})", self.name(), self.class, if self.core.is_some() { "" } else { ", disposed" })
    }
}
