use proptest::prelude::*;
use quadrel::prelude::*;

use super::{Minimal, check_that_shapes_foretell, on_zeros, stack};
use crate::harness::{Masked, check};
use crate::support::{assert_close, assert_mentions, bits, device, normal, seeded, values};

#[test]
#[rustfmt::skip]
fn recurrent_layers() {
    check([
        case!(SimpleRNN::new(2).go_backwards(true).dropout(0.3), [2, 4, 3] => [2, 2]).masked([0]),
        case!(LSTM::new(2).return_sequences(true).return_state(true), [2, 4, 3], [2, 2], [2, 2] => [2, 4, 2], [2, 2], [2, 2]).masked([0]).gives_mask(),
        case!(LSTM::new(2).dropout(0.3).recurrent_dropout(0.3), [2, 2, 3] => [2, 2]),
        case!(GRU::new(2).stateful(true).return_sequences(true), [2, 4, 3] => [2, 4, 2]).masked([0]).gives_mask(),
        case!(GRU::new(2).reset_after(false).activation(Softsign), [2, 2, 3] => [2, 2]).masked([0]),
        case!(RNN::new(stack()).return_state(true), [2, 4, 3] => [2, 2], [2, 4], [2, 4], [2, 3], [2, 2]).masked([0]),
        case!(RNN::new(Minimal::default()).return_sequences(true), [2, 5, 3] => [2, 5, 3]).masked([0]).gives_mask(),
    ]);
}

#[test]
#[rustfmt::skip]
fn cells() {
    check([
        case!(SimpleRNNCell::new(2), [2, 3], [2, 2] => [2, 2], [2, 2]),
        case!(LSTMCell::new(2), [2, 3], [2, 2], [2, 2] => [2, 2], [2, 2], [2, 2]),
        case!(StackedRNNCells::new([3, 2].map(GRUCell::new)), [2, 3], [2, 3], [2, 2] => [2, 2], [2, 3], [2, 2]),
    ]);
}

#[test]
#[rustfmt::skip]
fn convolutional_lstms() {
    check([
        case!(ConvLSTM1D::new(2, 2).padding(Padding::Same).return_sequences(true), [2, 2, 4, 3] => [2, 2, 4, 2]).gives_mask(),
        case!(ConvLSTM2D::new(2, 2).padding(Padding::Same).dropout(0.3).stateful(true), [2, 2, 3, 3, 1] => [2, 3, 3, 2]),
        case!(ConvLSTM3D::new(1, [2, 1, 2]).padding(Padding::Same), [1, 2, 2, 3, 2, 2] => [1, 2, 3, 2, 1]),
    ]);
}

#[test]
#[rustfmt::skip]
fn wrappers() {
    check([
        case!(Bidirectional::new(LSTM::new(2).return_sequences(true)), [2, 4, 3] => [2, 4, 4]).masked([0]).gives_mask(),
        case!(Bidirectional::new(GRU::new(2).return_state(true).stateful(true)).merge_mode(None), [2, 4, 3] => [2, 2], [2, 2], [2, 2], [2, 2]).masked([0]),
        case!(TimeDistributed::new(Dense::new(2)), [2, 4, 3] => [2, 4, 2]).masked([0]).gives_mask(),
        case!(TimeDistributed::new(GRU::new(2).return_sequences(true)), [2, 2, 4, 3] => [2, 2, 4, 2]).masked([0]).gives_mask(),
        case!(TimeDistributed::new(BatchNormalization::new()), [4, 2, 3] => [4, 2, 3]).gives_mask(),
    ]);
}

#[test]
fn a_stateful_layer_continues_its_sequences_until_it_is_reset() -> Result<()> {
    let device = device();
    let model = |stateful| {
        let layer = RNN::new(stack()).return_sequences(true).stateful(stateful);
        Sequential::on(&device).seeded(1).input([2, 3]).add(layer)
    };
    let (model, plain, x) = (model(true), model(false).get_layer("rnn")?, normal([5, 8, 3], 0, &device));
    let whole = plain.apply(&x)?;
    for _ in 0..2 {
        for start in [0, 2, 4, 6] {
            let part = |x: &Tensor| x.slice((.., start..start + 2));
            assert_close(&model.predict(part(&x))?, &values(&part(&whole)));
        }
        model.reset_states()?;
    }
    assert!(model.explain().contains("replays") && model.summary().to_string().contains("[None, 2, 2]"));
    assert_eq!((model.weights().len(), model.states().len()), (9, 4));
    assert_mentions(model.predict(x.slice((..3, ..2))), &["rnn", "stateful", "[5, 4]", "[3, 4]"]);
    Ok(())
}

