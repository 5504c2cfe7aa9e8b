//! Figures that Keras 3.16 gives on its JAX backend.

use quadrel::prelude::*;

use crate::support::{assert_close, assert_within, device, wave};

/// Checks the losses of three steps on one batch, and then that of `evaluate`.
#[track_caller]
fn check(
    head: Activation,
    optimizer: impl Into<Optimizer>,
    loss: impl Loss,
    one_hot: bool,
    want: [f64; 4],
) -> Result<()> {
    let device = device();
    let (x, labels) = (wave([6, 4], 0.5, &device) * 2.0, Tensor::new([0, 2, 1, 1, 0, 2], &device));
    let y = if one_hot { labels.one_hot(3) } else { labels };
    let mut model = Sequential::on(&device)
        .input([4])
        .add(Dense::new(5).activation(Tanh))
        .add(BatchNormalization::new().momentum(0.5))
        .add(Dense::new(3).activation(head));
    let weight = |(index, old): (usize, &Tensor)| {
        wave(old.shape(), index as f64, &device) * 0.5 + i32::from(index == 2 || index == 5)
    };
    model.set_weights(&model.get_weights()?.iter().enumerate().map(weight).collect::<Vec<_>>())?;
    model.compile(optimizer, loss)?;

    let mut losses =
        (0..3).map(|_| Ok(model.train_on_batch(&x, &y)?.loss.into())).collect::<Result<Vec<f64>>>()?;
    losses.push(model.evaluate(&x, &y)?.loss.into());
    assert_within(&losses, &want, 0.0, 3e-6, "losses");
    Ok(())
}

#[test]
fn training_follows_keras_step_for_step() -> Result<()> {
    let (sparse, categorical) = (SparseCategoricalCrossentropy::new, CategoricalCrossentropy::new);
    let (adam, sgd, binary) = (|| Adam::new(0.05), || SGD::new(0.1), BinaryCrossentropy::new);
    let amsgrad = adam().beta_1(0.5).beta_2(0.6).epsilon(1e-2).amsgrad(true);
    check(Softmax, adam(), sparse(), false, [0.860112, 0.741815, 0.666, 0.845621])?;
    check(Linear, amsgrad, sparse().from_logits(true), false, [0.860112, 0.751291, 0.678794, 0.812705])?;
    check(Softplus, sgd(), sparse(), false, [0.869689, 0.854672, 0.841088, 0.931256])?;
    check(
        Softmax,
        sgd().momentum(0.9),
        categorical().label_smoothing(0.1),
        true,
        [0.936267, 0.902182, 0.85009, 0.955199],
    )?;
    check(
        Softplus,
        sgd().momentum(0.8).nesterov(true),
        categorical(),
        true,
        [0.869689, 0.843227, 0.813027, 0.89744],
    )?;
    check(Sigmoid, adam(), binary().label_smoothing(0.2), true, [0.636084, 0.595573, 0.567613, 0.608677])?;
    check(HardSigmoid, sgd(), binary(), true, [0.585882, 0.582026, 0.578458, 0.626925])?;
    check(Gelu, adam(), MeanSquaredError::new(), true, [0.273018, 0.160817, 0.158065, 0.220837])
}

#[test]
fn activations_match() {
    let x = Tensor::new([-4.0, -0.5, 0.0, 1.5, 7.0], &device());
    let cases = [
        (Relu6, [0.0, 0.0, 0.0, 1.5, 6.0]),
        (LeakyRelu(0.2), [-0.8, -0.1, 0.0, 1.5, 7.0]),
        (Elu, [-0.9816844, -0.3934693, 0.0, 1.5, 7.0]),
        (Selu, [-1.725899, -0.6917582, 0.0, 1.576051, 7.354907]),
        (Gelu, [-0.000126685, -0.1542688, 0.0, 1.399789, 7.0]),
        (GeluTanh, [-7.009506e-5, -0.154286, 0.0, 1.399572, 7.0]),
        (Silu, [-0.07194484, -0.1887703, 0.0, 1.226362, 6.993623]),
        (HardSilu, [0.0, -0.2083333, 0.0, 1.125, 7.0]),
        (Mish, [-0.07259174, -0.2207438, 0.0, 1.403378, 6.999989]),
        (HardSigmoid, [0.0, 0.4166667, 0.5, 0.75, 1.0]),
        (Softplus, [0.01814993, 0.474077, std::f64::consts::LN_2, 1.701413, 7.000911]),
        (Softsign, [-0.8, -0.3333333, 0.0, 0.6, 0.875]),
    ];
    cases.iter().for_each(|(activation, want)| assert_close(&activation.apply(&x), want));
}

#[test]
fn merges_of_unequal_rank_match() -> Result<()> {
    let device = device();
    let inputs = [wave([2, 3, 2], 0.0, &device), wave([2, 2], 1.0, &device)];
    let sum = Layer::new(Add::new()).apply(&inputs)?;
    assert_close(&sum.slice(1), &[-1.651477, -0.8003, -0.09244, 0.214578, -1.913, -0.331162]);
    let cosines = Layer::new(Dot::new([2, 1]).normalize(true)).apply(&inputs)?;
    assert_eq!(*cosines.shape(), [2, 3]);
    assert_close(&cosines, &[0.4528369, -0.6737388, 0.8542372, 0.8606137, -0.9705085, 0.999374]);
    Ok(())
}
