use quadrel::Weighting;
use quadrel::prelude::*;

use crate::samples::Kind::{self, *};
use crate::samples::{assert_like_keras, checksum};
use crate::support::{assert_close, assert_mentions, device, values, wave};

/// Compares the loss, the loss with sample weights, and a checksum of the latter's gradient.
#[track_caller]
fn check(kind: Kind, loss: impl Loss, want: [f64; 3]) -> Result<()> {
    let device = device();
    let ((y_true, y_pred), weights) = (kind.samples(6, &device), wave([6], 1.0, &device) + 1.0);
    let (weighted, gradient) =
        value_and_grad(&y_pred, |y_pred| loss.compute_weighted(&y_true, y_pred, Weighting::new(&weights)))?;
    assert_like_keras(
        &[values(&loss.compute(&y_true, &y_pred)?)[0], values(&weighted)[0], checksum(&gradient)],
        &want,
    );
    Ok(())
}

#[test]
#[rustfmt::skip]
fn every_loss_follows_keras() -> Result<()> {
    check(Numbers, MeanSquaredError::new(), [2.35803, 2.80651, 2.46781])?;
    check(Numbers, MeanSquaredError::new().reduction(Reduction::Sum), [14.1482, 16.8391, 14.8069])?;
    check(Numbers, MeanAbsoluteError::new().reduction(Reduction::MeanWithSampleWeight),
        [1.38464, 1.41247, 0.657825])?;
    check(Positive, MeanAbsolutePercentageError::new(), [44470.7, 3804.39, 288.353])?;
    check(Numbers, MeanSquaredLogarithmicError::new(), [0.323805, 0.40185, 0.239636])?;
    check(Numbers, Huber::new().delta(0.6), [0.661371, 0.798653, 0.447677])?;
    check(Numbers, LogCosh::new(), [0.819951, 0.98623, 0.668837])?;
    check(Positive, Poisson::new(), [1.79887, 2.08639, 0.348414])?;
    check(Numbers, CosineSimilarity::new(), [-0.0717036, -0.0535606, 0.11826])?;
    check(Numbers, Hinge::new(), [0.933414, 1.12991, 0.137931])?;
    check(BinaryLogits, SquaredHinge::new(), [2.76286, 3.02382, 2.00214])?;
    check(OneHotLogits, CategoricalHinge::new(), [1.69737, 2.27101, 0.655435])?;
    check(Binary, BinaryCrossentropy::new(), [0.902965, 1.01739, 1.83015])?;
    check(BinaryLogits, BinaryCrossentropy::new().from_logits(true).label_smoothing(0.2),
        [0.905906, 1.02931, 0.273305])?;
    check(Binary, BinaryFocalCrossentropy::new().apply_class_balancing(true), [0.249066, 0.292562, 1.37457])?;
    check(BinaryLogits, BinaryFocalCrossentropy::new().from_logits(true).gamma(0.5),
        [0.753489, 0.841819, 0.326392])?;
    check(OneHot, CategoricalCrossentropy::new().label_smoothing(0.1), [1.4312, 1.89104, 3.53182])?;
    check(OneHot, CategoricalFocalCrossentropy::new(), [0.216776, 0.317143, 0.765145])?;
    check(OneHotLogits, CategoricalFocalCrossentropy::new().from_logits(true),
        [0.216776, 0.317143, 0.14199])?;
    check(OneHot, CategoricalFocalCrossentropy::new().alpha([0.1, 0.2, 0.3, 0.9]),
        [0.336531, 0.335139, 1.02623])?;
    check(OneHot, KLDivergence::new(), [1.34962, 1.81919, 2.02588])?;
    check(Sparse, SparseCategoricalCrossentropy::new().ignore_class(3), [1.52542, 2.62868, 3.58717])?;
    check(Sparse, SparseCategoricalCrossentropy::new().label_smoothing(0.3), [1.59435, 2.03473, 6.17507])?;
    check(SparseLogits, SparseCategoricalCrossentropy::new().from_logits(true), [1.34963, 1.81919, 0.44618])?;
    check(Sparse, SparseCategoricalFocalCrossentropy::new().ignore_class(0), [0.283509, 0.407714, 1.3009])?;
    check(Sparse, CategoricalGeneralizedCrossEntropy::new(), [0.896029, 1.1475, -0.0581467])?;
    check(Binary, Dice::new(), [0.464952, 0.546975, 0.0997324])?;
    check(Binary, Tversky::new().alpha(0.3).beta(0.7).axis([1]), [0.473585, 0.555138, 0.0646755])?;
    check(Embeddings, Circle::new().gamma(4.0), [10.3213, 11.6855, 36.0415])?;
    check(Transcripts, CTC::new(), [3.6359, 4.57803, 0.349417])
}

