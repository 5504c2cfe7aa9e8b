use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::layer::{Flags, LayerCell};
use super::{ConvLSTM1D, ConvLSTM2D, ConvLSTM3D, GRU, LSTM, RNN, Recurrent, SimpleRNN};
use crate::config::{Setting, Value, named, unexpected};
use crate::field::plain;
use crate::{Arguments, Call, Cloner, Config, Configurable, Field, Forward, Layer, Module, expect};

/// Runs a recurrent layer in both directions, and merges the two outputs.
///
/// Takes `[batch, steps, ...]`, and optionally the forward layer's initial states and then the backward one's. With
/// `return_state` the final states follow the output in that order. In a sequence of outputs, masked steps are zeros.
#[derive(Module)]
pub struct Bidirectional {
    forward_layer: Layer,
    backward_layer: Layer,
    merge_mode: Option<MergeMode>,
    supports_masking: bool,
    /// Of the forward layer and of the backward one.
    #[module(plain)]
    directions: [Direction; 2],
}

/// How [`Bidirectional`] merges its two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeMode {
    /// Side by side, along the last axis.
    Concat,
    /// Their sum.
    Sum,
    /// Their product.
    Mul,
    /// Their mean.
    Ave,
}
plain!(MergeMode);
named!(MergeMode { Concat: "concat", Sum: "sum", Mul: "mul", Ave: "ave" });

#[derive(Clone, Copy)]
struct Direction {
    flags: Flags,
    states: usize,
}

impl Direction {
    fn of<C: LayerCell>(layer: Recurrent<C>) -> (Layer, Self) {
        let direction = Self::taken_by(&layer);
        (Layer::new(layer.zero_output_for_mask(direction.flags.return_sequences)), direction)
    }

    fn taken_by<C: LayerCell>(layer: &Recurrent<C>) -> Self {
        Self { flags: layer.flags, states: layer.cell.state_size().len() }
    }

    /// Like [`of`](Self::of), for a layer that a file describes.
    fn read(mut entry: Value, config: &Config<'_>) -> Result<(Layer, Self)> {
        macro_rules! find {
            ($layer:ident among $($type:ty),*) => { None$(.or($layer.module::<$type>().map(Self::taken_by)))* };
        }
        let return_sequences = entry["config"]["return_sequences"].clone();
        set(&mut entry, "zero_output_for_mask", return_sequences);
        let layer = Layer::read(&entry, config)?;
        let direction = find!(layer among SimpleRNN, LSTM, GRU, RNN, ConvLSTM1D, ConvLSTM2D, ConvLSTM3D);
        Ok((layer, direction.ok_or_else(|| unexpected("layer", "a recurrent one", &entry["class_name"]))?))
    }
}

fn set(entry: &mut Value, option: &str, value: Value) {
    if let Some(Value::Object(options)) = entry.get_mut("config") {
        options.insert(option.into(), value);
    }
}

impl Configurable for Bidirectional {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        let mut entry: Value = config.require("layer")?;
        let (forward_layer, forward) = Direction::read(entry.clone(), config)?;
        set(&mut entry, "go_backwards", (!forward.flags.go_backwards).into());
        let (backward_layer, backward) =
            Direction::read(config.take("backward_layer")?.unwrap_or(entry), config)?;
        // Null is a value of its own here.
        let default = (!config.entries().contains_key("merge_mode")).then_some(MergeMode::Concat);
        Ok(Self {
            forward_layer,
            backward_layer,
            merge_mode: config.take("merge_mode")?.or(default),
            supports_masking: config.take("supports_masking")?.unwrap_or(true),
            directions: [forward, backward],
        })
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        config.put("layer", &self.forward_layer)?;
        config.put("backward_layer", &self.backward_layer)?;
        config.put("merge_mode", &self.merge_mode)?;
        config.put_own("supports_masking", &self.supports_masking, &true)
    }
}

