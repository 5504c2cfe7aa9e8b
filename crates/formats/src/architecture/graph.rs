//! A model's wiring as Keras would see it.

use std::collections::HashMap;

use quadrel_core_tensor::DType;
use quadrel_layers::{Arguments, IntoLayer, Layer};
use quadrel_models::wiring::{Container, Flow, Port};

use super::Family;

/// One output of a step, or with `None` one of the model's inputs.
pub type Tap = (Option<usize>, usize);

/// One call of a layer.
pub struct Step {
    pub name: String,
    pub layer: Layer,
    pub inputs: Vec<Tap>,
    pub arguments: Arguments,
    /// Empty if the model's inputs are not known.
    pub outputs: Vec<Flow>,
}

pub struct Graph {
    /// Empty if they are not known.
    pub inputs: Vec<Flow>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Tap>,
}

impl Step {
    pub fn family(&self) -> Family {
        Family::of(self.layer.class_name())
    }

    /// How many of its inputs are no masks.
    pub fn operands(&self) -> usize {
        self.inputs
            .len()
            .saturating_sub(self.arguments.masks.len() + usize::from(self.arguments.attention_mask))
    }
}

impl Graph {
    /// From what last flowed through the model while its shapes were inferred.
    pub fn of(container: &Container) -> Self {
        let (topology, mut flows) = (container.topology(), container.flows());
        if flows.nodes.len() != topology.nodes.len() {
            flows = Default::default();
        }
        let taps = |ports: &[Port]| {
            let count = |node: Option<usize>| {
                node.map_or(Some(&flows.inputs), |it| flows.nodes.get(it)).map_or(1, |it| it.len().max(1))
            };
            let indices = |port: &Port| port.index.map_or(0..count(port.node), |index| index..index + 1);
            ports.iter().flat_map(|port| indices(port).map(|index| (port.node, index))).collect()
        };
        let steps = topology.nodes.iter().enumerate().map(|(index, node)| {
            let member = &topology.members[node.member];
            Step {
                name: member.name.to_string(),
                layer: member.layer.share(),
                inputs: taps(&node.inputs),
                arguments: node.arguments.clone(),
                outputs: flows.nodes.get(index).cloned().unwrap_or_default(),
            }
        });
        let mut graph =
            Self { steps: steps.collect(), outputs: taps(&topology.outputs), inputs: flows.inputs.clone() };
        (0..graph.steps.len()).for_each(|step| graph.spell_out_attention(step));
        graph
    }

    pub fn flow(&self, (step, index): Tap) -> Option<&Flow> {
        step.map_or(&self.inputs, |step| &self.steps[step].outputs).get(index)
    }

    /// Keras's attention takes its mask by name, and always a value.
    fn spell_out_attention(&mut self, index: usize) {
        let step = &self.steps[index];
        let last = step.inputs[..step.operands()].iter().skip(1).next_back();
        let is_mask = last.and_then(|&tap| self.flow(tap)).is_some_and(|flow| flow.spec.dtype == DType::Bool);
        let step = &mut self.steps[index];
        step.arguments.attention_mask |= is_mask && step.family() == Family::MultiHead;
        if matches!(step.family(), Family::MultiHead | Family::Attention) && step.operands() == 1 {
            step.inputs.insert(1, step.inputs[0]);
            if let Some(&mask) = step.inputs.last().filter(|_| !step.arguments.masks.is_empty()) {
                step.inputs.push(mask);
                step.arguments.masks.push(1);
            }
        }
    }

    /// A step of each layer, in the order of Keras's `model.layers`: by their longest distance from an output, and
    /// then by when a walk back from the outputs first meets them.
    pub fn listed(&self) -> Vec<usize> {
        let (mut met, mut finished, mut entered) = (Vec::new(), Vec::new(), vec![false; self.steps.len()]);
        let mut stack: Vec<_> = self.outputs.iter().rev().filter_map(|tap| Some((tap.0?, false))).collect();
        while let Some((step, is_done)) = stack.pop() {
            if is_done {
                finished.push(step);
            } else if !std::mem::replace(&mut entered[step], true) {
                met.push(step);
                stack.push((step, true));
                stack.extend(self.steps[step].inputs.iter().rev().filter_map(|tap| Some((tap.0?, false))));
            }
        }
        let (mut of_steps, mut of_layers) = (vec![0; self.steps.len()], HashMap::new());
        for &step in finished.iter().rev() {
            let depth: &mut usize = of_layers.entry(self.steps[step].layer.id()).or_default();
            *depth = of_steps[step].max(*depth);
            for earlier in self.steps[step].inputs.iter().filter_map(|tap| tap.0) {
                of_steps[earlier] = of_steps[earlier].max(*depth + 1);
            }
        }
        let mut layers: Vec<_> = met
            .into_iter()
            .filter_map(|step| Some((step, of_layers.remove(&self.steps[step].layer.id())?)))
            .collect();
        layers.sort_by_key(|&(_, depth)| std::cmp::Reverse(depth));
        layers.into_iter().map(|(step, _)| step).collect()
    }
}

/// The layers of a model, under their names in it, in the order in which Keras would list them.
pub fn keras_order(container: &Container) -> Vec<Layer> {
    let graph = Graph::of(container);
    graph
        .listed()
        .into_iter()
        .map(|step| graph.steps[step].layer.share().named(&graph.steps[step].name))
        .collect()
}
