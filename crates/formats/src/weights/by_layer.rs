//! The weights of `.h5` files, which go by the order of the model's layers.

use std::collections::HashMap;

use quadrel_core_tensor::{Device, Error, Result, Tensor};
use quadrel_layers::Layer;

use super::fill::{fill, state};
use super::names::expect_same;
use super::{KerasWeight, Outline, match_names};
use crate::hdf5::{Group, Named};

/// `group` is a file's `model_weights`, or the root of one that has only weights. The outline's weights get the names that
/// the file has for them, by which Keras 2.0 orders an optimizer's state.
pub fn read(group: &Group, model: &Layer, outline: &mut Outline) -> Result<()> {
    let mut theirs = Vec::new();
    for name in group.list("layer_names")? {
        let mut arrays = named(&group.group(&name)?)?;
        // The state of TensorFlow's generator is no use to ours.
        arrays.retain(|(name, _)| !name.contains("StateVar"));
        theirs.extend((!arrays.is_empty()).then_some((name, arrays)));
    }
    let mut ours = outline.by_layer(model);
    ours.retain(|(_, weights)| !weights.is_empty());
    if ours.len() != theirs.len() {
        let names: Vec<_> = ours.iter().map(|(layer, _)| layer.name()).collect();
        let missing = names.iter().filter(|name| theirs.iter().all(|(other, _)| other != *name));
        let unexpected = theirs.iter().map(|(name, _)| name).filter(|name| !names.contains(name));
        expect_same(missing.map(String::as_str).collect(), unexpected.map(String::as_str).collect())?;
        return Err(Error::other(format_args!(
            "it has {} layers with weights, but the model has {}",
            theirs.len(),
            ours.len()
        )));
    }
    let paired = ours.iter().zip(&theirs).map(|((layer, weights), (_, arrays))| pair(layer, weights, arrays));
    let mut pairs = paired.collect::<Result<Vec<_>>>()?.concat();
    let mut names = HashMap::new();
    pairs.retain(|(weight, (name, _))| names.insert(weight.variable.id(), name).is_none());
    fill(pairs.into_iter().map(|(weight, (_, stored))| (weight, stored)).collect())?;

    // Theano convolves where everything else correlates.
    if group.text("backend")?.is_some_and(|backend| backend == "theano") {
        for weight in outline.weights.iter().filter(|weight| weight.name.ends_with("kernel")) {
            let spatial: Vec<_> = (0..weight.variable.shape().rank().saturating_sub(2)).collect();
            weight.variable.update(|kernel| kernel.flip(&spatial[..]))?;
        }
    }
    for weight in &mut outline.weights {
        names.get(&weight.variable.id()).inspect(|name| weight.name.clone_from(name));
    }
    Ok(())
}

/// The arrays of a file's `optimizer_weights`.
pub fn optimizer_state(group: &Group, outline: &Outline, device: &Device) -> Result<Vec<(String, Tensor)>> {
    state(named(group)?.iter().map(|(name, stored)| (name.clone(), stored)), outline, device)
}

fn named(group: &Group) -> Result<Vec<Named>> {
    group
        .list("weight_names")?
        .into_iter()
        .map(|name| group.array(&name).map(|stored| (name, stored)))
        .collect()
}

/// A nested model's weights are listed with the trainable ones first, so their order depends on what was frozen when
/// they were saved. Their names do not.
fn pair<'a>(
    layer: &Layer,
    weights: &'a [KerasWeight],
    arrays: &'a [Named],
) -> Result<Vec<(&'a KerasWeight, &'a Named)>> {
    let names: Vec<_> = arrays.iter().map(|(name, _)| &**name).collect();
    if weights.len() != arrays.len() {
        match_names(weights, &names).map_err(|error| error.in_layer(&layer.name()))?;
    }
    let by_name = (!layer.layers().is_empty()).then(|| match_names(weights, &names).ok()).flatten();
    let by_name =
        by_name.map(|positions| weights.iter().zip(positions.into_iter().map(|at| &arrays[at])).collect());
    let firsts: [fn(&KerasWeight) -> bool; 3] = [|it| it.trainable, |it| it.is_learned, |_| true];
    let by_order = firsts.map(|comes_first| {
        let (first, rest): (Vec<_>, Vec<_>) = weights.iter().partition(|weight| comes_first(weight));
        first.into_iter().chain(rest).zip(arrays).collect::<Vec<_>>()
    });
    let mut candidates: Vec<Vec<_>> = by_name.into_iter().chain(by_order).collect();
    let fits = |pairs: &Vec<(&KerasWeight, &Named)>| {
        pairs.iter().all(|(weight, (_, stored))| weight.expect(&stored.shape).is_ok())
    };
    Ok(candidates.swap_remove(candidates.iter().position(fits).unwrap_or(0)))
}
