//! Initializers, constraints, and the weights that are measured instead of learned.

use quadrel::prelude::*;
use quadrel::{Replayer, Shape, Spec};

use crate::harness::noise;
use crate::support::oracle::Oracle;
use crate::support::{
    assert_close, assert_mentions, assert_within, bits, device, normal, values, weight_bits,
};

fn built(layer: impl IntoLayer, input: &[usize], device: &Device) -> Result<Layer> {
    let layer = layer.seeded(1);
    layer.build(&[Spec::new(input, DType::F32)], device).map(|_| layer)
}

#[test]
fn orthogonal_kernels_are_orthonormal_along_their_shorter_side() -> Result<()> {
    let device = device();
    for shape in [&[1, 1][..], &[40, 40], &[5, 20], &[3, 3, 4, 6]] {
        let sample = |seed| Init::Orthogonal { gain: 2.0 }.sample(&Shape::from(shape), seed, &device);
        let matrix = sample(1)?.reshape([-1, shape[shape.len() - 1] as isize]);
        let tall = if matrix.dim(0) < matrix.dim(1) { matrix.t() } else { matrix };
        let identity = Tensor::eye(tall.dim(1), &device);
        assert_within(
            &values(&(tall.t().matmul(&tall) / 4.0)),
            &values(&identity),
            0.0,
            1e-6,
            "the Gram matrix",
        );
        assert!(tall.count() == 1 || bits(&sample(1)?) != bits(&sample(2)?));
    }
    Ok(())
}

#[test]
fn a_weight_can_start_as_a_tensor_or_from_a_function() -> Result<()> {
    let device = device();
    let dense = |init| built(Dense::new(2).kernel_initializer(init), &[1, 2], &device);
    let kernel = |init| Ok::<_, Error>(dense(init)?.get_weights()?.remove(0));
    assert_close(
        &kernel(Init::Tensor(Tensor::new([1.0, 2.0], &Device::new(Oracle))))?,
        &[1.0, 2.0, 1.0, 2.0],
    );
    assert_close(&kernel(Init::Identity { gain: 3.0 })?, &[3.0, 0.0, 0.0, 3.0]);
    assert_close(&kernel(Init::custom(|shape, rng| rng.uniform(shape).ceil()))?, &[1.0; 4]);

    assert_mentions(
        dense(Init::Tensor(Tensor::ones([3], &device))),
        &["dense", "initializer", "[2, 2]", "[3]"],
    );
    assert_mentions(dense(Init::custom(|shape, rng| rng.normal(shape).sum(5))), &["dense", "axis 5"]);
    Ok(())
}

#[test]
fn an_einsum_kernel_counts_its_fans_by_its_equation() -> Result<()> {
    let layer = EinsumDense::new("ab,bcd->acd", [8, 16]).kernel_initializer(Init::LecunNormal);
    let kernel = built(layer, &[1, 50], &device())?.get_weights()?.remove(0);
    assert_within(&values(&kernel.variance(..)), &[1.0 / 50.0], 0.05, 0.0, "the variance");
    Ok(())
}

#[test]
fn constraints_give_what_their_formulas_do() {
    // The norms of the columns are 5 and 0.5.
    let weight = Tensor::new([[3.0, -0.3], [-4.0, 0.4]], &device());
    assert_close(&NonNeg.project(&weight), &[3.0, 0.0, 0.0, 0.4]);
    assert_close(&MaxNorm::new(2.0).project(&weight), &[1.2, -0.3, -1.6, 0.4]);
    assert_close(&UnitNorm::new().project(&weight), &[0.6, -0.6, -0.8, 0.8]);
    assert_close(&UnitNorm::new().axis(1).project(&weight.t()), &[0.6, -0.8, -0.6, 0.8]);
    assert_close(&MinMaxNorm::new(1.0, 2.0).rate(0.5).project(&weight), &[2.1, -0.45, -2.8, 0.6]);
}

#[test]
fn a_constraint_stays_with_every_kind_of_copy() -> Result<()> {
    let device = device();
    let given = Weight::new(&Tensor::ones([2, 2], &device))?;
    let layer = built(Dense::new(2).kernel_constraint(NonNeg).kernel(given), &[1, 2], &device)?;
    for mut cloner in [Cloner::default(), Cloner::deep(), Cloner::default().onto(&Device::new(Oracle))] {
        let variables = cloner.layer(&layer).trainable_variables();
        let lowered = |variable: &Variable| variable.constrained(variable.value() - 3.0);
        assert_close(&lowered(&variables[0]), &[0.0; 4]);
        assert_close(&lowered(&variables[1]), &[-3.0; 2]);
    }
    Ok(())
}

