use proptest::prelude::*;
use quadrel::prelude::*;

use super::{check_that_shapes_foretell, on_zeros};
use crate::harness::{Masked, check};
use crate::support::{assert_close, assert_mentions, bits, device, normal, seeded, values};

#[test]
#[rustfmt::skip]
fn attention_with_heads() {
    check([
        case!(MultiHeadAttention::new(2, 3).use_causal_mask(true), [2, 4, 3] => [2, 4, 3]).masked([0]).gives_mask(),
        case!(MultiHeadAttention::new(2, 3).value_dim(2).output_shape([5]).dropout(0.3), [2, 4, 3], [2, 5, 2], [2, 5, 4] => [2, 4, 5]).masked([0, 1]).gives_mask(),
        case!(MultiHeadAttention::new(2, 3).return_attention_scores(true), [2, 4, 3], [2, 5, 2], [2, 4, 5] => [2, 4, 3], [2, 2, 4, 5]).input(2, |x| x.greater(0.0)).gives_mask(),
        case!(MultiHeadAttention::new(2, 3).attention_axes(1).use_gate(true), [2, 4, 2, 3] => [2, 4, 2, 3]).masked([0]).gives_mask(),
        case!(GroupedQueryAttention::new(3, 4, 2).sliding_window(2), [2, 4, 3], [2, 5, 2] => [2, 4, 3]).masked([1]),
    ]);
}

#[test]
#[rustfmt::skip]
fn attention_without_projections() {
    check([
        case!(Attention::new().use_scale(true).use_causal_mask(true).dropout(0.3), [2, 4, 3], [2, 5, 3] => [2, 4, 3]).masked([0, 1]).gives_mask(),
        case!(Attention::new().score_mode(ScoreMode::Concat).return_attention_scores(true), [2, 4, 3], [2, 5, 2], [2, 5, 3] => [2, 4, 2], [2, 4, 5]).masked([1]),
        case!(AdditiveAttention::new().dropout(0.3), [2, 4, 3], [2, 5, 3] => [2, 4, 3]).masked([0, 1]).gives_mask(),
    ]);
}

#[test]
fn training_memory_is_linear_in_the_length_whatever_the_masks() -> Result<()> {
    let layers: [fn() -> Layer; 3] = [
        || MultiHeadAttention::new(2, 4).into(),
        || GroupedQueryAttention::new(4, 2, 1).use_causal_mask(true).dropout(0.1).into(),
        || Attention::new().use_scale(true).use_causal_mask(true).into(),
    ];
    for layer in layers {
        let bytes = |steps: usize| {
            let device = device();
            let mut model = Sequential::on(&device).add(Masking::new()).add(layer());
            model.compile(SGD::default(), MeanSquaredError::new())?;
            let x = normal([1, steps, 4], 0, &device);
            model.train_on_batch(&x, &x).map(|_| device.memory().cached_bytes)
        };
        let (short, long) = (bytes(256)?, bytes(1024)?);
        assert!(long < 5 * short, "{short} bytes grew to {long}");
    }
    Ok(())
}

#[test]
fn a_kernel_is_initialized_for_all_its_inputs_and_outputs() -> Result<()> {
    let model = Sequential::on(&device()).seeded(1).input([2, 32]).add(MultiHeadAttention::new(8, 8));
    for kernel in model.get_weights()?.iter().step_by(2) {
        let share = values(&kernel.abs().max(..))[0] / (6.0f64 / (32.0 + 64.0)).sqrt();
        assert!((0.98..1.0001).contains(&share), "{share} of Glorot's limit");
    }
    Ok(())
}

#[test]
fn calls_of_one_layer_differ_only_in_their_arguments() -> Result<()> {
    let (device, attention) = (device(), Layer::new(MultiHeadAttention::new(2, 3)));
    let causal = Arguments { use_causal_mask: true, ..Arguments::default() };
    let model = Model::functional(&device, |g| {
        let x = g.input([4, 3]);
        g.group([x.apply(&attention), x.apply_with(&attention, causal)])
    })?;
    let outputs = model.predict_all(normal([2, 4, 3], 0, &device))?;
    assert_eq!(model.weights().len(), 8);
    assert_close(&outputs[0].slice((.., -1)), &values(&outputs[1].slice((.., -1))));
    assert_ne!(bits(&outputs[0].slice((.., 0))), bits(&outputs[1].slice((.., 0))));
    Ok(())
}

#[test]
fn with_a_cache_a_sequence_in_parts_gives_what_it_gives_at_once() -> Result<()> {
    let layers: [fn(Option<usize>) -> Layer; 2] = [
        |capacity| {
            capacity
                .into_iter()
                .fold(MultiHeadAttention::new(2, 3).use_causal_mask(true), MultiHeadAttention::cache_capacity)
                .into()
        },
        |capacity| {
            let layer =
                GroupedQueryAttention::new(3, 4, 2).use_causal_mask(true).sliding_window(3).dropout(0.1);
            capacity.into_iter().fold(layer, GroupedQueryAttention::cache_capacity).into()
        },
    ];
    let device = device();
    // The second sample begins with padding, whose own outputs mean nothing.
    let kept = Tensor::arange(9, &device).greater_equal(Tensor::new([[0], [2]], &device)).expand_dims(-1);
    let x = kept.select(normal([2, 9, 4], 0, &device), 0.0);
    for layer in layers {
        let [plain, cached] =
            [None, Some(20)].map(|it| Sequential::on(&device).seeded(1).add(Masking::new()).add(layer(it)));
        let want = values(&kept.select(plain.predict(&x)?, 0.0));
        for cuts in [&[3, 1, 1, 1, 1, 2][..], &[1, 8]] {
            let parts =
                x.split(cuts, 1).iter().map(|part| cached.predict(part)).collect::<Result<Vec<_>>>()?;
            assert_close(&kept.select(Tensor::concat(parts, 1)?, 0.0), &want);
            cached.reset_states()?;
        }
    }
    Ok(())
}

