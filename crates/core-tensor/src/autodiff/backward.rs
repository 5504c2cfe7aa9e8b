//! The walk back along a tape.

use std::rc::Rc;

use quadrel_graph::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{GradientSource, Record, Rule, rules};
use crate::Tensor;

/// What has reached a value from the loss.
#[derive(Clone)]
enum Flow {
    Gradient(Tensor),
    /// Every path so far passes through this operation, which has no gradient.
    Blocked(String),
}

#[derive(Default)]
struct Flows(FxHashMap<u64, Flow>);

impl Flows {
    fn add(&mut self, id: u64, flow: Flow) {
        // A blocked path contributes the true derivative almost everywhere, zero, so any open one outranks it.
        let total = match (self.0.remove(&id), flow) {
            (Some(Flow::Gradient(earlier)), Flow::Gradient(gradient)) => Flow::Gradient(earlier + gradient),
            (Some(earlier @ Flow::Gradient(_)), _) => earlier,
            (_, flow) => flow,
        };
        self.0.insert(id, total);
    }
}

pub fn gradients(records: Vec<Rc<Record>>, loss: &Tensor, sources: &[GradientSource]) -> Result<Vec<Tensor>> {
    loss.check()?;
    if loss.count() != 1 || !loss.dtype().is_float() {
        return Err(Error::argument(
            "loss",
            "a single float, such as `sum(..)` or `mean(..)` gives",
            loss.spec(),
        ));
    }
    if let Some(source) = sources.iter().find(|source| !source.spec.dtype.is_float()) {
        return Err(Error::argument("sources", "floats, since only they have gradients", &source.spec));
    }

    let wanted: FxHashSet<u64> = sources.iter().map(|source| source.id).collect();
    let mut varying = wanted.clone();
    for record in &records {
        if record.bypassed.get() && wanted.contains(&record.output.id) {
            let got = "probabilities that a loss went around, to their logits; pass it `probabilities * 1.0` instead";
            return Err(Error::argument("sources", "values that the loss was computed from", got));
        }
        let reads_source = matches!(record.rule, Rule::Read(variable) if wanted.contains(&variable.0));
        if reads_source || record.inputs.iter().any(|input| varying.contains(&input.id)) {
            varying.insert(record.output.id);
        }
    }

    let mut flows = Flows::default();
    flows.add(loss.id, Flow::Gradient(loss.ones_like()));
    // By value, so that each record's tensors are freed as soon as the walk has passed it.
    for record in records.into_iter().rev() {
        let id = record.output.id;
        let flow = if wanted.contains(&id) { flows.0.get(&id).cloned() } else { flows.0.remove(&id) };
        if let Some(flow) = flow {
            propagate(&record, flow, &varying, &mut flows)?;
        }
    }

    let result = |(index, source): (usize, &GradientSource)| match flows.0.get(&source.id) {
        Some(Flow::Gradient(gradient)) => gradient.check().map(|()| gradient.clone()),
        Some(Flow::Blocked(op)) => Err(Error::NoGradient { index, op: op.clone() }),
        None => Ok(Tensor::zeros(&source.spec.shape, &source.device).cast(source.spec.dtype)),
    };
    sources.iter().enumerate().map(result).collect()
}

fn propagate(record: &Record, flow: Flow, varying: &FxHashSet<u64>, flows: &mut Flows) -> Result<()> {
    let Record { rule, inputs, output, .. } = record;
    let varying_inputs = inputs.iter().enumerate().filter(|(_, input)| varying.contains(&input.id));
    match (rule, &flow) {
        (Rule::Read(variable), _) => flows.add(variable.0, flow),
        (Rule::Op(op), Flow::Gradient(dy)) => {
            for (index, input) in varying_inputs {
                let gradient =
                    input.dtype().is_float().then(|| rules::gradient(op, inputs, index, output, dy));
                flows.add(
                    input.id,
                    gradient.flatten().map_or_else(|| Flow::Blocked(op.to_string()), Flow::Gradient),
                );
            }
        }
        (Rule::Custom(backward), Flow::Gradient(dy)) => {
            let gradients = backward(dy);
            for (index, input) in varying_inputs {
                if gradients[index].spec != input.spec {
                    let wanted = format_args!("a gradient like input {index}, {}", input.spec);
                    return Err(Error::argument("custom_gradient", wanted, &gradients[index].spec));
                }
                flows.add(input.id, Flow::Gradient(gradients[index].clone()));
            }
        }
        // The operation to name is the one that first turned floats into something else.
        (Rule::Op(op), Flow::Blocked(_)) if !output.dtype().is_float() => {
            for (_, input) in varying_inputs {
                flows.add(
                    input.id,
                    if input.dtype().is_float() { Flow::Blocked(op.to_string()) } else { flow.clone() },
                );
            }
        }
        (_, Flow::Blocked(_)) => varying_inputs.for_each(|(_, input)| flows.add(input.id, flow.clone())),
    }
    Ok(())
}
