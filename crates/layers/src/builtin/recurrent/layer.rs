use quadrel_core_tensor::{DType, Outputs, Result, Tensor};

use super::steps::{given_states, spread};
use super::{RNNCell, Steps};
use crate::{Call, Config, Configurable, Forward, Module, State, expect};

/// Runs any [`RNNCell`] over a sequence. [`Recurrent`] has its inputs, outputs and options.
pub type RNN = Recurrent<Box<dyn RNNCell>>;

/// A cell, and how it goes through a sequence. [`RNN`], [`LSTM`](super::LSTM) and the like are this type.
///
/// Takes `[batch, steps, ...]`, and optionally each initial state. Returns the last output, or with
/// `return_sequences` all of them, and with `return_state` then each final state.
///
/// A masked step leaves the states as they are and repeats the last output, which before the first step is zeros.
#[derive(Module)]
#[module(class = C::LAYER)]
pub struct Recurrent<C: LayerCell> {
    pub(super) cell: C,
    #[module(plain)]
    pub(super) flags: Flags,
    supports_masking: bool,
    /// Empty unless it is stateful.
    states: Vec<State>,
}

#[derive(Clone, Copy, Debug, Default, Configurable)]
pub struct Flags {
    #[option]
    pub return_sequences: bool,
    #[option]
    pub return_state: bool,
    #[option]
    pub go_backwards: bool,
    #[option]
    pub stateful: bool,
    #[option]
    pub unroll: bool,
    #[option]
    pub zero_output_for_mask: bool,
}

/// A cell that gives its layer a class name.
pub trait LayerCell: RNNCell + Configurable {
    const LAYER: &str;
}

impl LayerCell for Box<dyn RNNCell> {
    const LAYER: &str = "RNN";
}

impl Configurable for Box<dyn RNNCell> {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        config.require("cell")
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        config.put("cell", self)
    }
}

impl<C: LayerCell> Configurable for Recurrent<C> {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        let (flags, supports_masking) =
            (Flags::from_config(config)?, config.take("supports_masking")?.unwrap_or(true));
        Ok(Self { flags, supports_masking, ..Self::of(C::from_config(config)?) }.stateful(flags.stateful))
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        self.flags.to_config(config)?;
        self.cell.to_config(config)?;
        config.put_own("supports_masking", &self.supports_masking, &true)
    }
}

impl RNN {
    /// With Keras's defaults.
    pub fn new(cell: impl RNNCell) -> Self {
        Self::of(Box::new(cell))
    }
}

macro_rules! flags {
    ($($(#[$doc:meta])* $flag:ident,)*) => {$(
        $(#[$doc])*
        pub fn $flag(mut self, $flag: bool) -> Self {
            self.flags.$flag = $flag;
            self
        }
    )*};
}

impl<C: LayerCell> Recurrent<C> {
    pub(super) fn of(cell: C) -> Self {
        Self { cell, flags: Flags::default(), supports_masking: true, states: Vec::new() }
    }

    flags! {
        /// Whether to return the output of every step, as `[batch, steps, ...]`.
        return_sequences,
        /// Whether to return each final state after the output.
        return_state,
        /// Whether to start from the last step. The outputs are then in reverse order too.
        go_backwards,
        /// Whether to write every step out as ordinary operations, even where there is a kernel for the whole
        /// sequence. It is slower, and changes only the rounding.
        unroll,
        /// Whether a masked step outputs zeros, instead of repeating the last output.
        zero_output_for_mask,
    }

    /// Whether each row of a batch starts from the states in which that row of the last batch ended, until
    /// [`reset_states`](crate::Layer::reset_states) zeroes them. The first call fixes the batch size.
    pub fn stateful(mut self, stateful: bool) -> Self {
        self.flags.stateful = stateful;
        self.states = self.cell.state_size().iter().filter(|_| stateful).map(|_| State::default()).collect();
        self
    }

    /// Whether a sequence of outputs gets the input's mask, as it does by default. Keras 3.16 drops it here.
    pub fn supports_masking(self, supports_masking: bool) -> Self {
        Self { supports_masking, ..self }
    }

    /// The states to start from, unless they are the cell's `own`.
    fn starting_states(&self, given: &[&Tensor], own: &[Tensor]) -> Result<Option<Outputs>> {
        match given {
            [] if !self.flags.stateful => Ok(None),
            [] => self.states.iter().zip(own).map(|(state, own)| state.get(own).map(Some)).collect(),
            given => given_states(given, own).map(Some),
        }
    }

    /// Which steps keep the cell's output, if some get zeros instead.
    fn shown(&self, mask: &Tensor, resumed: bool) -> Option<Tensor> {
        let shown = match self.flags.zero_output_for_mask {
            true => mask.clone(),
            // A kernel repeats its first state, where Keras gives zeros until a step has run.
            false if resumed => mask.cast(DType::F32).cumsum(1).greater(0.0),
            false => return None,
        };
        Some(if self.flags.return_sequences { shown } else { shown.slice((.., -1)) })
    }
}

impl<C: LayerCell> Forward for Recurrent<C> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let Flags { return_sequences, return_state, go_backwards, unroll, .. } = self.flags;
        let (x, given) = (call.all_inputs()[0], &call.all_inputs()[1..]);
        let mask = sequence_mask(call, x)?;
        let own = self.cell.get_initial_state(call, x)?;
        let count = self.cell.state_size().len();
        let wanted = format_args!("one tensor for each of {count} states");
        expect::that(own.len() == count, "get_initial_state", wanted, own.len())?;
        let resumed = self.starting_states(given, &own)?;

        let in_order = |x: &Tensor| if go_backwards { x.flip(1) } else { x.clone() };
        let (x, steps_mask) =
            (in_order(x), mask.as_ref().filter(|_| !call.arguments().ignore_mask).map(in_order));
        let shown = steps_mask.as_ref().and_then(|mask| self.shown(mask, resumed.is_some()));
        let steps = Steps { x, mask: steps_mask, states: resumed.unwrap_or(own), return_sequences, unroll };
        let mut outputs = run(&self.cell, call, &steps)?;

        self.states.iter().zip(&outputs[1..]).try_for_each(|(state, value)| state.set(value))?;
        if let Some(shown) = shown {
            outputs[0] = spread(&shown, &outputs[0])?.select(&outputs[0], 0.0);
        }
        if return_sequences && self.supports_masking {
            call.set_mask(&outputs[0], mask)?;
        }
        outputs.truncate(if return_state { outputs.len() } else { 1 });
        Ok(outputs)
    }
}

/// [`RNNCell::run`], which users may write, with its result counted.
pub fn run(cell: &impl RNNCell, call: &Call<'_>, steps: &Steps) -> Result<Outputs> {
    let (outputs, states) = (cell.run(call, steps)?, steps.states.len());
    let wanted = format_args!("an output and then {states} states");
    expect::that(outputs.len() == 1 + states, "cell", wanted, format_args!("{} tensors", outputs.len()))?;
    Ok(outputs)
}

/// Checks that `x` is a sequence, and gives its mask.
pub fn sequence_mask(call: &Call<'_>, x: &Tensor) -> Result<Option<Tensor>> {
    expect::rank(x, 3.., "batch, steps, ..., features")?;
    expect::that(x.dim(1) > 0, "input", "at least one step", format_args!("{}", x.spec()))?;
    let Some(mask) = call.mask(x) else { return Ok(None) };
    expect::that(mask.rank() >= 2, "mask", "[batch, steps, ...]", format_args!("{}", mask.shape()))?;
    Ok(Some(mask))
}
