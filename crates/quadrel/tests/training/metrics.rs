use quadrel::Weighting;
use quadrel::prelude::*;

use crate::samples::Kind::{self, *};
use crate::samples::{assert_like_keras, linear_classifier};
use crate::support::{assert_mentions, device, wave};

/// Compares the figures of two batches together, and then those with sample weights.
#[track_caller]
fn check(kind: Kind, metric: impl Metric, want: &[f64]) -> Result<()> {
    let device = device();
    let ((y_true, y_pred), weights) =
        (kind.samples(24, &device), (wave([24], 1.0, &device) * 2.0 + 2.0).round());
    let statistics = traced(|[y_true, y_pred, weights]| {
        let of = |weighting| metric.statistics(y_true, y_pred, weighting);
        Ok([of(Weighting::default())?, of(Weighting::new(weights))?])
    });
    let half =
        |rows: Slice| statistics.call([&y_true, &y_pred, &weights].map(|all| all.slice(rows)).each_ref());
    let ([a, weighted_a], [b, weighted_b]) = (half((..12).into())?, half((12..).into())?);
    assert!(statistics.explain().starts_with("replays"), "{}", statistics.explain());
    assert_like_keras(
        &[metric.read_result(&(a + b))?, metric.read_result(&(weighted_a + weighted_b))?].concat(),
        want,
    );
    Ok(())
}

#[test]
#[rustfmt::skip]
fn every_metric_follows_keras() -> Result<()> {
    check(Binary, BinaryAccuracy::new().threshold(0.3), &[0.520833, 0.525])?;
    check(OneHot, CategoricalAccuracy::new(), &[0.25, 0.26])?;
    check(Sparse, SparseCategoricalAccuracy::new(), &[0.25, 0.26])?;
    check(OneHot, TopKCategoricalAccuracy::new().k(2), &[0.541667, 0.6])?;
    check(Sparse, SparseTopKCategoricalAccuracy::new().k(3), &[0.75, 0.76])?;
    check(Binary, Precision::new(), &[0.531915, 0.531915])?;
    check(Binary, Precision::new().thresholds([0.7, 0.2]), &[0.542857, 0.520548, 0.555556, 0.538462])?;
    check(Binary, Precision::new().top_k(2).class_id(1), &[0.666667, 0.615385])?;
    check(Binary, Recall::new().class_id(2), &[0.5, 0.458333])?;
    check(Binary, Recall::new().top_k(1).thresholds([0.8]), &[0.244898, 0.262136])?;
    check(Binary, TruePositives::new(), &[25.0, 50.0])?;
    check(Binary, FalsePositives::new(), &[22.0, 44.0])?;
    check(Binary, TrueNegatives::new().thresholds([0.3]), &[18.0, 38.0])?;
    check(Binary, FalseNegatives::new(), &[24.0, 53.0])?;
    check(Binary, AUC::new(), &[0.533435, 0.547092])?;
    check(BinaryLogits, AUC::new().from_logits(true).curve(Curve::PR), &[0.56183, 0.589803])?;
    check(Binary, AUC::new().num_thresholds(5).summation_method(SummationMethod::Minoring),
        &[0.396439, 0.413472])?;
    check(Binary, AUC::new().curve(Curve::PR).summation_method(SummationMethod::Majoring),
        &[0.567358, 0.602158])?;
    check(Binary, AUC::new().thresholds([0.6, 0.2]).label_weights([1.0, 0.0, 2.0, 5.0]),
        &[0.500217, 0.478005])?;
    check(OneHot, AUC::new().multi_label(true).label_weights([1.0, 0.0, 2.0, 5.0]), &[0.525463, 0.741427])?;
    check(Binary, PrecisionAtRecall::new(0.6), &[0.528571, 0.543624])?;
    check(Binary, RecallAtPrecision::new(0.52), &[0.795918, 0.980583])?;
    check(Binary, SensitivityAtSpecificity::new(0.6).class_id(1), &[0.538462, 0.407407])?;
    check(Binary, SpecificityAtSensitivity::new(0.6).num_thresholds(9), &[0.425532, 0.350515])?;
    check(OneHot, F1Score::new(),
        &[0.166667, 0.166667, 0.333333, 0.333333, 0.133333, 0.24, 0.258064, 0.571429])?;
    check(OneHot, F1Score::new().average(Averaging::Macro), &[0.25, 0.300707])?;
    check(Binary, F1Score::new().average(Averaging::Micro).threshold(0.4), &[0.557692, 0.564815])?;
    check(OneHot, FBetaScore::new().average(Averaging::Weighted).beta(2.0), &[0.25, 0.239668])?;
    check(Numbers, MeanAbsoluteError::new(), &[1.38327, 1.39378])?;
    check(Numbers, LogCosh::new(), &[0.819673, 0.824117])?;
    check(Numbers, CosineSimilarity::new(), &[0.0718331, 0.0641213])?;
    check(Numbers, RootMeanSquaredError::new(), &[1.53543, 1.53643])?;
    check(Numbers, PearsonCorrelation::new(), &[0.0717898, 0.0644717])?;
    check(Numbers, R2Score::new().num_regressors(3), &[-4.4298, -4.74359])?;
    check(Numbers, R2Score::new().class_aggregation(Averaging::Weighted), &[-3.72029, -3.69986])?;
    check(Sparse, IoU::new(4, [0, 3]).sparse_y_pred(false), &[0.145455, 0.235714])?;
    check(Sparse, MeanIoU::new(5).sparse_y_pred(false).ignore_class(1), &[0.145833, 0.159295])?;
    check(OneHot, MeanIoU::new(4).sparse_y_true(false).sparse_y_pred(false), &[0.145455, 0.188985])?;
    check(Binary, BinaryIoU::new().threshold(0.3), &[0.345753, 0.349647])
}

