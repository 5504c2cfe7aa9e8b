use quadrel::prelude::*;

use crate::support::{Function, assert_close, assert_mentions, device};

#[test]
fn gradients_nest_to_any_order() -> Result<()> {
    let x = Tensor::new(2.0, &device());
    let third = grad(&x, |x| grad(x, |x| grad(x, |x| Ok(x.square().square()))))?;
    assert_close(&third, &[48.0]);
    // The inner `x` is a constant to the inner gradient, but not to the outer one.
    assert_close(&grad(&x, |x| grad(x, |y| Ok(x * x * y)))?, &[4.0]);
    assert_close(&grad(&x, |x| grad(x, |x| Ok(x.abs() + x.relu())))?, &[0.0]);
    Ok(())
}

#[test]
fn stop_gradient_and_custom_gradient_redirect_the_flow() -> Result<()> {
    let x = Tensor::new([0.4, 1.7], &device());
    assert_close(&grad(&x, |x| Ok((x * x.stop_gradient()).sum(..)))?, &[0.4, 1.7]);

    let straight_through =
        |x: &Tensor| Ok(x.round().custom_gradient([x], |dy| [dy.clone()]).square().sum(..));
    let (value, gradient) = value_and_grad(&x, straight_through)?;
    assert_close(&value, &[4.0]);
    assert_close(&gradient, &[0.0, 4.0]);
    assert_mentions(
        grad(&x, |x| Ok(x.sum(..).custom_gradient([x], |dy| [dy.clone()]))),
        &["custom_gradient", "f32[2]"],
    );
    Ok(())
}

#[test]
fn an_op_with_no_gradient_is_an_error() {
    let x = Tensor::new([0.4, 1.7], &device());
    let cases: [(Function, &str); 5] = [
        (|x| x.argmax(0).cast(DType::F32), "`argmax`"),
        (|x| (x * 2.0).round().sum(..), "`round`"),
        (|x| x.greater(1.0).select(2.0, 3.0).sum(..), "`greater`"),
        (|x| (x.cast(DType::I32) + 1).mean(..), "`cast`"),
        (|x| x.sign().exp().sum(..), "`sign`"),
    ];
    for (function, op) in cases {
        assert_mentions(grad(&x, |x| Ok(function(x))), &[op, "no gradient"]);
    }
    assert_mentions(grad(&x, |x| Ok(x.exp())), &["a single float", "f32[2]"]);
    assert_mentions(grad(&x.cast(DType::I32), |x| Ok(x.mean(..))), &["floats", "i32[2]"]);
}

#[test]
fn a_variable_is_told_from_copies_and_snapshots_of_it() -> Result<()> {
    let weight = Variable::new(&Tensor::new(3.0, &device()))?;
    let (target, snapshot) = (weight.copy(), weight.value());
    let tape = Tape::start();
    let loss = weight.value() * weight.value() + target.value() * 10.0 + snapshot * 100.0;
    let gradients = tape.gradients(&loss, [&weight, &target])?;
    assert_close(&Tensor::stack(gradients, 0)?, &[6.0, 10.0]);
    Ok(())
}

#[test]
fn probabilities_that_a_loss_bypassed_get_an_error_and_not_zeros() -> Result<()> {
    let device = device();
    let tape = Tape::start();
    let probabilities = Tensor::zeros([1, 4], &device).softmax(-1);
    let loss = SparseCategoricalCrossentropy::new().compute(&Tensor::new([2], &device), &probabilities)?;
    assert_mentions(tape.gradients(&loss, [&probabilities]), &["logits"]);
    Ok(())
}

#[test]
fn only_an_open_tape_keeps_values_alive() {
    let device = device();
    let x = Tensor::ones([8], &device);
    let tape = Tape::start();
    drop(x.exp().exp());
    assert_eq!(device.memory().buffers, 3);
    drop(tape);
    (0..1000).for_each(|_| drop(x.exp().exp()));
    assert_eq!(device.memory().buffers, 1);
}