#[test]
fn a_stateful_model_is_cut_into_batches_only_as_asked() -> Result<()> {
    let device = device();
    let model = || Sequential::on(&device).input([1, 1]).add(SimpleRNN::new(1).stateful(true));
    let (wide, mut narrow, x) = (model(), model(), normal([2048, 1, 1], 0, &device));
    wide.predict(&x)?;
    assert_eq!(*wide.states()[0].shape(), [2048, 1]);

    narrow.compile(SGD::default(), MeanSquaredError::new())?;
    let x = x.slice(..16);
    narrow.fit(&x, x.squeeze(1)).batch_size(4).shuffle(false).validation_split(0.5).verbose(false).run()?;
    let last = narrow.predict_with(&x).batch_size(4).run()?.slice(-4..);
    assert_eq!(bits(&narrow.states()[0].value()), bits(&last));
    Ok(())
}

#[test]
fn dropout_hides_the_same_features_at_every_step() -> Result<()> {
    let device = device();
    let passing = |kernel, recurrent_kernel| {
        let layer = SimpleRNN::new(32).activation(Linear).return_sequences(true);
        layer.kernel_initializer(kernel).recurrent_initializer(recurrent_kernel)
    };
    let (identity, x) = (Init::Identity { gain: 1.0 }, Tensor::ones([4, 3, 32], &device));
    let of_inputs = passing(identity.clone(), Init::Zeros).dropout(0.5).seeded(1);
    let of_states = passing(Init::Zeros, identity).recurrent_dropout(0.5).seeded(1);
    for (layer, inputs, growth) in
        [(of_inputs, vec![x.clone()], 1.0), (of_states, vec![x.clone(), x.slice((.., 0))], 2.0)]
    {
        let steps = layer.call(&inputs, true)?[0].unstack(1);
        assert_close(&steps[2], &values(&(&steps[0] * growth * growth)));
        let kept = values(&steps[0]).iter().filter(|&&value| value == 2.0).count();
        assert!(
            (44..84).contains(&kept) && values(&steps[0].sum(..)) == [2.0 * kept as f64],
            "{kept} of 128"
        );
        assert_ne!(bits(&steps[0].slice(0)), bits(&steps[0].slice(1)), "each row has its own mask");
        assert_ne!(
            bits(&layer.call(&inputs, true)?[0].slice((.., 0))),
            bits(&steps[0]),
            "and so has each call"
        );
        assert_eq!(bits(&layer.apply(&inputs)?), bits(&x));
    }
    Ok(())
}

#[test]
fn weights_start_as_in_keras() -> Result<()> {
    let device = device();
    let weights = |layer: Layer| Sequential::on(&device).input([2, 3]).add(layer).get_weights();
    let lstm = weights(LSTM::new(2).bias_initializer(Init::Constant(3.0)).into())?;
    assert_close(&lstm[1].matmul(&lstm[1].t()), &[1.0, 0.0, 0.0, 1.0]);
    assert_close(&lstm[2], &[3.0, 3.0, 1.0, 1.0, 3.0, 3.0, 3.0, 3.0]);
    assert_close(&weights(LSTM::new(1).unit_forget_bias(false).into())?[2], &[0.0; 4]);

    let both = weights(Bidirectional::new(LSTM::new(2).kernel(Weight::new(&lstm[0])?)).seeded(1))?;
    assert!(
        bits(&both[0]) == bits(&lstm[0])
            && bits(&both[3]) != bits(&both[0])
            && bits(&both[4]) != bits(&both[1])
    );
    Ok(())
}

#[test]
fn the_usual_cells_take_as_many_kernels_for_any_number_of_steps() -> Result<()> {
    let device = Device::new(Cpu::default());
    let layers: [fn() -> Layer; 4] = [
        || LSTM::new(4).dropout(0.1).into(),
        || GRU::new(4).recurrent_activation(LegacyHardSigmoid).go_backwards(true).into(),
        || Bidirectional::new(SimpleRNN::new(2).activation(Relu)).into(),
        || RNN::new(StackedRNNCells::new([8, 4].map(LSTMCell::new))).into(),
    ];
    for layer in layers {
        let kernels = |steps: usize| {
            let mut model = Sequential::on(&device).add(Masking::new()).add(layer());
            model.compile(SGD::default(), MeanSquaredError::new())?;
            let (x, y) = (normal([2, steps, 3], 0, &device), normal([2, 4], 0, &device));
            (0..2).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
            Ok::<_, Error>(model.explain().lines().count())
        };
        assert_eq!(kernels(5)?, kernels(9)?);
    }
    Ok(())
}

