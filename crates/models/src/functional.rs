//! Models of any graph of layers.

use std::cell::RefCell;
use std::{ops, ptr};

use quadrel_core_tensor::{DType, Device, Error, Result, Shape, Spec, Tensor};
use quadrel_layers::builtin::{Add, Divide, Lambda, Multiply, Operation, Subtract};
use quadrel_layers::config::Setting;
use quadrel_layers::{Arguments, Config, IntoLayer, Layer};

use crate::container::Container;
use crate::topology::{Port, Ports, Topology};
use crate::{Input, Model};

const CLASS: &str = "Functional";

impl Model {
    /// A model of any graph of layers. `build` declares the inputs, applies layers to them and returns the
    /// output, or a [`group`](Builder::group) of several.
    ///
    /// The symbols cannot outlive `build`, so none can keep a layer alive. Layers that the outputs do not need
    /// are left out. The first mistake in `build` is the error of this call.
    pub fn functional(device: &Device, build: impl FnOnce(&Builder) -> Symbol<'_>) -> Result<Self> {
        let model = Self::new(Container::new(CLASS, Topology::default()), device);
        let builder = Builder { model, values: RefCell::default() };
        let outputs = build(&builder).value().ports;
        if builder.container().topology().inputs.is_empty() {
            return Err(Error::op("functional", "the model has no input; declare one with `input`"));
        }
        builder.container().edit(|topology| *topology = topology.cut(&outputs));
        builder.model.ensure_usable("functional")?;
        Ok(builder.model)
    }

    /// What it takes: the inputs that were declared, or else those that it was last called on, if it is a graph of
    /// layers.
    pub fn inputs(&self) -> Vec<Input> {
        self.container().map(Container::inputs).unwrap_or_default()
    }

    /// A model with this one's inputs, whose outputs are those of the layers with these names. It shares the
    /// layers that it needs, so each model sees the other's training and either can be disposed first.
    pub fn extract<'a>(&self, layers: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        self.ensure_usable("extract")?;
        let container =
            self.container().ok_or_else(|| Error::op("extract", "the model is not a graph of layers"))?;
        let topology = container.topology();
        let outputs = layers.into_iter().map(|name| topology.only_node_of(name).map(Port::outputs_of));
        let outputs = outputs.collect::<Result<Ports>>().map_err(|error| error.in_layer(&self.name()))?;
        if outputs.is_empty() {
            return Err(Error::argument("layers", "at least one name", "none"));
        }
        Ok(Self::new(Container::new(CLASS, topology.cut(&outputs)), self.device()))
    }
}

/// A functional model while it is being built.
pub struct Builder {
    model: Model,
    values: RefCell<Vec<Value>>,
}

/// Stands for one tensor of a model that is being built, or for several.
///
/// Symbols combine with `+`, `-`, `*` and `/`, with each other and with numbers, and that passes masks on.
#[derive(Clone, Copy)]
pub struct Symbol<'g> {
    builder: &'g Builder,
    index: usize,
}

/// One port and one spec for each tensor. Empty after a mistake.
#[derive(Clone, Default)]
struct Value {
    ports: Ports,
    specs: Vec<Spec>,
}

impl Builder {
    /// Makes the model's initial weights, dropout and shuffling reproducible. It must come before the layers.
    pub fn seed(&self, seed: u64) {
        self.symbol(|| {
            if !self.container().topology().nodes.is_empty() {
                return Err(Error::op("seed", "it must come before the first `apply`"));
            }
            self.model.share().seeded(seed);
            Ok(Value::default())
        });
    }

    /// Where the model's weights will be.
    pub fn device(&self) -> &Device {
        self.model.device()
    }

