use std::sync::Arc;

use quadrel_core_tensor::{
    Device, Error, Outputs, Result, Rng, Shape, Tensor, Variable, checked, first_misuse, untraced,
};
use smallvec::SmallVec;

use crate::seeds::Seeds;
use crate::{Init, Layer, Module, Part, Randomness, Weight};

/// One application of a module: its inputs, and everything else that `forward` may ask for.
pub struct Call<'a> {
    module: &'a dyn Module,
    inputs: &'a [&'a Tensor],
    training: bool,
    trainable: bool,
    seeds: Option<Arc<Seeds>>,
}

impl<'a> Call<'a> {
    /// The inputs, which must be `N`: `let [x] = call.inputs()?;`.
    pub fn inputs<const N: usize>(&self) -> Result<[&'a Tensor; N]> {
        self.inputs.try_into().map_err(|_| Error::argument("inputs", tensors(N), self.inputs.len()))
    }

    /// The inputs, however many. There is at least one.
    pub fn all_inputs(&self) -> &'a [&'a Tensor] {
        self.inputs
    }

    /// Whether to behave as in training.
    pub fn training(&self) -> bool {
        self.training
    }

    /// False if the layer is frozen, and so must leave its statistics alone.
    pub fn trainable(&self) -> bool {
        self.trainable
    }

    /// Where the inputs are.
    pub fn device(&self) -> &'a Device {
        self.inputs[0].device()
    }

    /// The value of a weight, which is created on first use and must keep its shape.
    pub fn weight(&self, weight: &Weight, shape: impl Into<Shape>, init: Init) -> Result<Tensor> {
        Ok(self.variable(weight, shape, init)?.value())
    }

    /// Like [`weight`](Self::weight), for a module that assigns to it.
    pub fn variable<'w>(
        &self,
        weight: &'w Weight,
        shape: impl Into<Shape>,
        init: Init,
    ) -> Result<&'w Variable> {
        let needed = shape.into();
        let variable = match weight.variable() {
            Some(variable) => variable,
            None => {
                // After a misuse the shape may be a stand-in, which must not be built into the layer.
                first_misuse()?;
                let created =
                    untraced(|| Variable::new(&init.sample(&needed, self.draw_seed(), self.device())?))?;
                weight.0.variable.get_or_init(|| created)
            }
        };
        if *variable.shape() != needed {
            return Err(Error::WeightMismatch {
                weight: self.name_of(weight),
                built: variable.shape().clone(),
                needed,
            });
        }
        Ok(variable)
    }

    /// A module's generator, which is seeded on first use.
    pub fn rng<'r>(&self, randomness: &'r Randomness) -> Result<&'r Rng> {
        if let Some(rng) = randomness.0.get() {
            return Ok(rng);
        }
        let rng = Rng::new(self.draw_seed(), self.device())?;
        Ok(randomness.0.get_or_init(|| rng))
    }

    /// Applies a sublayer or a module held by value, giving its only output.
    pub fn apply(&self, part: &impl Apply, inputs: impl Tensors) -> Result<Tensor> {
        single(self.apply_all(part, inputs)?)
    }

    /// Like [`apply`](Self::apply), giving all its outputs.
    pub fn apply_all(&self, part: &impl Apply, inputs: impl Tensors) -> Result<Outputs> {
        part.apply_within(self, &inputs.list())
    }

    /// Like [`apply_all`](Self::apply_all), with the layer going by `name` in errors.
    pub fn apply_as(&self, layer: &Layer, name: &str, inputs: impl Tensors) -> Result<Outputs> {
        Self::enter(layer, Some(name), &inputs.list(), self.training, self.seeds.clone())
    }

    pub(crate) fn enter(
        layer: &Layer,
        name: Option<&str>,
        inputs: &[&Tensor],
        training: bool,
        seeds: Option<Arc<Seeds>>,
    ) -> Result<Outputs> {
        let core = layer.core("apply")?;
        let settings = core.settings();
        let (training, seeds) = (settings.training.unwrap_or(training), settings.seeds.or(seeds));
        let call = Call { module: &*core.module, inputs, training, trainable: settings.trainable, seeds };
        call.run().map_err(|error| match name {
            Some(name) => error.in_layer(name),
            None => error.in_layer(&layer.name()),
        })
    }

    fn inline(&self, module: &dyn Module, inputs: &[&Tensor]) -> Result<Outputs> {
        match module.as_layer() {
            Some(layer) => layer.apply_within(self, inputs),
            None => Call { module, inputs, seeds: self.seeds.clone(), ..*self }.run(),
        }
    }

    fn run(mut self) -> Result<Outputs> {
        if self.inputs.is_empty() {
            return Err(Error::argument("inputs", "at least one tensor", "none"));
        }
        self.inputs.iter().try_for_each(|input| input.check())?;
        let outputs = checked(|| self.module.forward(&mut self))?;
        outputs.iter().try_for_each(Tensor::check)?;
        Ok(outputs)
    }

    fn draw_seed(&self) -> u64 {
        Seeds::draw(self.seeds.as_deref())
    }

    fn name_of(&self, wanted: &Weight) -> String {
        let mut found = String::from("?");
        self.module.visit(&mut |name, part| {
            if matches!(part, Part::Weight(weight) if weight.address() == wanted.address()) {
                found = name.into();
            }
        });
        found
    }
}

/// What [`Call::apply`] takes: a [`Layer`], or a module held by value.
pub trait Apply {
    #[doc(hidden)]
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs>;
}

impl Apply for Layer {
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs> {
        Call::enter(self, None, inputs, call.training, call.seeds.clone())
    }
}

impl<M: Module> Apply for M {
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs> {
        call.inline(self, inputs)
    }
}

impl Apply for Box<dyn Module> {
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs> {
        call.inline(&**self, inputs)
    }
}

/// One tensor or several: `&x`, `[&a, &b]`, or a slice or vector of them.
pub trait Tensors {
    /// The tensors, in order.
    fn list(&self) -> SmallVec<[&Tensor; 4]>;
}

impl Tensors for Tensor {
    #[inline]
    fn list(&self) -> SmallVec<[&Tensor; 4]> {
        SmallVec::from_slice(&[self])
    }
}

impl<T: Tensors + ?Sized> Tensors for &T {
    #[inline]
    fn list(&self) -> SmallVec<[&Tensor; 4]> {
        T::list(self)
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Tensors, $($generics)*> Tensors for $type {
            fn list(&self) -> SmallVec<[&Tensor; 4]> {
                self.iter().flat_map(T::list).collect()
            }
        }
    )*};
}
collections!([] [T], [] Vec<T>, [const N: usize] [T; N], [const N: usize] SmallVec<[T; N]>);

pub(crate) fn single(mut outputs: Outputs) -> Result<Tensor> {
    match outputs.len() {
        1 => Ok(outputs.swap_remove(0)),
        count => Err(Error::op(
            "apply",
            format_args!("the layer has {count} outputs; `call` and `apply_all` return them all"),
        )),
    }
}

fn tensors(count: usize) -> String {
    format!("{count} tensor{}", if count == 1 { "" } else { "s" })
}