#[test]
fn mistakes_name_the_layer_the_option_and_the_values() {
    let device = device();
    let fails =
        |layer, shapes: &[&[usize]], parts: &[&str]| assert_mentions(on_zeros(layer, shapes, &device), parts);
    let (x, backward): (&[usize], _) = (&[2, 4, 3], |units| GRU::new(units).go_backwards(true));
    fails(LSTM::new(0).into(), &[x], &["lstm", "units", "0"]);
    fails(LSTM::new(2).into(), &[&[2, 3]], &["lstm", "batch, steps", "[2, 3]"]);
    fails(LSTM::new(2).into(), &[&[2, 4, 3, 1]], &["batch, steps, features", "[2, 4, 3, 1]"]);
    fails(LSTM::new(2).into(), &[&[2, 0, 3]], &["at least one step"]);
    fails(LSTM::new(2).into(), &[x, &[2, 2]], &["initial_state", "(f32[2, 2], f32[2, 2])"]);
    fails(GRU::new(2).recurrent_dropout(1.0).into(), &[x], &["gru", "recurrent_dropout", "less than 1"]);
    fails(RNN::new(StackedRNNCells::default()).into(), &[x], &["cells", "at least 1"]);
    fails(ConvLSTM1D::new(2, 5).into(), &[&[2, 4, 3, 1]], &["conv_lstm1d", "kernel_size", "[5]"]);
    fails(Bidirectional::new(backward(2)).into(), &[x], &["bidirectional", "go_backwards"]);
    let both = || Bidirectional::new(GRU::new(2));
    fails(both().backward_layer(backward(2).stateful(true)).into(), &[x], &["stateful", "[false, true]"]);
    fails(
        both().backward_layer(backward(1)).merge_mode(MergeMode::Sum).into(),
        &[x],
        &["merge_mode", "[2, 1]"],
    );
    fails(both().into(), &[x, &[2, 2]], &["initial_state", "got 1"]);
    fails(TimeDistributed::new(Lambda::new(|x| x.sum(..))).into(), &[x], &["layer", "batch axis"]);
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 12 => 1..4usize, 1 => Just(usize::MAX)]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn random_configs_never_panic(
        kind in 0..7,
        [units, kernel_size, strides] in [size(), size(), size()],
        flags in any::<[bool; 9]>(),
        rate in prop::sample::select(vec![0.0, 0.0, 0.0, 0.5, 1.0, f32::NAN]),
        activation in prop::sample::select(vec![Tanh, Tanh, Softmax, Glu, Celu(0.0)]),
        shape in prop::collection::vec(prop_oneof![1 => Just(0), 12 => 1..4usize], 2..5),
        states in prop_oneof![3 => Just(0), 1 => 1..5usize],
    ) {
        macro_rules! configured {
            ($layer:expr) => {{
                let layer = $layer.return_sequences(flags[0]).return_state(flags[1]).go_backwards(flags[2]);
                let layer = layer.stateful(flags[3]).zero_output_for_mask(flags[4]);
                if flags[5] { Layer::new(Bidirectional::new(layer)) } else { Layer::new(layer) }
            }};
        }
        let format = if flags[6] { DataFormat::ChannelsFirst } else { DataFormat::ChannelsLast };
        let layer = match kind {
            0 => configured!(SimpleRNN::new(units).dropout(rate)),
            1 => configured!(LSTM::new(units).recurrent_dropout(rate).activation(activation)),
            2 => configured!(GRU::new(units).reset_after(flags[6]).recurrent_activation(activation)),
            3 => configured!(RNN::new(StackedRNNCells::new([LSTMCell::new(units)]).add(Minimal::default()))),
            4 => configured!(ConvLSTM1D::new(units, kernel_size).strides(strides).data_format(format)),
            5 => TimeDistributed::new(configured!(GRU::new(units))).into(),
            _ => LSTMCell::new(units).into(),
        };
        let device = device();
        let x = normal(&shape[..], 0, &device);
        let state = Tensor::zeros([shape[0], units.min(4)], &device);
        let inputs: Vec<_> = [x].into_iter().chain(vec![state; states]).collect();
        let masks = vec![flags[7].then(|| Tensor::full(&shape[..kernel_size.clamp(1, shape.len())], true, &device))];
        check_that_shapes_foretell(&Layer::new(Masked { layer, masks }), &inputs, flags[8]);
    }
}
