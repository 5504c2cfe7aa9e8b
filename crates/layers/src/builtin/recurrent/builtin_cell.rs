use std::marker::PhantomData;

use quadrel_core_tensor::{
    CellKind, Outputs, Recurrence, Result, Squash, Tensor, cell_step, split_gates, untraced,
};

use super::cell::zero_states;
use super::convolution::Convolution;
use super::kinds::Kind;
use super::steps::{single_step, unstacked};
use super::{RNNCell, Steps};
use crate::builtin::Activation;
use crate::builtin::dropout::{dropout, generator};
use crate::{Call, Configurable, Forward, Init, Module, Randomness, Weight, expect};

/// The type of [`LSTMCell`](super::LSTMCell) and the other built-in cells.
///
/// Takes `[batch, features]` and then each `[batch, units]` state, and returns the output and then each new state.
#[derive(Module, Configurable)]
#[module(class = K::CELL)]
pub struct BuiltinCell<K: Kind> {
    #[argument(key = if K::CONVOLVES { "filters" } else { "units" })]
    units: usize,
    #[module(plain)]
    #[option(flatten, when = K::CONVOLVES)]
    pub(super) convolution: Option<Convolution>,
    #[option(default = Activation::Tanh)]
    pub(super) activation: Activation,
    #[option(default = Activation::Sigmoid, when = K::FORMULA != CellKind::Simple)]
    pub(super) recurrent_activation: Activation,
    #[option(default = true)]
    pub(super) use_bias: bool,
    #[option(default = K::FORMULA == CellKind::Lstm, when = K::FORMULA == CellKind::Lstm)]
    pub(super) unit_forget_bias: bool,
    #[option(default = K::FORMULA == CellKind::Gru, when = K::FORMULA == CellKind::Gru)]
    pub(super) reset_after: bool,
    #[option]
    pub(super) dropout: f32,
    #[option]
    pub(super) recurrent_dropout: f32,
    #[option(weight)]
    pub(super) kernel: Weight,
    #[option(weight = recurrent)]
    pub(super) recurrent_kernel: Weight,
    #[option(weight)]
    pub(super) bias: Weight,
    #[option(seed)]
    pub(super) randomness: Randomness,
    kind: PhantomData<K>,
}

/// A product's kernel and bias, and in training its dropout masks: one for all gates, or one for each.
struct Product {
    kernel: Tensor,
    bias: Option<Tensor>,
    masks: Vec<Tensor>,
}

impl<K: Kind> BuiltinCell<K> {
    pub(super) fn with(units: usize, convolution: Option<Convolution>) -> Self {
        let (kernel, recurrent_kernel, bias, randomness, kind) = Default::default();
        Self {
            units,
            convolution,
            activation: Activation::Tanh,
            recurrent_activation: Activation::Sigmoid,
            use_bias: true,
            unit_forget_bias: K::FORMULA == CellKind::Lstm,
            reset_after: K::FORMULA == CellKind::Gru,
            dropout: 0.0,
            recurrent_dropout: 0.0,
            kernel,
            recurrent_kernel,
            bias,
            randomness,
            kind,
        }
    }

    /// Those of the input and of the state.
    fn products(&self, call: &Call<'_>, steps: &Steps) -> Result<[Product; 2]> {
        let width = self.units.saturating_mul(K::FORMULA.gates());
        let sizes = self.convolution.as_ref().map_or(&[][..], |it| &it.kernel_size);
        let shape = |inputs| [sizes, &[inputs, width]].concat();
        let kernel = call.weight(&self.kernel, shape(steps.x.dim(-1)), Init::GlorotUniform)?;
        let recurrent =
            call.weight(&self.recurrent_kernel, shape(self.units), Init::Orthogonal { gain: 1.0 })?;
        let [bias, recurrent_bias] = self.biases(call, width)?;

        let masks = self.masks(call, self.dropout, &steps.x.shape().splice(1..2, &[]))?;
        let recurrent_masks = self.masks(call, self.recurrent_dropout, steps.states[0].shape())?;
        Ok([
            Product { kernel, bias, masks },
            Product { kernel: recurrent, bias: recurrent_bias, masks: recurrent_masks },
        ])
    }

