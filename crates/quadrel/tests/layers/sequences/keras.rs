//! Figures that Keras 3.16 gives on its TensorFlow backend, with `supports_masking` set on the recurrent layers unless
//! a case turns it off. Beside initial states, where Keras does not pass a mask on by itself, it was given the mask.
//!
//! Each case has two checksums: of the outputs, their masks and the extra losses, and of that sum's gradients.

use quadrel::prelude::*;
use quadrel::{Differentiable, Replayer, Shape};

use self::Input::{Bools, Floats, Padded};
use super::{Minimal, stack};
use crate::harness::Masked;
use crate::support::{assert_within, values};

#[derive(Clone, Copy)]
enum Input {
    Floats(&'static [usize]),
    /// With a mask of this rank.
    Padded(&'static [usize], usize),
    Bools(&'static [usize]),
}

const X: Input = Floats(&[4, 5, 3]);
const PADDED_X: Input = Padded(&[4, 5, 3], 2);
const STATE: Input = Floats(&[4, 2]);
const Q: Input = Floats(&[4, 3, 4]);
const PADDED_Q: Input = Padded(&[4, 3, 4], 2);
const V: Input = Floats(&[4, 5, 2]);
const PADDED_V: Input = Padded(&[4, 5, 2], 2);
const K: Input = Floats(&[4, 5, 4]);
const PADDED_K: Input = Padded(&[4, 5, 4], 2);

struct Keras {
    device: Device,
    training: bool,
}

impl Keras {
    fn new() -> Self {
        // The shared check compares each backend with the oracle, and these cases would take a GPU a minute.
        Self { device: Device::new(Cpu::default()), training: false }
    }

    fn wave(&self, shape: impl Into<Shape>, phase: f64) -> Tensor {
        let shape = shape.into();
        let angles = (0..shape.count()).map(|i| i as f64).map(|i| 1.7 * i + 0.01 * i * i + phase);
        Tensor::from_slice(&angles.map(|it| it.sin() as f32).collect::<Vec<_>>(), shape, &self.device)
            .unwrap()
    }

    /// A weighted sum that depends on the shape too.
    fn probe(&self, x: &Tensor) -> Tensor {
        let phase: usize = x.shape().iter().zip(1..).map(|(len, place)| len * place).sum();
        (x.cast(DType::F32) * self.wave(x.shape(), phase as f64)).sum(..)
    }

    fn checksum(&self, tensors: &[Tensor]) -> Tensor {
        tensors
            .iter()
            .zip(1..)
            .fold(Tensor::zeros([], &self.device), |sum, (x, place)| sum + self.probe(x) * place)
    }

    /// The rows are padded at the end, at every other step, wholly in the first input, and wholly in the second.
    fn mask(&self, shape: &[usize], input: usize) -> Tensor {
        let len = shape[1..].iter().product();
        let kept = |row, step: usize| [step + 1 + input < len, step % 2 == 1, input != 0, input != 1][row];
        let kept: Vec<bool> = (0..4 * len).map(|index| kept(index / len, index % len)).collect();
        Tensor::from_slice(&kept, shape, &self.device).unwrap()
    }

    #[track_caller]
    fn check(&self, layer: impl Into<Layer>, inputs: &[Input], want: [f64; 2]) -> Result<()> {
        let input = |(index, &input): (usize, &Input)| {
            let wave = |shape: &[usize]| self.wave(shape, index as f64 + 0.5);
            match input {
                Floats(shape) => (wave(shape), None),
                Padded(shape, rank) => (wave(shape), Some(self.mask(&shape[..rank], index))),
                Bools(shape) => (wave(shape).greater(0.3), None),
            }
        };
        let (inputs, masks): (Vec<_>, _) = inputs.iter().enumerate().map(input).unzip();
        let layer = Layer::new(Masked { layer: layer.into(), masks });
        layer.build(&inputs.iter().map(|x| x.spec().clone()).collect::<Vec<_>>(), &self.device)?;
        let weights = layer.get_weights()?.into_iter().zip(1..);
        layer.set_weights(
            &weights.map(|(old, i)| self.wave(old.shape(), i.into()) * 0.5).collect::<Vec<_>>(),
        )?;

        let sums = Replayer::default().call(&inputs.iter().collect::<Vec<_>>(), |inputs| {
            let tape = Tape::start();
            let pass = layer.pass(inputs, self.training)?;
            let extras = pass.masks.iter().flatten().map(|mask| self.probe(mask)).chain(pass.losses);
            let sum = extras.fold(self.checksum(&pass.outputs), |sum, extra| sum + extra);
            let floats = inputs.iter().filter(|x| x.dtype().is_float()).map(|&x| x as &dyn Differentiable);
            let weights = layer.trainable_variables();
            let sources = floats.chain(weights.iter().map(|weight| weight as _));
            let gradients = self.checksum(&tape.gradients(&sum, sources)?);
            Ok([sum, gradients].into_iter().collect())
        })?;
        let mut got: Vec<_> = sums.iter().flat_map(values).collect();
        let statistics = layer.weights().into_iter().filter(|weight| !weight.trainable);
        got[0] += statistics.map(|weight| values(&self.probe(&weight.variable.value()))[0]).sum::<f64>();
        assert_within(&got, &want, 2e-5, 1e-4, "checksums");
        Ok(())
    }
}

#[test]
#[rustfmt::skip]
fn recurrent_layers_match() -> Result<()> {
    let keras = Keras::new();
    keras.check(SimpleRNN::new(2), &[X], [-0.13444, 6.02316])?;
    keras.check(SimpleRNN::new(2).activation(Relu).use_bias(false).go_backwards(true).return_sequences(true), &[PADDED_X], [-3.25567, -9.38426])?;
    keras.check(LSTM::new(2).return_sequences(true).return_state(true), &[PADDED_X, STATE, STATE], [2.66486, 7.43734])?;
    keras.check(LSTM::new(2).go_backwards(true).return_state(true), &[PADDED_X, STATE, STATE], [2.46934, 1.63776])?;
    keras.check(LSTM::new(2).zero_output_for_mask(true), &[PADDED_X], [-0.05214, -1.22534])?;
    keras.check(LSTM::new(2).activation(Softsign).recurrent_activation(HardSigmoid).return_sequences(true), &[PADDED_X, STATE, STATE], [-1.51904, -0.27463])?;
    keras.check(LSTM::new(2).activation(Linear).recurrent_activation(HardSigmoid), &[X], [-0.42620, 3.28868])?;
    keras.check(LSTM::new(2).recurrent_activation(LegacyHardSigmoid), &[X], [-0.26836, 2.84511])?;
    keras.check(LSTM::new(2).kernel_regularizer(L2::new(0.1)).recurrent_regularizer(L2::new(0.2)).bias_regularizer(L2::new(0.3)), &[X], [0.72518, 1.30639])?;
    keras.check(GRU::new(2).zero_output_for_mask(true).return_sequences(true).return_state(true), &[PADDED_X, STATE], [1.38913, -2.01453])?;
    keras.check(GRU::new(2).use_bias(false).dropout(0.5).recurrent_dropout(0.5), &[X], [0.28624, 1.23002])?;
    keras.check(GRU::new(2).unroll(true).recurrent_activation(LegacyHardSigmoid), &[PADDED_X], [-0.97923, -1.44735])?;
    keras.check(GRU::new(2).reset_after(false).supports_masking(false).return_sequences(true), &[PADDED_X, STATE], [0.96039, -5.37899])?;
    keras.check(RNN::new(stack()).return_sequences(true).return_state(true), &[PADDED_X], [-5.06055, -90.86740])?;
    keras.check(RNN::new(StackedRNNCells::new([4, 2].map(GRUCell::new))), &[PADDED_X, Floats(&[4, 4]), STATE], [0.65473, -2.14337])?;
    keras.check(RNN::new(Minimal::default()).return_sequences(true).return_state(true), &[PADDED_X], [6.09474, 12.30550])?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn convolutional_lstms_match() -> Result<()> {
    let keras = Keras::new();
    keras.check(ConvLSTM1D::new(2, 2).dilation_rate(2).return_sequences(true), &[Padded(&[4, 3, 5, 2], 2)], [-3.15563, 7.07455])?;
    keras.check(ConvLSTM2D::new(2, [2, 3]).strides([2, 1]).padding(Padding::Same).return_state(true), &[Floats(&[4, 2, 3, 3, 1]), Floats(&[4, 2, 3, 2]), Floats(&[4, 2, 3, 2])], [-49.44431, -111.77042])?;
    keras.check(ConvLSTM2D::new(2, 2).data_format(DataFormat::ChannelsFirst).return_sequences(true).return_state(true), &[Floats(&[4, 2, 3, 3, 4])], [-2.56534, 4.74220])?;
    keras.check(ConvLSTM3D::new(1, 2).use_bias(false).go_backwards(true), &[Floats(&[4, 2, 3, 2, 3, 2])], [0.17782, -3.40220])?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn wrappers_match() -> Result<()> {
    let keras = Keras::new();
    keras.check(Bidirectional::new(LSTM::new(2).return_sequences(true).return_state(true)), &[X, STATE, STATE, STATE, STATE], [6.45779, 8.56093])?;
    keras.check(Bidirectional::new(GRU::new(2).return_sequences(true)).merge_mode(MergeMode::Sum), &[PADDED_X], [-2.28232, -21.45903])?;
    keras.check(Bidirectional::new(GRU::new(2)).merge_mode(MergeMode::Mul), &[PADDED_X], [-0.06304, -5.13933])?;
    keras.check(Bidirectional::new(SimpleRNN::new(2)).merge_mode(MergeMode::Ave), &[PADDED_X, STATE, STATE], [0.37293, -1.72669])?;
    keras.check(Bidirectional::new(LSTM::new(2).return_sequences(true)).backward_layer(GRU::new(3).go_backwards(true).return_sequences(true)).merge_mode(None).supports_masking(false), &[PADDED_X], [-4.17192, -28.16848])?;
    keras.check(TimeDistributed::new(Dense::new(2)), &[PADDED_X], [-1.77619, -2.26655])?;
    keras.check(TimeDistributed::new(LSTM::new(2)).supports_masking(false), &[Padded(&[4, 2, 3, 2], 3)], [0.11128, 1.23381])?;
    Keras { training: true, ..keras }.check(TimeDistributed::new(BatchNormalization::new()), &[X], [5.40088, 18.20197])?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn multi_head_attention_match() -> Result<()> {
    let keras = Keras::new();
    keras.check(MultiHeadAttention::new(2, 3), &[Q], [-3.94000, 20.31992])?;
    keras.check(MultiHeadAttention::new(2, 3).value_dim(2).output_shape([2, 3]).use_bias(false).return_attention_scores(true), &[Q, V, X], [-0.01345, -5.66517])?;
    keras.check(MultiHeadAttention::new(2, 3).use_gate(true).use_causal_mask(true), &[Q, V], [-0.62831, 39.35008])?;
    keras.check(MultiHeadAttention::new(2, 3), &[PADDED_Q, PADDED_V, PADDED_X], [-6.23215, -11.25496])?;
    keras.check(MultiHeadAttention::new(2, 3).use_causal_mask(true), &[PADDED_Q], [-6.02868, 4.29899])?;
    keras.check(MultiHeadAttention::new(2, 3).dropout(0.5), &[PADDED_Q, PADDED_V, PADDED_X], [-4.29542, -10.17472])?;
    keras.check(MultiHeadAttention::new(2, 3).dropout(0.5).use_causal_mask(true), &[PADDED_K, Padded(&[4, 3, 2], 2)], [1.28149, -43.34251])?;
    keras.check(MultiHeadAttention::new(2, 3).use_causal_mask(true).return_attention_scores(true), &[PADDED_Q, PADDED_V, Bools(&[4, 3, 5])], [-1.41266, 16.57092])?;
    keras.check(MultiHeadAttention::new(2, 3), &[Q, V, Bools(&[3, 5])], [-3.57412, -36.19073])?;
    keras.check(MultiHeadAttention::new(2, 3).dropout(0.5), &[Q, V, Bools(&[4, 2, 3, 5])], [-5.24163, 1.81981])?;
    keras.check(MultiHeadAttention::new(2, 3).sliding_window(2).dropout(0.5).use_causal_mask(true), &[PADDED_K], [2.86260, -5.14588])?;
    keras.check(MultiHeadAttention::new(2, 3).sliding_window(2), &[K, Floats(&[4, 2, 2])], [2.21173, -21.22475])?;
    keras.check(MultiHeadAttention::new(2, 3).return_attention_scores(true), &[Floats(&[4, 2, 3, 2]), Floats(&[4, 3, 2, 2]), Bools(&[4, 2, 1, 3, 2])], [1.71532, -8.21859])?;
    keras.check(MultiHeadAttention::new(2, 3).attention_axes(1).return_attention_scores(true), &[Floats(&[4, 2, 3, 2]), Floats(&[4, 4, 3, 2])], [-0.59367, -21.42378])?;
    keras.check(MultiHeadAttention::new(2, 3).attention_axes(-2), &[Padded(&[4, 2, 3, 2], 3)], [-2.09234, -5.22545])?;
    keras.check(MultiHeadAttention::new(2, 3).attention_axes([3, 1]).return_attention_scores(true), &[Floats(&[4, 2, 2, 3, 2])], [5.37502, -66.61592])?;
    keras.check(MultiHeadAttention::new(2, 3).kernel_regularizer(L2::new(0.1)).bias_regularizer(L2::new(0.2)).activity_regularizer(L2::new(0.01)).use_gate(true), &[Q], [1.83561, 17.63371])?;
    keras.check(GroupedQueryAttention::new(3, 4, 2).use_causal_mask(true), &[PADDED_Q, PADDED_K], [-4.80332, 88.79444])?;
    keras.check(GroupedQueryAttention::new(3, 4, 2).use_gate(true).sliding_window(3).return_attention_scores(true), &[PADDED_Q, PADDED_K, PADDED_X, Bools(&[4, 3, 5])], [1.04895, 8.27302])?;
    keras.check(GroupedQueryAttention::new(3, 4, 2).activity_regularizer(L2::new(0.01)).return_attention_scores(true), &[Q], [-5.99273, 83.67715])?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn single_head_attention_match() -> Result<()> {
    let keras = Keras::new();
    keras.check(Attention::new(), &[Q, K], [-11.89416, -25.05605])?;
    keras.check(Attention::new().use_scale(true).use_causal_mask(true), &[PADDED_Q, PADDED_V, PADDED_K], [-1.13149, 0.68282])?;
    keras.check(Attention::new().return_attention_scores(true), &[PADDED_Q, PADDED_K], [-2.86664, -3.31215])?;
    keras.check(Attention::new(), &[Floats(&[4, 2, 3, 2]), Floats(&[4, 2, 4, 2])], [6.23920, 9.27141])?;
    keras.check(Attention::new().score_mode(ScoreMode::Concat), &[Q, PADDED_K], [-1.48711, -5.89828])?;
    keras.check(Attention::new().score_mode(ScoreMode::Concat).use_scale(true).use_causal_mask(true).return_attention_scores(true), &[PADDED_Q, V, K], [1.61325, 1.15524])?;
    keras.check(AdditiveAttention::new().use_causal_mask(true).return_attention_scores(true), &[PADDED_Q, PADDED_V, K], [1.04758, -2.97271])?;
    keras.check(AdditiveAttention::new().use_scale(false), &[Q, K], [-0.96978, -3.66861])?;
    Ok(())
}
