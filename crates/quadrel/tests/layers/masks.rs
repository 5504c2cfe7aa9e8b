//! How masks and extra losses travel.

use quadrel::prelude::*;

use crate::support::{assert_close, assert_mentions, bits, device, values};

fn tokens(device: &Device) -> Tensor {
    Tensor::new([[3, 1, 0], [2, 0, 0]], device)
}

fn embedding() -> Embedding {
    Embedding::new(4, 2).mask_zero(true)
}

const KEPT: [f64; 6] = [1.0, 1.0, 0.0, 1.0, 0.0, 0.0];

fn mask_of(layer: &Layer, x: &Tensor) -> Result<Option<Vec<f64>>> {
    Ok(layer.pass(x, false)?.masks[0].as_ref().map(values))
}

#[derive(Module)]
struct Encoder {
    embedding: Embedding,
    head: Layer,
}

impl Forward for Encoder {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let vectors = call.apply(&self.embedding, call.all_inputs())?;
        call.apply_all(&self.head, vectors)
    }
}

#[test]
fn a_mask_passes_through_sublayers_and_nested_models() -> Result<()> {
    let device = device();
    let inner = Sequential::on(&device).add(Dropout::new(0.5)).add(Sequential::on(&device));
    let graph = Model::functional(&device, |g| {
        let x = g.input([3, 2]);
        (x.apply(inner) * 2.0 + x.apply(Dense::new(2))).apply(LayerNormalization::new())
    })?;
    let model = Sequential::on(&device).add(Encoder { embedding: embedding(), head: graph.into() });
    assert_eq!(mask_of(&model, &tokens(&device))?, Some(KEPT.into()));

    let pooled = model.add(GlobalAveragePooling1D::new());
    let first = pooled.get_layer("encoder")?.apply(tokens(&device))?.slice((0, ..2));
    assert_close(&pooled.predict(tokens(&device))?.slice(0), &values(&first.mean(0)));
    Ok(())
}

#[test]
fn a_layer_that_returns_its_input_unmasked_leaves_that_input_its_mask() -> Result<()> {
    let device = device();
    let model = Model::functional(&device, |g| {
        let x = g.input_of([3], DType::I32).apply(embedding());
        g.group([x.apply(Cropping1D::new(0)), x.apply(Identity::new()), x])
    })?;
    let tape = Tape::start();
    let pass = model.pass(tokens(&device), true)?;
    assert_eq!(pass.masks.iter().map(Option::is_some).collect::<Vec<_>>(), [false, true, true]);

    let gradient = tape.gradients(&pass.outputs[0].sum(..), model.trainable_variables())?.remove(0);
    assert_close(&gradient.slice((.., 0)), &[3.0, 1.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_mask_does_not_hide_the_logits_from_a_loss() -> Result<()> {
    let device = device();
    let model =
        Sequential::on(&device).add(embedding()).add(Dense::new(3)).add(Softmax::new()).add(Identity::new());
    let _tape = Tape::start();
    let pass = model.pass(tokens(&device), true)?;
    assert!(pass.masks[0].is_some() && pass.outputs[0].softmax_logits().is_some());
    Ok(())
}

#[test]
fn a_mask_must_be_bools_on_the_leading_axes() {
    let device = device();
    let apply =
        |lambda: Lambda| Sequential::on(&device).add(embedding()).add(lambda).predict(tokens(&device));
    assert_mentions(
        apply(Lambda::new(|x| x.sum(1)).keep_mask()),
        &["lambda`", "`mask`", "[2, 2]", "bool[2, 3]"],
    );
    assert_mentions(apply(Lambda::new(|x| -x).mask(|x, _| Some(x.sum(2)))), &["lambda`", "f32[2, 3]"]);
}

#[test]
fn padding_may_be_nan_and_may_fill_a_sequence() -> Result<()> {
    let device = device();
    let x = Tensor::new([[[1.0], [f32::NAN], [3.0]], [[f32::NAN]; 3]], &device);
    let model =
        Sequential::on(&device).add(Masking::new().mask_value(f32::NAN)).add(GlobalAveragePooling1D::new());
    assert_close(&model.predict(x)?, &[2.0, 0.0]);
    Ok(())
}

#[test]
fn losses_are_added_for_each_application_and_once_for_each_trainable_weight() -> Result<()> {
    let device = device();
    let shared = Dense::new(2).kernel_initializer(Init::Ones).kernel_regularizer(L2::new(0.5));
    let shared = shared.activity_regularizer(|y: &Tensor| y.max(..));
    let tied = Dense::new(2).kernel(shared.weight("kernel")?);
    let adding = Lambda::of_call(|call| {
        let [x] = call.inputs()?;
        call.add_loss(x * 100.0).map(|()| x.clone().into())
    });
    let model =
        Sequential::on(&device).add(&shared).add(Sequential::on(&device).add(&shared).add(tied)).add(adding);
    let x = Tensor::ones([4, 2], &device);
    let losses = |layer: &Layer| {
        Ok::<_, Error>(layer.pass(&x, true)?.losses.iter().flat_map(values).collect::<Vec<_>>())
    };

    assert_eq!(losses(&model)?, [0.5, 1.0, 6400.0, 2.0]);
    assert_eq!(losses(&model.clone())?, losses(&model)?);
    assert_eq!(bits(&model.pass(&x, false)?.outputs[0]), bits(&model.predict(&x)?));
    shared.set_trainable(false)?;
    assert_eq!(losses(&model)?, [0.5, 1.0, 6400.0]);
    Ok(())
}