impl Bidirectional {
    /// `layer` goes forward, and a copy of it with weights of its own goes backward.
    pub fn new<C: LayerCell>(layer: Recurrent<C>) -> Self {
        let (backward_layer, backward) =
            Direction::of(layer.clone_field(&mut Cloner::unbuilt()).go_backwards(true));
        let (forward_layer, forward) = Direction::of(layer);
        Self {
            forward_layer,
            backward_layer,
            merge_mode: Some(MergeMode::Concat),
            supports_masking: true,
            directions: [forward, backward],
        }
    }

    /// Uses this layer, which has `go_backwards(true)`, in place of the copy.
    pub fn backward_layer<C: LayerCell>(mut self, backward_layer: Recurrent<C>) -> Self {
        (self.backward_layer, self.directions[1]) = Direction::of(backward_layer);
        self
    }

    /// The default is `Concat`. With `None` both outputs are returned.
    pub fn merge_mode(self, merge_mode: impl Into<Option<MergeMode>>) -> Self {
        Self { merge_mode: merge_mode.into(), ..self }
    }

    /// Whether a sequence of outputs gets the input's mask, as it does by default. Keras 3.16 drops it here.
    pub fn supports_masking(self, supports_masking: bool) -> Self {
        Self { supports_masking, ..self }
    }

    fn check_directions(&self) -> Result<()> {
        let [forward, backward] = self.directions.map(|direction| direction.flags);
        let opposed = forward.go_backwards != backward.go_backwards;
        expect::that(
            opposed,
            "go_backwards",
            "true for just one of the two layers",
            [forward.go_backwards; 2],
        )?;
        let shared = [
            ("stateful", [forward.stateful, backward.stateful]),
            ("return_sequences", [forward.return_sequences, backward.return_sequences]),
            ("return_state", [forward.return_state, backward.return_state]),
        ];
        shared.into_iter().try_for_each(|(option, values)| {
            expect::that(values[0] == values[1], option, "the same for both layers", values)
        })
    }

    fn merge(&self, forward: Tensor, backward: Tensor) -> Result<Outputs> {
        let Some(mode) = self.merge_mode else { return Ok([forward, backward].into_iter().collect()) };
        let shapes = format_args!("{mode:?} of {} and {}", forward.shape(), backward.shape());
        let fits = mode == MergeMode::Concat || forward.shape() == backward.shape();
        expect::that(fits, "merge_mode", "`Concat` or none, for outputs of different shapes", shapes)?;
        Ok(Outputs::from(match mode {
            MergeMode::Concat => Tensor::concat([forward, backward], -1)?,
            MergeMode::Sum => forward + backward,
            MergeMode::Mul => forward * backward,
            MergeMode::Ave => (forward + backward) * 0.5,
        }))
    }
}

impl Forward for Bidirectional {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        self.check_directions()?;
        let (x, given) = call.all_inputs().split_at(1);
        let [Direction { flags, states: first }, Direction { states: second, .. }] = self.directions;
        let wanted = format_args!("{first} tensors for the forward layer and then {second}");
        expect::that([0, first + second].contains(&given.len()), "initial_state", wanted, given.len())?;
        let (forward_states, backward_states) = given.split_at(first.min(given.len()));

        let arguments = Arguments { ignore_mask: call.arguments().ignore_mask, ..Arguments::default() };
        let mut forward =
            call.apply_as(&self.forward_layer, "forward_layer", [x, forward_states], &arguments)?;
        let mut backward =
            call.apply_as(&self.backward_layer, "backward_layer", [x, backward_states], &arguments)?;
        let reversed = backward.remove(0);
        let mut outputs =
            self.merge(forward.remove(0), if flags.return_sequences { reversed.flip(1) } else { reversed })?;
        let mask = call.mask(x[0]).filter(|_| flags.return_sequences && self.supports_masking);
        outputs.iter().try_for_each(|output| call.set_mask(output, mask.clone()))?;
        outputs.extend(forward.into_iter().chain(backward));
        Ok(outputs)
    }
}