    fn biases(&self, call: &Call<'_>, width: usize) -> Result<[Option<Tensor>; 2]> {
        if !self.use_bias {
            return Ok([None, None]);
        }
        if self.reset_after {
            let rows = call.weight(&self.bias, [2, width], Init::Zeros)?;
            return Ok([0, 1].map(|row| Some(rows.slice(row))));
        }
        let mut bias = self.bias.share();
        if self.unit_forget_bias && bias.variable().is_none() && call.initializes() {
            let init = bias.initializer.take().unwrap_or(Init::Zeros);
            let first = untraced(|| {
                let first = init.sample(&[width].into(), call.draw_seed(), call.device());
                first.map(|first| first.slice_update(self.units..2 * self.units, 1.0))
            })?;
            bias = bias.initializer(Init::Tensor(first));
        }
        Ok([Some(call.weight(&bias, [width], Init::Zeros)?), None])
    }

    fn masks(&self, call: &Call<'_>, rate: f32, shape: &[usize]) -> Result<Vec<Tensor>> {
        let Some(rng) = generator(call, &self.randomness, rate)? else { return Ok(Vec::new()) };
        let count =
            if self.recurrent_dropout > 0.0 || self.convolution.is_some() { K::FORMULA.gates() } else { 1 };
        Ok((0..count).map(|_| dropout(&Tensor::ones([], call.device()), rate, shape.into(), rng)).collect())
    }

    /// The input's product for all steps at once, as `[steps, batch, ..., gates * units]`.
    fn project(&self, x: &Tensor, Product { kernel, bias, masks }: &Product) -> Result<Tensor> {
        let (x, leading) = (x.swap_axes(0, 1), [x.dim(1), x.dim(0)]);
        let multiply = |x: &Tensor, kernel: &Tensor| {
            let rows = x.reshape(&x.shape().splice(0..2, &[leading[0] * leading[1]]));
            self.convolution.as_ref().map_or_else(|| rows.matmul(kernel), |it| it.of_input(&rows, kernel))
        };
        let product = match &masks[..] {
            [] => multiply(&x, kernel),
            [mask] => multiply(&(x * mask), kernel),
            _ => {
                let parts = masks.iter().zip(split_gates(K::FORMULA, kernel));
                Tensor::concat(parts.map(|(mask, kernel)| multiply(&(&x * mask), &kernel)), -1)?
            }
        };
        let product = plus(product, bias.as_ref());
        Ok(product.reshape(&product.shape().splice(0..1, &leading)))
    }

    /// What a kernel can run, if it can run this cell.
    fn recurrence(&self) -> Option<Recurrence> {
        let plain = self.convolution.is_none() && !self.resets_before();
        let (activation, gate) = (squash(self.activation)?, squash(self.recurrent_activation)?);
        plain.then_some(Recurrence { cell: K::FORMULA, activation, gate })
    }

    fn resets_before(&self) -> bool {
        K::FORMULA == CellKind::Gru && !self.reset_after
    }

    fn run_channels_last(&self, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
        let [input, state] = self.products(call, steps)?;
        let x = self.project(&steps.x, &input)?;
        let masks_whole_steps = steps.mask.as_ref().is_none_or(|mask| mask.rank() == 2);
        match self.recurrence().filter(|_| !steps.unroll && state.masks.is_empty() && masks_whole_steps) {
            Some(recurrence) => fused(recurrence, &x, &state, steps),
            None => self.unrolled(&x, &state, steps),
        }
    }

