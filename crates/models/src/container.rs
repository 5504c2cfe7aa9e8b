//! The module behind every kind of model. It runs a [`Topology`].

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use quadrel_core_tensor::{Error, Outputs, Result, Revision, Spec, Tensor, TensorId, is_inferring};
use quadrel_layers::{Call, Cloner, Forward, Module, Part, Visitor};

use crate::Input;
use crate::batches::label;
use crate::topology::{Member, Port, Topology};

/// The module of a `Sequential` or functional model.
pub struct Container {
    class: &'static str,
    /// Locked because a model can be edited while another that it is nested in shares it.
    topology: RwLock<Topology>,
    revision: Revision,
    /// What it was last called on, for the summary of a model whose inputs were not declared.
    seen_inputs: Mutex<Vec<Spec>>,
    /// Those of the last time that its shapes were inferred.
    flows: Mutex<Flows>,
}

/// What is known of a tensor while shapes are inferred.
#[derive(Clone)]
pub struct Flow {
    /// Its shape and type.
    pub spec: Spec,
    /// Tells its mask from other masks.
    pub mask: Option<TensorId>,
}

/// The tensors of one pass through a model.
#[derive(Clone, Default)]
pub struct Flows {
    /// The model's inputs.
    pub inputs: Vec<Flow>,
    /// Each node's outputs.
    pub nodes: Vec<Vec<Flow>>,
}

impl Container {
    /// `class` is `Sequential` or `Functional`.
    pub fn new(class: &'static str, topology: Topology) -> Self {
        Self {
            class,
            topology: RwLock::new(topology),
            revision: Revision::default(),
            seen_inputs: Mutex::default(),
            flows: Mutex::default(),
        }
    }

    /// Its layers and their wiring.
    pub fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        self.revision.observe();
        self.topology.read()
    }

    /// Changes them, which makes the traces that read them stale.
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Topology) -> R) -> R {
        let result = edit(&mut self.topology.write());
        self.revision.bump();
        result
    }

    /// Inputs that the model is known to take. Empty if it has neither declared nor seen any.
    pub fn inputs(&self) -> Vec<Input> {
        match &self.topology().inputs[..] {
            [] => self.seen_inputs.lock().iter().map(Input::like).collect(),
            declared => declared.to_vec(),
        }
    }

    /// The spec of a small batch for each of those.
    pub fn example_inputs(&self) -> Vec<Spec> {
        self.inputs().iter().map(Input::example).collect()
    }

    /// What flowed through it when shapes were last inferred, as by `build`.
    pub fn flows(&self) -> Flows {
        self.flows.lock().clone()
    }
}

impl Forward for Container {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let topology = self.topology();
        topology.mistake.clone().map_or(Ok(()), Err)?;
        let inputs = accepted(&topology.inputs, call)?;
        let flows_of = |tensors: &[Tensor]| {
            tensors
                .iter()
                .map(|x| Flow { spec: x.spec().clone(), mask: call.mask(x).map(|mask| mask.id()) })
                .collect()
        };
        let mut flows = is_inferring().then(|| Flows { inputs: flows_of(&inputs), nodes: Vec::new() });

        // Without a trace, each value would otherwise live to the end of the call.
        let mut last_reader = vec![usize::MAX; topology.nodes.len()];
        let readers = topology.nodes.iter().map(|node| &node.inputs).chain([&topology.outputs]);
        for (reader, ports) in readers.enumerate() {
            ports.iter().filter_map(|port| port.node).for_each(|node| last_reader[node] = reader);
        }

        let mut values: Vec<Outputs> = Vec::with_capacity(topology.nodes.len());
        for (index, node) in topology.nodes.iter().enumerate() {
            let Member { name, layer } = &topology.members[node.member];
            let taken = Port::resolve(&node.inputs, &inputs, |node| &values[node])?;
            let outputs = call.apply_as(layer, name, taken, &node.arguments)?;
            flows.iter_mut().for_each(|flows| flows.nodes.push(flows_of(&outputs)));
            values.push(outputs);
            let finished =
                node.inputs.iter().filter_map(|port| port.node).filter(|&node| last_reader[node] == index);
            finished.for_each(|node| values[node].clear());
        }
        flows.into_iter().for_each(|flows| *self.flows.lock() = flows);
        *self.seen_inputs.lock() = inputs.iter().map(|input| input.spec().clone()).collect();
        let outputs = Port::resolve(&topology.outputs, &inputs, |node| &values[node])?;
        // An input that goes straight to an output keeps its mask too.
        for output in &outputs {
            call.mask(output).map_or(Ok(()), |mask| call.set_mask(output, mask))?;
        }
        Ok(outputs.into_iter().cloned().collect())
    }
}

/// The call's inputs, as those that were `declared` take them.
fn accepted(declared: &[Input], call: &Call<'_>) -> Result<Outputs> {
    let inputs = call.all_inputs();
    if declared.is_empty() {
        return Ok(inputs.iter().copied().cloned().collect());
    }
    if declared.len() != inputs.len() {
        let wanted = format_args!("one tensor for each of {} inputs", declared.len());
        return Err(Error::argument("x", wanted, inputs.len()));
    }
    let accept = |(index, (input, &x)): (usize, (&Input, &&Tensor))| {
        let taken = input.accept(x, || label("x", index, inputs.len()).to_string())?;
        if taken.id() != x.id() {
            call.set_mask(&taken, call.mask(x))?;
        }
        Ok(taken)
    };
    declared.iter().zip(inputs).enumerate().map(accept).collect()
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