#[test]
fn a_cache_is_cloned_and_survives_a_call_that_does_not_fit() -> Result<()> {
    let device = device();
    let layer = || MultiHeadAttention::new(2, 3).use_causal_mask(true).cache_capacity(4);
    let (model, x) = (Sequential::on(&device).add(layer()).add(layer()), normal([1, 4, 4], 0, &device));
    let want = values(&model.predict(&x)?.slice((.., 3..)));
    model.reset_states()?;
    model.predict(x.slice((.., ..3)))?;

    let clone = model.clone();
    assert_mentions(model.predict(x.slice((.., ..2))), &["index 4", "length 4"]);
    for model in [model, clone] {
        assert_close(&model.predict(x.slice((.., 3..)))?, &want);
    }
    Ok(())
}

#[test]
fn mistakes_name_the_layer_the_option_and_the_values() {
    let device = device();
    let fails =
        |layer, shapes: &[&[usize]], parts: &[&str]| assert_mentions(on_zeros(layer, shapes, &device), parts);
    let (x, heads): (&[usize], _) = (&[2, 4, 3], || MultiHeadAttention::new(2, 3));
    fails(MultiHeadAttention::new(0, 3).into(), &[x], &["multi_head_attention", "num_heads", "0"]);
    fails(
        GroupedQueryAttention::new(3, 4, 3).into(),
        &[x],
        &["num_key_value_heads", "4 query heads", "got 3"],
    );
    fails(heads().attention_axes(-1).into(), &[x], &["attention_axes", "[2, 4, 3]", "[-1]"]);
    fails(heads().use_causal_mask(true).into(), &[&[2, 4, 4, 3]], &["use_causal_mask", "1 axis", "got 2"]);
    fails(heads().cache_capacity(0).into(), &[x], &["cache_capacity", "0"]);
    fails(heads().cache_capacity(9).into(), &[&[2, 4, 4, 3]], &["cache_capacity", "1 axis", "got 2"]);
    fails(heads().dropout(1.0).into(), &[x], &["dropout", "less than 1"]);
    fails(heads().into(), &[x, &[3, 4, 3]], &["value", "[2, 4, 3]", "[3, 4, 3]"]);
    fails(heads().into(), &[x, x, &[2, 5, 3]], &["key", "[2, 5, 3]"]);
    fails(heads().into(), &[x; 4], &["inputs", "4 tensors"]);
    fails(Attention::new().into(), &[x, &[2, 4, 5]], &["attention", "key", "features", "[2, 4, 5]"]);
    let inputs = [Tensor::zeros(x, &device), Tensor::full([2, 4, 5], true, &device)];
    assert_mentions(Layer::new(heads()).apply(inputs), &["attention_mask", "[2, 2, 4, 4]", "[2, 4, 5]"]);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn random_configs_never_panic(
        kind in 0..4,
        sizes in prop::array::uniform4(prop_oneof![1 => Just(0), 20 => 1..3usize, 1 => Just(usize::MAX)]),
        flags in any::<[bool; 7]>(),
        axes in prop::collection::vec(-4..4isize, 0..3),
        rate in prop::sample::select(vec![0.0, 0.0, 0.5, 0.5, -1.0]),
        shapes in prop::collection::vec(prop::collection::vec(prop_oneof![20 => Just(2), 1 => 0..4usize], 2..5), 1..4),
        mask_rank in 0..5usize,
    ) {
        let [causal, scores] = [flags[0], flags[1]];
        let heads = MultiHeadAttention::new(sizes[0], sizes[1]).value_dim(sizes[2]).output_shape([sizes[3]]);
        let layer: Layer = match kind {
            0 => (if flags[2] { heads.attention_axes(axes) } else { heads })
                .use_causal_mask(causal).return_attention_scores(scores).dropout(rate).into(),
            1 => GroupedQueryAttention::new(sizes[0], sizes[1], sizes[2]).sliding_window(sizes[3]).use_gate(flags[2])
                .use_causal_mask(causal).return_attention_scores(scores).dropout(rate).into(),
            2 => Attention::new().use_causal_mask(causal).return_attention_scores(scores).dropout(rate).into(),
            _ => AdditiveAttention::new().use_causal_mask(causal).return_attention_scores(scores).into(),
        };
        let device = device();
        let mut inputs: Vec<_> = shapes.iter().map(|shape| Tensor::ones(&shape[..], &device)).collect();
        let mask = |x: &Tensor| Tensor::full(&x.shape()[..mask_rank.clamp(1, x.rank())], flags[3], &device);
        let masks = inputs.iter().map(|x| flags[4].then(|| mask(x))).collect();
        inputs.extend(flags[5].then(|| Tensor::full(vec![2; mask_rank], true, &device)));
        check_that_shapes_foretell(&Layer::new(Masked { layer, masks }), &inputs, flags[6]);
    }
}