    fn unrolled(
        &self,
        x: &Tensor,
        Product { kernel, bias, masks }: &Product,
        steps: &Steps,
    ) -> Result<Outputs> {
        let multiply = |h: &Tensor, kernel: &Tensor, bias: Option<&Tensor>| match self.convolution {
            Some(_) => plus(Convolution::of_state(h, kernel), bias),
            None => plus(h.matmul(kernel), bias),
        };
        for activation in [self.activation, self.recurrent_activation] {
            activation.try_apply(&steps.states[0])?;
        }
        let kernels = split_gates(K::FORMULA, kernel);
        let biases = bias.as_ref().map(|bias| split_gates(K::FORMULA, bias)).unwrap_or_default();
        steps.for_each_of(&unstacked(x, 0)?, |x, states| {
            // One product serves all the gates, unless they see different states.
            let together = (masks.is_empty() && !self.resets_before())
                .then(|| split_gates(K::FORMULA, &multiply(&states[0], kernel, bias.as_ref())));
            let product = |gate: usize, reset: Option<&Tensor>| {
                let (before, after) = if self.reset_after { (None, reset) } else { (reset, None) };
                let alone = || {
                    let h = times(times(states[0].clone(), masks.get(gate)), before);
                    multiply(&h, &kernels[gate], biases.get(gate))
                };
                times(together.as_ref().map_or_else(alone, |products| products[gate].clone()), after)
            };
            let [activation, gate] =
                [self.activation, self.recurrent_activation].map(|it| move |x: &Tensor| it.apply(x));
            let mut next = cell_step(K::FORMULA, x, product, states, activation, gate);
            next.insert(0, next[0].clone());
            Ok(next)
        })
    }
}

fn fused(recurrence: Recurrence, x: &Tensor, product: &Product, steps: &Steps) -> Result<Outputs> {
    let (initial, mask) = (Tensor::stack(&steps.states, 0)?, steps.mask.as_ref().map(Tensor::t));
    let history = recurrence.run(x, &product.kernel, product.bias.as_ref(), &initial, mask.as_ref())?;
    let states: Outputs = (0..steps.states.len()).map(|state| history.slice((state, -1))).collect();
    let output =
        if steps.return_sequences { history.slice((0, 1..)).swap_axes(0, 1) } else { states[0].clone() };
    Ok([output].into_iter().chain(states).collect())
}

fn squash(activation: Activation) -> Option<Squash> {
    Some(match activation {
        Activation::Linear => Squash::Linear,
        Activation::Relu => Squash::Relu,
        Activation::Tanh => Squash::Tanh,
        Activation::Sigmoid => Squash::Sigmoid,
        Activation::HardSigmoid => Squash::HardSigmoid(6f32.recip().into()),
        Activation::LegacyHardSigmoid => Squash::HardSigmoid(0.2.into()),
        _ => return None,
    })
}

fn plus(x: Tensor, term: Option<&Tensor>) -> Tensor {
    term.into_iter().fold(x, |x, term| x + term)
}

fn times(x: Tensor, factor: Option<&Tensor>) -> Tensor {
    factor.into_iter().fold(x, |x, factor| x * factor)
}

impl<K: Kind> Forward for BuiltinCell<K> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        single_step(self, call)
    }
}

impl<K: Kind> RNNCell for BuiltinCell<K> {
    fn state_size(&self) -> Vec<usize> {
        vec![self.units; K::FORMULA.states()]
    }

    fn get_initial_state(&self, _: &Call<'_>, x: &Tensor) -> Result<Outputs> {
        expect::positive(if self.convolution.is_some() { "filters" } else { "units" }, self.units)?;
        match &self.convolution {
            Some(convolution) => Ok(Outputs::from_elem(convolution.zero_state(x, self.units)?, 2)),
            None => Ok(zero_states(self.state_size(), x)),
        }
    }

    fn run(&self, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
        expect::within("dropout", self.dropout, 0.0..1.0)?;
        expect::within("recurrent_dropout", self.recurrent_dropout, 0.0..1.0)?;
        let (wanted, got) = (K::FORMULA.states(), steps.states.len());
        expect::that(got == wanted, "states", wanted, got)?;
        match &self.convolution {
            Some(convolution) => {
                convolution.channels_last(steps, |steps| self.run_channels_last(call, steps))
            }
            None => {
                expect::floats(&steps.x, 3..=3, "batch, steps, features")?;
                self.run_channels_last(call, steps)
            }
        }
    }
}