    /// Declares the model's next input by the shape of one `f32` sample.
    pub fn input(&self, shape: impl Into<Shape>) -> Symbol<'_> {
        self.input_of(shape, DType::F32)
    }

    /// Like [`input`](Self::input), for any type.
    pub fn input_of(&self, shape: impl Into<Shape>, dtype: DType) -> Symbol<'_> {
        self.declare(Input::new(shape.into()).dtype(dtype))
    }

    /// Like [`input`](Self::input), with a name or with lengths that may differ between calls.
    pub fn declare(&self, input: Input) -> Symbol<'_> {
        let specs = vec![input.example()];
        let index = self.container().edit(|topology| {
            topology.inputs.push(input);
            topology.inputs.len() - 1
        });
        self.symbol(|| Ok(Value { ports: [Port { node: None, index: Some(index) }][..].into(), specs }))
    }

    /// Several symbols as one, to apply a layer with several inputs to or to return as the model's outputs.
    pub fn group<'g>(&'g self, symbols: impl IntoIterator<Item = Symbol<'g>>) -> Symbol<'g> {
        self.symbol(|| {
            let mut group = Value::default();
            for symbol in symbols {
                if !ptr::eq(symbol.builder, self) {
                    return Err(Error::op(
                        "group",
                        "a symbol belongs to another model; give this one an `input` for it",
                    ));
                }
                let Value { ports, specs } = symbol.value();
                group.ports.extend(ports);
                group.specs.extend(specs);
            }
            if group.ports.is_empty() {
                Err(Error::argument("symbols", "at least one", "none"))
            } else {
                Ok(group)
            }
        })
    }

    fn container(&self) -> &Container {
        self.model.container().expect("a functional model is built on a container")
    }

    /// Keeps the first mistake for the end, so that building reads like a formula.
    fn symbol(&self, value: impl FnOnce() -> Result<Value>) -> Symbol<'_> {
        let value = value().unwrap_or_else(|mistake| {
            self.container().edit(|topology| _ = topology.mistake.get_or_insert(mistake));
            Value::default()
        });
        let mut values = self.values.borrow_mut();
        values.push(value);
        Symbol { builder: self, index: values.len() - 1 }
    }
}

impl Symbol<'_> {
    /// Applies a module, a layer or another model, and creates its weights. Passing a reference shares it, so
    /// it can be applied again here or in another model.
    pub fn apply(self, layer: impl Into<Layer>) -> Self {
        self.apply_with(layer, Arguments::default())
    }

    /// Like [`apply`](Self::apply), with arguments for this one call.
    pub fn apply_with(self, layer: impl Into<Layer>, arguments: Arguments) -> Self {
        let (Builder { model, .. }, layer) = (self.builder, layer.into());
        self.builder.symbol(|| {
            layer.ensure_alive("apply")?;
            let (container, inputs) = (self.builder.container(), self.value());
            let name = container.edit(|topology| topology.name_for(&layer))?;
            let specs = model.build_inner(&layer, &name, &inputs.specs, &arguments, model.device())?;
            let node = Some(container.edit(|topology| topology.apply(layer, name, inputs.ports, arguments)));
            Ok(Value {
                ports: (0..specs.len()).map(|index| Port { node, index: Some(index) }).collect(),
                specs,
            })
        })
    }

    /// Applies tensor code: `x.map(|x| x.tanh().sum(1))`.
    pub fn map(self, function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        self.apply(Lambda::new(function))
    }

    /// One of the tensors of a group, or of a layer with several outputs.
    pub fn get(self, index: usize) -> Self {
        let Value { ports, specs } = self.value();
        self.builder.symbol(|| match ports.get(index) {
            Some(&port) => Ok(Value { ports: [port][..].into(), specs: vec![specs[index].clone()] }),
            None => Err(Error::argument(
                "index",
                format_args!("one of the symbol's {} tensors", ports.len()),
                index,
            )),
        })
    }

    /// The shape of one sample of its first tensor. It is empty after a mistake.
    pub fn sample_shape(self) -> Shape {
        self.value().specs.first().and_then(|spec| spec.shape.get(1..)).unwrap_or_default().into()
    }

    /// Applies one of `keras.ops` to it and these numbers. `None` stands for it.
    fn operate(self, class: &str, arguments: &[(&str, Option<f32>)]) -> Self {
        let with = |operation: Operation, &(parameter, number): &(&str, Option<f32>)| {
            let value = number.map_or(Ok(Operation::input(0)), |number| number.write(&Config::default()))?;
            operation.with(parameter, value)
        };
        match Operation::new(class).and_then(|operation| arguments.iter().try_fold(operation, with)) {
            Ok(operation) => self.apply(operation.keep_mask(true)),
            Err(mistake) => self.builder.symbol(|| Err(mistake)),
        }
    }

    fn value(self) -> Value {
        self.builder.values.borrow()[self.index].clone()
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident, $layer:ident;)*) => {$(
        impl ops::$trait for Symbol<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.builder.group([self, other]).apply($layer::new())
            }
        }

        impl ops::$trait<f32> for Symbol<'_> {
            type Output = Self;

            fn $method(self, number: f32) -> Self {
                self.operate(stringify!($layer), &[("x1", None), ("x2", Some(number))])
            }
        }

        impl<'g> ops::$trait<Symbol<'g>> for f32 {
            type Output = Symbol<'g>;

            fn $method(self, symbol: Symbol<'g>) -> Symbol<'g> {
                symbol.operate(stringify!($layer), &[("x1", Some(self)), ("x2", None)])
            }
        }
    )*};
}

operators! {
    Add::add, Add;
    Sub::sub, Subtract;
    Mul::mul, Multiply;
    Div::div, Divide;
}

impl ops::Neg for Symbol<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.operate("Negative", &[("x", None)])
    }
}
