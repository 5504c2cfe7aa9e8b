use std::fs;

use quadrel::formats::{Safetensors, npy};
use quadrel::prelude::*;

use crate::support::{assert_mentions, assert_within, bits, device, values, weight_bits};

const WEIGHTS: &[u8] = include_bytes!("pytorch/model.safetensors");

/// What `pytorch/make.py` builds.
fn network(device: &Device) -> Result<(Model, Safetensors)> {
    let model = Model::functional(device, |g| {
        let lstm = || Bidirectional::new(LSTM::new(3).return_sequences(true));
        let memory = g
            .input([4, 4, 4])
            .apply(Conv2D::new(6, [2, 3]).groups(2).named("0"))
            .apply(BatchNormalization::new().epsilon(1e-5).named("1"))
            .apply(PReLU::new().shared_axes([1, 2]).named("2"))
            .apply(DepthwiseConv2D::new([2, 1]).depth_multiplier(2).named("3"))
            .apply(Conv2DTranspose::new(4, [1, 2]).named("4"))
            .apply(GroupNormalization::new().groups(2).epsilon(1e-5).named("5"))
            .apply(Reshape::new([6, 4]))
            .apply(lstm().named("first"))
            .apply(lstm().named("second"))
            .apply(GRU::new(5).return_sequences(true));
        let steps = memory.apply(SimpleRNN::new(4).return_sequences(true).named("rnn"));
        let steps = steps.apply(LayerNormalization::new().epsilon(1e-5).named("norm"));
        let steps = steps + steps.apply(MultiHeadAttention::new(2, 2).named("attention"));
        (steps + g.group([steps, memory]).apply(MultiHeadAttention::new(2, 2).named("cross")))
            .apply(Dense::new(3))
    })?;
    let format =
        Safetensors::pytorch().rename("first", "lstm").rename("second", "lstm.l1").rename("dense", "head");
    Ok((model, (0..6).fold(format, |format, at| format.rename(&at.to_string(), &format!("features.{at}")))))
}

#[test]
fn pytorch_s_weights_give_pytorch_s_output_and_are_saved_in_its_layout() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let ((model, format), (copy, _)) = (network(&device)?, network(&device)?);
    format.load_bytes(&model, WEIGHTS)?;
    let x = npy::read(&include_bytes!("pytorch/x.npy")[..])?.to_tensor(&device)?;
    let y = npy::read(&include_bytes!("pytorch/y.npy")[..])?.to_tensor(&device)?;
    assert_within(&values(&model.predict(&x)?), &values(&y), 1e-4, 1e-4, "output");

    let path = folder.path().join("model.safetensors");
    format.save(&model, &path)?;
    format.load(&copy, &path)?;
    assert_eq!(weight_bits(&copy), weight_bits(&model));
    Ok(())
}

#[test]
fn a_load_that_fails_changes_nothing_and_says_why() -> Result<()> {
    let device = device();
    let (model, format) = network(&device)?;
    let (before, memory) = (weight_bits(&model), device.memory().tensors);

    let misnamed = format.clone().rename("norm", "layer_norm");
    assert_mentions(
        misnamed.load_bytes(&model, WEIGHTS),
        &["missing", "layer_norm.weight", "unexpected", "\"norm.bias\""],
    );
    let misshapen = format.clone().rename("dense/bias", "norm.bias").partial(true);
    assert_mentions(misshapen.load_bytes(&model, WEIGHTS), &["norm.bias", "[3]", "[4]"]);
    assert_mentions(format.clone().rename("nrom", "norm").load_bytes(&model, WEIGHTS), &["rename", "nrom"]);
    let sizes = [WEIGHTS.len(), WEIGHTS.len() - 1].map(|it| it.to_string());
    assert_mentions(format.load_bytes(&model, &WEIGHTS[..WEIGHTS.len() - 1]), &[&sizes[0], &sizes[1]]);
    for len in [0, 7, 8, 100] {
        assert!(format.load_bytes(&model, &WEIGHTS[..len]).is_err());
    }
    assert_eq!((weight_bits(&model), device.memory().tensors), (before.clone(), memory));

    let unmatched = misnamed.partial(true).load_bytes(&model, WEIGHTS)?;
    assert_eq!(unmatched.missing, ["layer_norm.weight", "layer_norm.bias"]);
    assert_eq!(unmatched.unexpected, ["norm.bias", "norm.weight"]);
    assert_ne!(weight_bits(&model), before);
    Ok(())
}