#[test]
fn figures_have_keras_s_names_and_any_loss_is_a_metric() -> Result<()> {
    let (mut model, x, y) = linear_classifier(&device())?;
    let confidence = |_: &Tensor, y_pred: &Tensor| Ok(y_pred.max(-1));
    model
        .compile(SGD::default(), SparseCategoricalCrossentropy::new())?
        .metric(SparseCategoricalCrossentropy::new().reduction(Reduction::Sum))
        .metric(confidence.named("confidence"))
        .metric(SparseTopKCategoricalAccuracy::new().k(1).named("top"))
        .metric(SparseTopKCategoricalAccuracy::new().k(3).named("top"))
        .metric(F1Score::new());
    let logs = model.evaluate_with(&x, &y).batch_size(3).run()?;

    let (names, got): (Vec<_>, Vec<_>) = logs.iter().map(|(name, value)| (name, f64::from(value))).unzip();
    let want = "loss sparse_categorical_crossentropy confidence top top_1 \
                f1_score f1_score[0] f1_score[1] f1_score[2]";
    assert_eq!(names.join(" "), want);
    let p = model.predict(&x)?;
    let mean = |values: Tensor| values.mean(..).to_scalar::<f32>().map(f64::from);
    let want =
        [got[0], mean(p.max(-1))?, mean(p.argmax(-1).equal(&y))?, 1.0, got[6..].iter().sum::<f64>() / 3.0];
    assert_like_keras(&got[1..6], &want);
    assert!(!logs.to_string().contains('['), "{logs}");
    Ok(())
}

#[test]
fn nothing_to_count_gives_zero_and_not_nan() -> Result<()> {
    let device = device();
    let (zeros, weights) = (Tensor::zeros([3, 2], &device), Tensor::zeros([3], &device));
    let metrics: [&dyn Metric; 5] =
        [&Accuracy, &Precision::new(), &AUC::new().curve(Curve::PR), &F1Score::new(), &BinaryIoU::new()];
    for metric in metrics {
        assert_eq!(metric.measure(&zeros, &zeros, Weighting::new(&weights))?[0], 0.0, "{}", metric.name());
    }
    Ok(())
}

#[test]
fn bad_options_and_shapes_are_named() {
    let (y_true, y_pred) = Binary.samples(6, &device());
    let cases: [(&dyn Metric, &[&str]); 9] = [
        (&Precision::new().thresholds([1.5]), &["thresholds", "1.5"]),
        (&Precision::new().class_id(4), &["class_id", "less than 4"]),
        (&Recall::new().top_k(5), &["top_k", "at most 4"]),
        (&AUC::new().num_thresholds(usize::MAX), &["num_thresholds"]),
        (&AUC::new().label_weights([1.0]), &["label_weights", "4 labels"]),
        (&PrecisionAtRecall::new(2.0), &["`recall`"]),
        (&TopKCategoricalAccuracy::new().k(0), &["`k`"]),
        (&IoU::new(2, [2]), &["target_class_ids"]),
        (&MeanIoU::new(4).sparse_y_true(false), &["sparse_y_pred(false)"]),
    ];
    for (metric, explanation) in cases {
        assert_mentions(metric.measure(&y_true, &y_pred, Weighting::default()), explanation);
    }
    let single = y_pred.slice((.., ..1));
    assert_mentions(
        F1Score::new().measure(&single, &single, Weighting::default()),
        &["threshold", "single unit"],
    );
}

#[test]
fn concordance_and_exact_accuracy_follow_keras() -> Result<()> {
    let device = device();
    let y_true = Tensor::new([[0.0, 1.0, 0.5], [1.0, 1.0, 0.2]], &device);
    let y_pred = Tensor::new([[0.1, 0.9, 0.8], [0.5, 2.0, -1.0]], &device);
    assert_like_keras(
        &ConcordanceCorrelation::new().measure(&y_true, &y_pred, Weighting::default())?,
        &[0.675317],
    );
    assert_like_keras(
        &ExactAccuracy::new().measure(&y_true, &y_true.floor(), Weighting::default())?,
        &[4.0 / 6.0],
    );
    Ok(())
}
