//! Makes Keras 3 give each layer the masks that it has here.
//!
//! Keras loses a mask in more places than we do. After those, a layer that reads its mask gets it as an argument,
//! computed anew from the input of the `Embedding` or `Masking` layer that made it.

use std::collections::HashMap;

use quadrel_core_tensor::{DType, Result, Spec, TensorId};
use quadrel_layers::builtin::{Masking, Operation};
use quadrel_layers::config::{Value, json};
use quadrel_layers::{Arguments, Config, Configurable, Layer};
use quadrel_models::wiring::Flow;

use super::graph::{Graph, Step, Tap};
use super::writer::disown;
use super::{Family, OWN};

/// `entries` describes each step's layer. One whose mask cannot be spelled out gets our name.
pub fn spell_out(graph: &mut Graph, entries: &mut [Value]) -> Result<()> {
    let mask_of = |graph: &Graph, tap: Tap| graph.flow(tap).and_then(|flow| flow.mask);
    let strips = |step: &Step| step.layer.class_name() == "MultiHeadAttention" && !step.arguments.strip_masks;
    let strippers: Vec<_> = graph.steps.iter().enumerate().filter(|(_, step)| strips(step)).collect();
    let stripped: Vec<_> = strippers
        .iter()
        .flat_map(|(index, step)| step.inputs.iter().map(|&tap| (*index, mask_of(graph, tap))))
        .collect();

    let (mut unsure, mut spelled) = (vec![false; entries.len()], HashMap::new());
    for (index, entry) in entries.iter_mut().enumerate() {
        let step = &graph.steps[index];
        let (family, operands) = (step.family(), step.operands());
        let is_bare = |tap: &Tap| {
            graph.steps[..index]
                .iter()
                .any(|earlier| earlier.arguments.strip_masks && earlier.inputs.contains(tap))
        };
        let masked = (0..operands).filter(|position| !step.arguments.masks.contains(position));
        let masked = masked.filter(|&position| {
            mask_of(graph, step.inputs[position]).is_some() && !is_bare(&step.inputs[position])
        });
        let masked: Vec<_> =
            masked.filter_map(|position| Some((position, mask_of(graph, step.inputs[position])?))).collect();
        let has_legacy_masks = entry[OWN]["options"]["legacy_masks"] == true;
        let is_lost = |&(position, mask): &(usize, TensorId)| {
            step.inputs[position].0.is_some_and(|earlier| unsure[earlier])
                || stripped.iter().any(|&(by, it)| by != index && it == Some(mask))
                || family == Family::Recurrent && operands > 1
                || has_legacy_masks
        };
        let any_lost = masked.iter().any(is_lost);
        unsure[index] = any_lost || may_lose_masks(&step.layer);

        let class = step.layer.class_name();
        let takes_masks = !matches!(family, Family::Merge | Family::Other)
            || matches!(class, "BatchNormalization" | "GlobalAveragePooling1D");
        let reads_masks = matches!(class, "Multiply" | "Maximum" | "Minimum")
            && step.layer.module::<Operation>().is_none()
            || class == "Softmax" && entry["config"]["axis"] != -1;
        if !any_lost || step.arguments.ignore_mask || !(takes_masks || reads_masks) {
            continue;
        }
        for (position, mask) in masked {
            let tap = spelled.get(&mask).map_or_else(|| recomputed(graph, mask), |&known| Ok(known))?;
            spelled.insert(mask, tap);
            match tap.filter(|_| takes_masks) {
                Some(tap) => {
                    graph.steps[index].inputs.push(tap);
                    graph.steps[index].arguments.masks.push(position);
                }
                None => disown(entry),
            }
        }
    }
    Ok(())
}

/// Whether Keras may lose a mask in this layer, or in one inside it.
fn may_lose_masks(layer: &Layer) -> bool {
    let class = layer.class_name();
    Family::of(class) == Family::Recurrent
        || matches!(class, "TimeDistributed" | "Divide")
        || layer.module::<Operation>().is_some()
        || layer
            .layers()
            .iter()
            .any(|inner| inner.class_name() == "MultiHeadAttention" || may_lose_masks(inner))
}

/// Adds the steps that compute a mask, if a layer of this model made it.
fn recomputed(graph: &mut Graph, mask: TensorId) -> Result<Option<Tap>> {
    let carries = |flows: &[Flow]| flows.iter().any(|flow| flow.mask == Some(mask));
    let Some(maker) = graph.steps.iter().find(|step| carries(&step.outputs)) else { return Ok(None) };
    let (name, input, shape) = (maker.name.clone(), maker.inputs[0], maker.outputs[0].spec.shape.clone());
    let masking = maker.layer.module::<Masking>().map(|masking| {
        let mut config = Config::default();
        masking.to_config(&mut config).map(|()| Value::from(config)["mask_value"].take())
    });
    let padding = match masking.transpose()? {
        Some(value) if value.is_number() => value,
        None if maker.layer.class_name() == "Embedding" => json!(0),
        _ => return Ok(None),
    };
    let has_features = maker.layer.class_name() == "Masking";

    let mut add = |operation: Operation, suffix: &str, input: Tap, rank: usize| {
        let outputs = vec![Flow { spec: Spec::new(&shape[..rank], DType::Bool), mask: None }];
        let (name, layer) = (format!("{name}_{suffix}"), Layer::new(operation));
        graph.steps.push(Step { name, layer, inputs: vec![input], arguments: Arguments::default(), outputs });
        (Some(graph.steps.len() - 1), 0)
    };
    let differs = Operation::new("NotEqual")?.with("x1", Operation::input(0))?.with("x2", padding)?;
    if !has_features {
        return Ok(Some(add(differs, "mask", input, shape.rank() - 1)));
    }
    let differs = add(differs, "differs", input, shape.rank());
    let any = Operation::new("Any")?.with("x", Operation::input(0))?.with("axis", json!(-1))?;
    Ok(Some(add(any, "mask", differs, shape.rank() - 1)))
}