#[test]
fn masked_steps_are_left_out_of_each_reduction() -> Result<()> {
    let device = device();
    let y_pred = Tensor::new([[[1.0], [2.0]], [[3.0], [4.0]]], &device);
    let (weights, mask) =
        (Tensor::new([1.0, 3.0], &device), Tensor::new([[true, true], [true, false]], &device));
    let loss = |reduction, mask: &Tensor| {
        let weighting = Weighting { sample_weight: Some(&weights), mask: Some(mask) };
        MeanAbsoluteError::new().reduction(reduction).compute_weighted(
            &y_pred.zeros_like(),
            &y_pred,
            weighting,
        )
    };
    assert_close(&loss(Reduction::None, &mask)?, &[1.0, 2.0, 9.0, 0.0]);
    assert_close(&loss(Reduction::Sum, &mask)?, &[12.0]);
    assert_close(&loss(Reduction::SumOverBatchSize, &mask)?, &[4.0]);
    assert_close(&loss(Reduction::MeanWithSampleWeight, &mask)?, &[2.4]);
    assert_close(&loss(Reduction::SumOverBatchSize, &mask.zeros_like())?, &[0.0]);
    Ok(())
}

#[test]
fn logits_are_found_behind_reshapes_and_along_any_axis() -> Result<()> {
    let device = device();
    let x = Tensor::new([[[200.0, -200.0], [0.0, 0.0]]], &device);
    let (labels, sparse) = (Tensor::new([[1, 0]], &device), SparseCategoricalCrossentropy::new);
    let want = [200.0 + 0.5 * std::f64::consts::LN_2];

    let each_step = |x: &Tensor| sparse().compute(&labels, &x.reshape([2, 2]).softmax(-1).reshape([1, 2, 2]));
    let (loss, gradient) = value_and_grad(&x, each_step)?;
    assert_close(&loss, &want);
    assert_close(&gradient, &[0.5, -0.5, -0.25, 0.25]);
    let _tape = Tape::start();
    assert_close(&sparse().axis(1).compute(&labels, &x.t().softmax(1))?, &want);
    let one_hot = CategoricalCrossentropy::new().axis(1);
    assert_close(&one_hot.compute(&labels.one_hot(2).t(), &x.t().softmax(1))?, &want);
    let flat = x.sigmoid().reshape([1, 4]);
    assert_close(
        &BinaryCrossentropy::new().compute(&flat.zeros_like(), &flat)?,
        &[50.0 + 0.5 * std::f64::consts::LN_2],
    );

    assert!(x.softmax(-1).reshape([1, 4]).softmax_logits().is_none(), "two distributions are not one");
    assert!(x.softmax(1).softmax_logits().is_none(), "the classes are on another axis");
    Ok(())
}

#[test]
fn a_saturated_time_distributed_head_still_learns() -> Result<()> {
    let device = device();
    let mut model =
        Sequential::on(&device).input([2, 1]).add(TimeDistributed::new(Dense::new(2).activation(Softmax)));
    model.set_weights(&[Tensor::new([[100.0, -100.0]], &device), Tensor::zeros([2], &device)])?;
    model.compile(SGD::new(1.0), SparseCategoricalCrossentropy::new())?;
    let (x, y) = (Tensor::ones([3, 2, 1], &device), Tensor::full([3, 2], 1, &device));
    assert_eq!(
        [model.train_on_batch(&x, &y)?.loss, model.test_on_batch(&x, &y)?.loss].map(f32::round),
        [200.0, 196.0]
    );
    Ok(())
}

#[test]
fn bad_options_and_shapes_are_named() {
    let device = device();
    let ((one_hot, p), (labels, _)) = (OneHot.samples(6, &device), Sparse.samples(6, &device));
    assert_mentions(Huber::new().delta(0.0).compute(&p, &p), &["delta", "more than 0"]);
    assert_mentions(CosineSimilarity::new().axis(2).compute(&p, &p), &["`axis`", "f32[6, 4]", "2"]);
    assert_mentions(Dice::new().axis([5]).compute(&p, &p), &["axis 5"]);
    assert_mentions(
        CategoricalCrossentropy::new().label_smoothing(2.0).compute(&one_hot, &p),
        &["label_smoothing"],
    );
    assert_mentions(
        CategoricalFocalCrossentropy::new().alpha([0.1, 0.2]).compute(&one_hot, &p),
        &["alpha", "4 classes"],
    );
    assert_mentions(CategoricalHinge::new().compute(&labels, &p), &["one-hot", "[6]"]);
    assert_mentions(CTC::new().compute(&labels, &p), &["[batch, time, classes]", "f32[6, 4]"]);
    let wrong = Weighting::new(&p);
    assert_mentions(
        MeanSquaredError::new().compute_weighted(&p, &p, wrong),
        &["sample_weight", "[6]", "[6, 4]"],
    );
}
