use std::cell::RefCell;
use std::sync::Arc;

use quadrel_core_tensor::{
    DType, Device, Error, Outputs, Result, Rng, Shape, Tensor, Variable, checked, first_misuse, untraced,
    with_factors,
};

use crate::masks::{Masks, renewed};
use crate::pass::scalar_loss;
use crate::quantization::Kernel;
use crate::seeds::Seeds;
use crate::{Arguments, Init, Layer, Module, Part, Randomness, Regularizer, Tensors, Weight};

/// One application of a module: its inputs, and everything else that `forward` may ask for.
pub struct Call<'a> {
    module: &'a dyn Module,
    inputs: &'a [&'a Tensor],
    arguments: &'a Arguments,
    context: Context<'a>,
    masks: RefCell<Masks>,
}

/// What a call hands down to the calls inside it.
#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub training: bool,
    pub trainable: bool,
    /// False while a file is loaded, which will fill the weights itself.
    pub initializes: bool,
    pub quantized: bool,
    pub seeds: Option<Arc<Seeds>>,
    /// `None` if nobody asked for them.
    pub losses: Option<&'a RefCell<Vec<Tensor>>>,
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

    /// What this call was given beside its inputs. The training flag and the masks have been applied already.
    pub fn arguments(&self) -> &'a Arguments {
        self.arguments
    }

    /// Whether to behave as in training.
    pub fn training(&self) -> bool {
        self.context.training
    }

    /// False if the layer is frozen, and so must leave its statistics alone.
    pub fn trainable(&self) -> bool {
        self.context.trainable
    }

    /// Where the inputs are.
    pub fn device(&self) -> &'a Device {
        self.inputs[0].device()
    }

    /// The value of a weight, which is created on first use and must keep its shape. `init` is the default,
    /// for a weight with no [`initializer`](Weight::initializer) of its own.
    pub fn weight(&self, weight: &Weight, shape: impl Into<Shape>, init: Init) -> Result<Tensor> {
        Ok(Kernel::of(weight, self.variable(weight, shape, init)?).floats())
    }

    /// Like [`weight`](Self::weight), for a module that assigns to it.
    pub fn variable<'w>(
        &self,
        weight: &'w Weight,
        shape: impl Into<Shape>,
        init: Init,
    ) -> Result<&'w Variable> {
        self.variable_with_fans(weight, shape.into(), init, None)
    }

    /// For a kernel whose numbers of inputs and outputs do not follow from its shape.
    pub(crate) fn variable_with_fans<'w>(
        &self,
        weight: &'w Weight,
        needed: Shape,
        init: Init,
        fans: Option<[f32; 2]>,
    ) -> Result<&'w Variable> {
        weight.check_options(&needed).map_err(|error| error.in_layer(&self.name_of(weight)))?;
        let variable = match weight.variable() {
            Some(variable) => variable,
            None => {
                // After a misuse the shape may be a stand-in, which must not be built into the layer.
                first_misuse()?;
                let init = weight.initializer.as_ref().unwrap_or(&init);
                let created = untraced(|| {
                    if !self.initializes() {
                        return Ok(weight.reserve(&needed, self.device()).share());
                    }
                    let sample = || init.sample_with_fans(&needed, fans, self.draw_seed(), self.device());
                    Variable::new(&with_factors(DType::F32, sample)?)
                })?;
                weight.cell.variable.get_or_init(|| created)
            }
        };
        if *variable.shape() != needed {
            return Err(Error::WeightMismatch {
                weight: self.name_of(weight),
                built: variable.shape().clone(),
                needed,
            });
        }
        weight.constrain(variable);
        Ok(variable)
    }

    /// A module's generator, which is seeded on first use.
    pub fn rng<'r>(&self, randomness: &'r Randomness) -> Result<&'r Rng> {
        if let Some(rng) = randomness.rng.get() {
            return Ok(rng);
        }
        let rng = Rng::new(randomness.seed.unwrap_or_else(|| self.draw_seed()), self.device())?;
        Ok(randomness.rng.get_or_init(|| rng))
    }

    /// Its generator, in training. That is seeded outside training too, so that a clone of a built model draws
    /// what its source draws.
    pub fn training_rng<'r>(&self, randomness: &'r Randomness) -> Result<Option<&'r Rng>> {
        Ok(Some(self.rng(randomness)?).filter(|_| self.training()))
    }

    /// The mask of an input or of a sublayer's output: bools with its leading axes, false where it should be
    /// ignored. The result of arithmetic has none.
    pub fn mask(&self, tensor: &Tensor) -> Option<Tensor> {
        self.masks.borrow().of(tensor).cloned()
    }

    /// Gives a tensor a mask, or with `None` takes it away, for the sublayers that are applied to it and for
    /// the caller if it is an output.
    pub fn set_mask(&self, tensor: &Tensor, mask: impl Into<Option<Tensor>>) -> Result<()> {
        self.masks.borrow_mut().attach(tensor, mask.into())
    }

    /// Passes the first input's mask on to the outputs that get none from [`set_mask`](Self::set_mask) or
    /// from a sublayer. Otherwise they have no mask.
    pub fn keep_mask(&self) {
        self.masks.borrow_mut().keep(self.inputs[0]);
    }

    /// Adds the sum of `loss` to what training minimizes.
    pub fn add_loss(&self, loss: Tensor) -> Result<()> {
        let loss = scalar_loss(&loss)?;
        self.context.losses.inspect(|losses| losses.borrow_mut().push(loss));
        Ok(())
    }

    /// Applies a sublayer or a module held by value, giving its only output. Masks go in and come out with
    /// the tensors.
    pub fn apply(&self, part: &impl Apply, inputs: impl Tensors) -> Result<Tensor> {
        single(self.apply_all(part, inputs)?)
    }

    /// Like [`apply`](Self::apply), giving all its outputs.
    pub fn apply_all(&self, part: &impl Apply, inputs: impl Tensors) -> Result<Outputs> {
        part.apply_within(self, &inputs.list())
    }

    /// Like [`apply_all`](Self::apply_all), with the layer going by `name` in errors, and with arguments.
    pub fn apply_as(
        &self,
        layer: &Layer,
        name: &str,
        inputs: impl Tensors,
        arguments: &Arguments,
    ) -> Result<Outputs> {
        self.context.enter(layer, Some(name), &inputs.list(), arguments, &self.masks)
    }

    /// Adds the penalty on an output to the loss, for each sample.
    pub(crate) fn penalize(&self, output: &Tensor, regularizer: &dyn Regularizer) -> Result<()> {
        regularizer.check(output.shape())?;
        if self.context.losses.is_none() {
            return Ok(());
        }
        let batch = output.shape().first().map_or(1, |&batch| batch.max(1));
        self.add_loss(scalar_loss(&regularizer.penalty(&output.cast(DType::F32)))? / batch as f32)
    }

    fn inline(&self, module: &dyn Module, inputs: &[&Tensor]) -> Result<Outputs> {
        match module.as_layer() {
            Some(layer) => layer.apply_within(self, inputs),
            None => self.context.clone().run(module, inputs, Arguments::NONE, None, &self.masks),
        }
    }

    pub(crate) fn initializes(&self) -> bool {
        self.context.initializes
    }

    /// Whether a file will fill new kernels with codes.
    pub(crate) fn expects_codes(&self) -> bool {
        self.context.quantized && !self.context.initializes
    }

    pub(crate) fn draw_seed(&self) -> u64 {
        Seeds::draw(self.context.seeds.as_deref())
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

impl Context<'_> {
    pub fn new(training: bool) -> Self {
        Self { training, trainable: true, initializes: true, quantized: false, seeds: None, losses: None }
    }

    /// Applies a layer. The caller's `masks` hold those of the inputs, and receive those of the outputs.
    pub fn enter(
        &self,
        layer: &Layer,
        name: Option<&str>,
        inputs: &[&Tensor],
        arguments: &Arguments,
        masks: &RefCell<Masks>,
    ) -> Result<Outputs> {
        let core = layer.core("apply")?;
        let settings = core.settings();
        let inner = Self {
            training: settings.training.or(arguments.training).unwrap_or(self.training),
            trainable: settings.trainable,
            quantized: settings.quantized,
            seeds: settings.seeds.or_else(|| self.seeds.clone()),
            ..*self
        };
        let regularizer = settings.activity_regularizer.as_deref();
        let run = |inputs: &[&Tensor]| {
            with_factors(settings.policy.factors(), || {
                inner.run(&*core.module, inputs, arguments, regularizer, masks)
            })
        };
        let outputs = match &arguments.masks[..] {
            [] => run(inputs),
            positions => with_given_masks(inputs, positions, masks).and_then(|inputs| run(&inputs.list())),
        };
        if arguments.strip_masks {
            inputs.iter().try_for_each(|input| masks.borrow_mut().attach(input, None))?;
        }
        outputs.map_err(|error| match name {
            Some(name) => error.in_layer(name),
            None => error.in_layer(&layer.name()),
        })
    }

    fn run(
        self,
        module: &dyn Module,
        inputs: &[&Tensor],
        arguments: &Arguments,
        activity_regularizer: Option<&dyn Regularizer>,
        masks: &RefCell<Masks>,
    ) -> Result<Outputs> {
        if inputs.is_empty() {
            return Err(Error::argument("inputs", "at least one tensor", "none"));
        }
        inputs.iter().try_for_each(|input| input.check())?;
        if inputs.iter().any(|input| input.dtype().is_narrow()) {
            let wide: Outputs = inputs.iter().map(|input| input.cast(input.dtype().widened())).collect();
            for (input, wide) in inputs.iter().zip(&wide) {
                let mask = masks.borrow().of(input).cloned();
                masks.borrow_mut().attach(wide, mask)?;
            }
            return self.run(module, &wide.list(), arguments, activity_regularizer, masks);
        }
        let mut call = Call {
            module,
            inputs,
            arguments,
            context: self,
            masks: masks.borrow().for_inputs(inputs).into(),
        };
        let mut outputs = checked(|| {
            let outputs = module.forward(&mut call)?;
            if let Some(regularizer) = activity_regularizer {
                outputs.iter().try_for_each(|output| call.penalize(output, regularizer))?;
            }
            Ok(outputs)
        })?;
        outputs.iter().try_for_each(Tensor::check)?;
        masks.borrow_mut().adopt(call.masks.get_mut(), inputs, &mut outputs)?;
        Ok(outputs)
    }
}

/// Splits the masks off the end of `inputs`, and attaches them to those at `positions`.
fn with_given_masks(inputs: &[&Tensor], positions: &[usize], masks: &RefCell<Masks>) -> Result<Outputs> {
    let (own, given) = inputs.split_at(inputs.len().saturating_sub(positions.len()));
    let mut own: Outputs = own.iter().copied().cloned().collect();
    for (&position, mask) in positions.iter().zip(given) {
        let missing =
            || Error::argument("masks", "the positions of inputs that come before the masks", position);
        let input = own.get_mut(position).ok_or_else(missing)?;
        *input = renewed(input);
        masks.borrow_mut().attach(input, Some(mask.cast(DType::Bool)))?;
    }
    Ok(own)
}

/// What [`Call::apply`] takes: a [`Layer`], or a module held by value.
pub trait Apply {
    #[doc(hidden)]
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs>;
}

impl Apply for Layer {
    fn apply_within(&self, call: &Call<'_>, inputs: &[&Tensor]) -> Result<Outputs> {
        call.context.enter(self, None, inputs, Arguments::NONE, &call.masks)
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
