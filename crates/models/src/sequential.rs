use std::ops::{Deref, DerefMut};

use quadrel_core_tensor::{DType, Device, Error, Outputs, Result, Shape, Spec};
use quadrel_layers::{Arguments, Call, Cloner, Forward, IntoLayer, Layer, Module, Part, Visitor};

use crate::container::Container;
use crate::topology::{Port, Topology};
use crate::{Input, Model};

/// A [`Model`] whose layers are applied one after another.
///
/// The builder methods chain. One that goes wrong keeps its error, which the next fallible call returns.
#[derive(Clone, Debug)]
pub struct Sequential {
    model: Model,
    /// The specs of its outputs, if its input was declared. Keeping them makes each `add` take constant time.
    outputs: Option<Vec<Spec>>,
}

impl Sequential {
    /// A model with no layers.
    pub fn on(device: &Device) -> Self {
        Self { model: Model::new(Container::new("Sequential", Topology::default()), device), outputs: None }
    }

    /// Names it, for summaries and errors.
    pub fn named(self, name: &str) -> Self {
        Self { model: self.model.named(name), ..self }
    }

    /// Makes its initial weights, dropout and shuffling reproducible. It must come before the layers.
    pub fn seeded(self, seed: u64) -> Self {
        self.chain(|model| {
            model.expect_empty("seeded")?;
            model.share().seeded(seed);
            Ok(())
        })
    }

    /// Declares the shape of one `f32` sample, so that each layer's weights exist as soon as it is added.
    /// Without it they are created by the first call. It must come before the layers.
    pub fn input(self, shape: impl Into<Shape>) -> Self {
        self.input_of(shape, DType::F32)
    }

    /// Like [`input`](Self::input), for any type.
    pub fn input_of(self, shape: impl Into<Shape>, dtype: DType) -> Self {
        self.declare(Input::new(shape.into()).dtype(dtype))
    }

    /// Like [`input`](Self::input), with a name or with lengths that may differ between calls.
    pub fn declare(self, input: Input) -> Self {
        self.chain(|model| {
            model.expect_empty("input")?;
            if model.outputs.replace(vec![input.example()]).is_some() {
                return Err(Error::op(
                    "input",
                    "it was declared already; a model with several inputs is a functional one",
                ));
            }
            model.container("input")?.edit(|topology| topology.inputs = vec![input]);
            Ok(())
        })
    }

    /// Appends a module, a layer or another model. Passing a reference shares it.
    #[expect(clippy::should_implement_trait, reason = "it is Keras's name")]
    pub fn add(self, layer: impl Into<Layer>) -> Self {
        self.chain(|model| model.append(layer.into()))
    }

    /// Like [`add`](Self::add), in place. After an error the model is as it was.
    pub fn push(&mut self, layer: impl Into<Layer>) -> Result<()> {
        self.ensure_usable("push")?;
        self.append(layer.into()).map_err(|error| error.in_layer(&self.name()))
    }

    /// Removes the last layer and returns it. Dropping that frees its weights, unless something shares them.
    pub fn pop(&mut self) -> Result<Layer> {
        self.ensure_usable("pop")?;
        let container = self.container("pop")?;
        let layer = container.edit(|topology| {
            let last = topology.nodes.last()?;
            let layer = topology.members[last.member].layer.share();
            *topology = topology.cut(&last.inputs);
            Some(layer)
        });
        let layer = layer.ok_or_else(|| Error::op("pop", format_args!("`{}` has no layers", self.name())))?;
        if self.outputs.is_some() {
            self.outputs = Some(self.build(&container.example_inputs(), self.device())?);
        }
        self.forget_removed_layers();
        Ok(layer)
    }

    fn container(&self, call: &'static str) -> Result<&Container> {
        self.ensure_alive(call)?;
        Ok(self.model.container().expect("a sequential model is built on a container"))
    }

    fn chain(mut self, edit: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.ensure_usable("add").is_ok()
            && let Err(mistake) = edit(&mut self)
            && let Some(container) = self.model.container()
        {
            container.edit(|topology| topology.mistake = Some(mistake));
        }
        self
    }

    fn expect_empty(&self, call: &'static str) -> Result<()> {
        let empty = self.container(call)?.topology().nodes.is_empty();
        empty.then_some(()).ok_or_else(|| Error::op(call, "it must come before the first `add`"))
    }

    fn append(&mut self, layer: Layer) -> Result<()> {
        layer.ensure_alive("add")?;
        if self.is_inside(&layer) {
            return Err(Error::op(
                "add",
                format_args!("`{}` contains this model, which cannot contain itself", layer.name()),
            ));
        }
        let container = self.container("add")?;
        let name = container.edit(|topology| topology.name_for(&layer))?;
        let outputs = self
            .outputs
            .as_ref()
            .map(|inputs| self.build_inner(&layer, &name, inputs, Arguments::NONE, self.device()))
            .transpose()?;
        container.edit(|topology| {
            let node = topology.apply(layer, name, topology.outputs.clone(), Arguments::default());
            topology.outputs[0] = Port::outputs_of(node);
        });
        self.outputs = outputs;
        Ok(())
    }

    fn is_inside(&self, layer: &Layer) -> bool {
        let mut found = layer.id() == self.id();
        if self.ref_count() > 1 {
            layer.walk(&mut |_, _, part| {
                found |= matches!(part, Part::Layer(inner) if inner.id() == self.id())
            });
        }
        found
    }
}

impl Deref for Sequential {
    type Target = Model;

    #[inline]
    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for Sequential {
    #[inline]
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}

impl From<Sequential> for Model {
    fn from(sequential: Sequential) -> Self {
        sequential.model
    }
}

/// Lending a model to another nests it there, shared.
impl From<&Sequential> for Layer {
    fn from(sequential: &Sequential) -> Self {
        sequential.share()
    }
}

impl Forward for Sequential {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        self.model.forward(call)
    }
}

impl Module for Sequential {
    fn class_name(&self) -> &'static str {
        Module::class_name(&self.model)
    }

    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.model.visit(visitor);
    }

    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
        Box::new(Self { model: self.model.untrained_clone(cloner), outputs: self.outputs.clone() })
    }

    fn as_layer(&self) -> Option<&Layer> {
        self.model.as_layer()
    }
}