#[test]
fn a_constraint_holds_in_a_traced_loop_of_ones_own() -> Result<()> {
    let device = device();
    let x = normal([8, 3, 2], 0, &device);
    let layer =
        built(Conv1D::new(2, 2).kernel_constraint(MaxNorm::new(0.5).axis([0, 1])), x.shape(), &device)?;
    let (optimizer, step) = (Optimizer::from(SGD::new(0.1)), Replayer::default());
    for _ in 0..4 {
        step.call(&[&x], |x| {
            let (tape, variables) = (Tape::start(), layer.trainable_variables());
            let growth = -layer.apply(x)?.square().mean(..);
            optimizer.apply(&variables, &tape.gradients(&growth, &variables)?).map(|()| growth.into())
        })?;
        assert_close(&layer.get_weights()?[0].square().sum([0, 1]).sqrt(), &[0.5; 2]);
    }
    Ok(())
}

#[test]
fn adapting_to_batches_equals_adapting_to_the_whole() -> Result<()> {
    let device = device();
    let data = normal([50, 3, 2], 0, &device) * Tensor::new([0.1, 5.0], &device) + 30.0;
    let model = Sequential::on(&device).input([3, 2]).add(Normalization::new());
    assert_close(&model.predict(&data)?, &values(&data));

    let layer = model.get_layer("normalization")?;
    let inside = layer.module::<Normalization>().unwrap();
    inside.adapt_batches(data.split([7, 0, 30, 13], 0).into_iter().map(Ok))?;
    let whole = Normalization::new();
    whole.adapt(&data)?;
    for (batched, whole) in model.get_weights()?.iter().zip(Layer::new(whole).get_weights()?) {
        assert_within(&values(batched), &values(&whole), 1e-4, 0.0, "a statistic");
    }
    let y = model.predict(&data)?;
    assert_within(&values(&y.mean([0, 1])), &[0.0; 2], 0.0, 1e-4, "the mean");
    assert_within(&values(&y.variance([0, 1])), &[1.0; 2], 1e-4, 0.0, "the variance");

    let adapted = weight_bits(&model);
    assert_mentions(
        inside.adapt_batches([Ok(data.clone()), Err(Error::op("load", "no file"))]),
        &["no file"],
    );
    assert_mentions(inside.adapt_batches([Ok(data.clone()), Ok(data.t())]), &["`data`", "[2]", "[3]"]);
    assert_mentions(inside.adapt_batches([]), &["normalization", "at least one sample"]);
    assert_mentions(inside.adapt(&(&data / 0.0)), &["finite"]);
    assert_mentions(inside.adapt(&data.t()), &["f32[2]", "f32[3]"]);
    assert_mentions(Normalization::new().mean(0.0).variance(1.0).adapt(&data), &["was given"]);
    assert!(weight_bits(&model) == adapted);
    Ok(())
}

#[test]
fn the_weights_of_nested_frozen_convolutions_load_into_an_unfrozen_model() -> Result<()> {
    let device = device();
    let model = |seed| {
        let block = || Sequential::on(&device).add(Conv2D::new(2, 2)).add(BatchNormalization::new());
        let middle = Sequential::on(&device).add(block()).add(Conv2D::new(2, 2)).add(block());
        Sequential::on(&device).seeded(seed).input([5, 5, 2]).add(middle).add(BatchNormalization::new())
    };
    let (source, target, x) = (model(1), model(2), noise(&[3, 5, 5, 2], 0, -2.0, 2.0, &device));
    source.call(&x, true)?;
    source.get_layer("sequential/sequential")?.set_trainable(false)?;
    assert!(bits(&target.predict(&x)?) != bits(&source.predict(&x)?));

    target.set_weights(&source.get_weights()?)?;
    assert!(bits(&target.predict(&x)?) == bits(&source.predict(&x)?));
    let paths = |model: &Model| model.weights().into_iter().map(|weight| weight.path).collect::<Vec<_>>();
    assert_eq!(paths(&source), paths(&target));
    Ok(())
}
