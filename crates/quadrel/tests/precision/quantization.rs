use quadrel::prelude::*;

use crate::support::{assert_close, assert_mentions, bits, device, normal, values, weight_bits};
use crate::{error, reloaded};

fn transformer(device: &Device) -> Result<Model> {
    Model::functional(device, |g| {
        let x = g.input_of([7], DType::I32).apply(Embedding::new(50, 40).seeded(1));
        let x = x.apply(MultiHeadAttention::new(2, 18).seeded(2));
        let x =
            x.apply(EinsumDense::new("abc,ecd->abde", [None, Some(3), Some(12)]).bias_axes("e").seeded(3));
        x.apply(Flatten::new()).apply(Dense::new(33).seeded(4))
    })
}

fn tokens(device: &Device) -> Tensor {
    Tensor::arange(21, device).reshape([3, 7]) * 2
}

#[test]
fn a_dense_layer_rounds_its_kernel_and_its_input_as_keras_does() -> Result<()> {
    let device = device();
    let mut model = Sequential::on(&device).input([3]).add(Dense::new(2));
    let kernel = Tensor::new([[0.9, -0.3], [0.26, 0.1], [-2.0, 0.2]], &device);
    model.set_weights(&[kernel, Tensor::new([0.5, 0.0], &device)])?;
    model.quantize()?;

    let [codes, scales, _] = &model.get_weights()?[..] else { panic!("three weights") };
    assert_eq!(codes.to_vec::<i8>()?, [57, -127, 17, 42, -127, 85]);
    assert_close(scales, &[63.5, 127.0 / 0.3]);
    // The input becomes [32, -127, 95], in 127ths of 4.
    let want = [
        (32.0 * 57.0 - 127.0 * 17.0 - 95.0 * 127.0) / 63.5,
        (-32.0 * 127.0 - 127.0 * 42.0 + 95.0 * 85.0) * 0.3 / 127.0,
    ];
    let x = Tensor::new([[1.0, -4.0, 3.0]], &device);
    assert_close(&model.predict(&x)?, &[want[0] * 4.0 / 127.0 + 0.5, want[1] * 4.0 / 127.0]);
    assert_close(
        &grad(&x, |x| Ok(model.apply(x)?.slice((.., 0)).sum(..)))?,
        &[57.0 / 63.5, 17.0 / 63.5, -2.0],
    );
    Ok(())
}

#[test]
fn a_quantized_model_is_near_a_quarter_of_the_size_and_survives_files_clones_and_moves() -> Result<()> {
    let device = device();
    let (mut model, x) = (transformer(&device)?, tokens(&device));
    let (exact, before) = (model.apply(&x)?, device.memory().live_bytes);
    model.quantize()?;
    assert!(device.memory().live_bytes < before * 3 / 10, "{:?} of {before}", device.memory());

    let rounded = model.predict(&x)?;
    assert!((1e-4..0.04).contains(&error(&rounded, &exact)), "{}", error(&rounded, &exact));
    assert!(error(&model.apply(&x)?, &rounded) < 1e-6, "eager");
    let mut again = model.clone();
    again.quantize()?;
    for copy in [reloaded(&model)?, again, model.to_device(&Device::new(Cpu::default()))?.to_device(&device)?]
    {
        assert_eq!((weight_bits(&copy), bits(&copy.predict(&x)?)), (weight_bits(&model), bits(&rounded)));
    }
    drop((x, exact, rounded));
    model.dispose()?;
    assert_eq!(device.memory().live_bytes, 0);
    Ok(())
}

#[test]
fn what_is_not_quantized_goes_on_training() -> Result<()> {
    let device = device();
    let (mut model, x, y) = (transformer(&device)?, tokens(&device), Tensor::ones([3, 33], &device));
    model.compile(Adam::new(0.02), MeanSquaredError::new())?;
    model.train_on_batch(&x, &y)?;
    model.quantize()?;
    let (before, first) = (weight_bits(&model), model.train_on_batch(&x, &y)?.loss);
    let mut model = reloaded(&model)?;
    (0..20).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    assert!(model.train_on_batch(&x, &y)?.loss < first / 2.0);
    for (weight, before) in model.weights().iter().zip(before) {
        assert_eq!(weight.trainable, weight.path.ends_with("bias"));
        assert!(weight.trainable || bits(&weight.variable.value()) == before, "{}", weight.path);
    }
    Ok(())
}

#[test]
fn tied_weights_stay_tied_and_other_owners_keep_their_floats() -> Result<()> {
    let (device, table) = (device(), Weight::default());
    let embedding = Embedding::new(40, 40).embeddings(table.share()).seeded(1);
    let mut model = Sequential::on(&device)
        .input_of([7], DType::I32)
        .add(&embedding)
        .add(Dense::new(40).kernel(table.share()));
    let x = tokens(&device) / 2;
    let exact = model.predict(&x)?;
    model.quantize()?;
    assert_eq!(model.weights().len(), 3);
    assert!(error(&model.predict(&x)?, &exact) < 0.02 && !table.is_quantized());
    assert_eq!(bits(&reloaded(&model)?.predict(&x)?), bits(&model.predict(&x)?));
    Ok(())
}

#[test]
fn a_model_that_does_not_say_what_it_takes_is_saved_quantized_too() -> Result<()> {
    let device = device();
    let (mut model, x) =
        (Model::new(TimeDistributed::new(Dense::new(4)), &device), normal([2, 3, 5], 0, &device));
    model.predict(&x)?;
    model.quantize()?;
    assert_eq!(bits(&reloaded(&reloaded(&model)?)?.predict(&x)?), bits(&model.predict(&x)?));
    Ok(())
}

#[test]
fn rows_of_zeros_give_the_bias_and_a_nan_stays_in_its_row() -> Result<()> {
    let device = device();
    let mut model = Sequential::on(&device).input([40]).add(Dense::new(40));
    model.quantize()?;
    let x = normal([3, 40], 0, &device) * Tensor::new([[0.0], [f32::NAN], [1.0]], &device);
    let y = values(&model.predict(x)?);
    assert!(
        y[..40] == [0.0; 40]
            && y[40..80].iter().all(|it| it.is_nan())
            && y[80..].iter().all(|it| it.is_finite())
    );
    Ok(())
}

#[test]
fn what_cannot_be_quantized_or_hold_codes_says_so() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    assert_mentions(Sequential::on(&device).add(Dense::new(2)).quantize(), &["quantize", "built"]);
    let mut model = Sequential::on(&device).input([3]).add(Dense::new(2));
    let floats = (*model).clone();
    floats.save_weights(folder.path().join("floats.weights.h5"))?;
    model.quantize()?;
    model.save_weights(folder.path().join("codes.weights.h5"))?;
    assert_mentions(model.save(folder.path().join("model.json")), &["kernel", "quantized"]);
    assert_mentions(model.load_weights(folder.path().join("floats.weights.h5")), &["dense/vars/2"]);
    assert_mentions(floats.load_weights(folder.path().join("codes.weights.h5")), &["dense/vars/2"]);
    Ok(())
}
