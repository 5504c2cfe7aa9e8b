//! The module behind every kind of model. It runs a [`Topology`].

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use quadrel_core_tensor::{Error, Outputs, Result, Revision, Spec, Tensor};
use quadrel_layers::{Call, Cloner, Forward, Module, Part, Visitor};

use crate::batches::label;
use crate::topology::{Member, Port, Topology};

pub struct Container {
    class: &'static str,
    /// Locked because a model can be edited while another that it is nested in shares it.
    topology: RwLock<Topology>,
    revision: Revision,
    /// What it was last called on, for the summary of a model whose inputs were not declared.
    seen_inputs: Mutex<Vec<Spec>>,
}

/// The batch size with which shapes are inferred. It is not 1, which would hide mistakes in broadcasting.
const SAMPLE_BATCH: usize = 2;

/// The spec of a small batch of samples like this one.
pub fn batch_of(sample: &Spec) -> Spec {
    Spec::new(sample.shape.splice(0..0, &[SAMPLE_BATCH]), sample.dtype)
}

/// `[None, 20]` for a sample of shape `[20]`.
pub fn with_open_batch(sample: &[usize]) -> String {
    sample.iter().fold(String::from("[None"), |text, len| format!("{text}, {len}")) + "]"
}

impl Container {
    pub fn new(class: &'static str, topology: Topology) -> Self {
        Self {
            class,
            topology: RwLock::new(topology),
            revision: Revision::default(),
            seen_inputs: Mutex::default(),
        }
    }

    pub fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        self.revision.observe();
        self.topology.read()
    }

    pub fn edit<R>(&self, edit: impl FnOnce(&mut Topology) -> R) -> R {
        let result = edit(&mut self.topology.write());
        self.revision.bump();
        result
    }

    /// Inputs that the model is known to take. Empty if it has neither declared nor seen any.
    pub fn example_inputs(&self) -> Vec<Spec> {
        match &self.topology().inputs[..] {
            [] => self.seen_inputs.lock().clone(),
            declared => declared.iter().map(batch_of).collect(),
        }
    }
}

impl Forward for Container {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let topology = self.topology();
        topology.mistake.clone().map_or(Ok(()), Err)?;
        check_inputs(&topology.inputs, call.all_inputs())?;
        let inputs: Outputs = call.all_inputs().iter().copied().cloned().collect();

        // Without a trace, each value would otherwise live to the end of the call.
        let mut last_reader = vec![usize::MAX; topology.nodes.len()];
        let readers = topology.nodes.iter().map(|node| &node.inputs).chain([&topology.outputs]);
        for (reader, ports) in readers.enumerate() {
            ports.iter().filter_map(|port| port.node).for_each(|node| last_reader[node] = reader);
        }

        let mut values: Vec<Outputs> = Vec::with_capacity(topology.nodes.len());
        for (index, node) in topology.nodes.iter().enumerate() {
            let Member { name, layer } = &topology.members[node.member];
            let outputs =
                call.apply_as(layer, name, Port::resolve(&node.inputs, &inputs, |node| &values[node])?)?;
            values.push(outputs);
            let finished =
                node.inputs.iter().filter_map(|port| port.node).filter(|&node| last_reader[node] == index);
            finished.for_each(|node| values[node].clear());
        }
        *self.seen_inputs.lock() = inputs.iter().map(|input| input.spec().clone()).collect();
        let outputs = Port::resolve(&topology.outputs, &inputs, |node| &values[node])?;
        // An input that goes straight to an output keeps its mask too.
        for output in &outputs {
            call.mask(output).map_or(Ok(()), |mask| call.set_mask(output, mask))?;
        }
        Ok(outputs.into_iter().cloned().collect())
    }
}

fn check_inputs(declared: &[Spec], inputs: &[&Tensor]) -> Result<()> {
    if !declared.is_empty() && declared.len() != inputs.len() {
        return Err(Error::argument(
            "x",
            format_args!("one tensor for each of {} inputs", declared.len()),
            inputs.len(),
        ));
    }
    for (index, (sample, input)) in declared.iter().zip(inputs).enumerate() {
        if input.dtype() != sample.dtype || input.shape().get(1..) != Some(&sample.shape) {
            let wanted = format!("{}{}", sample.dtype, with_open_batch(&sample.shape));
            return Err(Error::argument(label("x", index, inputs.len()), wanted, input.spec()));
        }
    }
    Ok(())
}

impl Module for Container {
    fn class_name(&self) -> &'static str {
        self.class
    }

    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.topology().members.iter().for_each(|member| visitor(&member.name, Part::Layer(&member.layer)));
    }

    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module> {
        let clone = Self::new(self.class, self.topology().clone_with(cloner));
        clone.seen_inputs.lock().clone_from(&self.seen_inputs.lock());
        Box::new(clone)
    }
}