#[test]
fn tied_weights_are_stored_once_and_found_under_either_name() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let tied = || {
        let kernel = Weight::default();
        let dense = || Dense::new(40).use_bias(false).kernel(kernel.share());
        Sequential::on(&device).input([40]).add(dense().named("a")).add(dense().named("b"))
    };
    let (model, path) = (tied(), folder.path().join("tied.safetensors"));
    Safetensors::new().save(&model, &path)?;
    assert!(fs::metadata(&path)?.len() < 40 * 40 * 4 + 200);

    for format in [Safetensors::new(), Safetensors::new().rename("a", "other").rename("b", "a")] {
        let copy = tied();
        format.load(&copy, &path)?;
        assert_eq!(bits(&copy.get_weights()?[0]), bits(&model.get_weights()?[0]));
    }
    Ok(())
}

#[test]
fn the_layers_that_pytorch_builds_from_others_come_back_as_they_were() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let build = || {
        Sequential::on(&device)
            .input([5])
            .add(Embedding::new(7, 4))
            .add(SeparableConv1D::new(6, 2).depth_multiplier(2))
            .add(GroupedQueryAttention::new(3, 4, 2))
    };
    let (model, copy, path) = (build(), build(), folder.path().join("model.safetensors"));
    Safetensors::pytorch().save(&model, &path)?;
    Safetensors::pytorch().load(&copy, &path)?;
    assert_eq!(weight_bits(&copy), weight_bits(&model));

    let gru = Sequential::on(&device).input([2, 2]).add(GRU::new(2).reset_after(false));
    assert_mentions(Safetensors::pytorch().save(&gru, &path), &["gru", "reset_after"]);
    Ok(())
}

#[test]
fn patterns_rename_transpose_and_ignore_numbered_layers() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let build = |names: &[&str]| {
        let dense = |name| Dense::new(3).bias_initializer(Init::GlorotUniform).named(name);
        names.iter().fold(Sequential::on(&device).input([3]), |model, name| model.add(dense(name)))
    };
    let (stored, path) = (build(&["h.0.fc", "h.12.fc", "h.12.fc2"]), folder.path().join("model.safetensors"));
    Safetensors::pytorch().save(&stored, &path)?;

    let (model, renamed) = (build(&["block0", "block12"]), Safetensors::pytorch().rename("block*", "h.*.fc"));
    assert_mentions(renamed.clone().ignore("h.*.fc").load(&model, &path), &["unexpected", "h.12.fc2.bias"]);
    let format = renamed.ignore("h.*.fc2").transposed("h.12");
    format.load(&model, &path)?;
    let mut want = stored.get_weights()?[..4].to_vec();
    want[2] = want[2].t();
    assert_eq!(weight_bits(&model), want.iter().map(bits).collect::<Vec<_>>());

    format.save(&model, &path)?;
    let back = build(&["h.0.fc", "h.12.fc"]);
    Safetensors::pytorch().load(&back, &path)?;
    assert_eq!(weight_bits(&back), weight_bits(&stored)[..4]);
    assert_mentions(format.transposed("h.1").load(&model, &path), &["transposed", "h.1"]);
    Ok(())
}

#[test]
fn halves_and_codes_are_saved_at_their_size_and_nothing_overflows_in_silence() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (path, build) =
        (folder.path().join("w.safetensors"), || Sequential::on(&device).input([64]).add(Dense::new(64)));
    let (mut model, mut other) = (build(), build());
    for dtype in [DType::F16, DType::BF16] {
        Safetensors::new().floats_as(dtype).save(&model, &path)?;
        Safetensors::new().load(&other, &path)?;
        assert!(path.metadata()?.len() < 9000);
        assert_eq!(bits(&other.get_weights()?[0]), bits(&model.get_weights()?[0].cast(dtype)));
    }
    other.set_weights(&[Tensor::full([64, 64], 7e4, &device), Tensor::zeros([64], &device)])?;
    assert_mentions(Safetensors::new().floats_as(DType::F16).save(&other, &path), &["dense/kernel", "f16"]);

    [&mut *model, &mut *other].into_iter().try_for_each(Model::quantize)?;
    Safetensors::new().save(&model, &path)?;
    Safetensors::new().load(&other, &path)?;
    assert!(path.metadata()?.len() < 5000);
    assert_eq!(weight_bits(&other), weight_bits(&model));
    Ok(())
}
