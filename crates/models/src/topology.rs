//! Which layers a model holds, and how they are wired.

#![expect(missing_docs, reason = "it is public only for the code that reads and writes files")]

use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::{Arguments, Cloner, Layer, LayerId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Input;

/// Some of the tensors that flow through a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The node whose outputs they are, or `None` for the model's inputs.
    pub node: Option<usize>,
    /// Which one, or `None` for all.
    pub index: Option<usize>,
}

pub type Ports = SmallVec<[Port; 2]>;

/// One application of a layer.
#[derive(Clone)]
pub struct Node {
    pub member: usize,
    pub inputs: Ports,
    pub arguments: Arguments,
}

/// A distinct layer. However often it is applied, the model owns it once.
pub struct Member {
    pub name: Arc<str>,
    pub layer: Layer,
}

pub struct Topology {
    /// Empty if they were not declared.
    pub inputs: Vec<Input>,
    pub members: Vec<Member>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
    pub outputs: Ports,
    /// The key of each output, if Keras returns them as a dictionary.
    pub output_keys: Option<Vec<String>>,
    /// The first mistake of a builder method that could not return it.
    pub mistake: Option<Error>,
    by_id: FxHashMap<Option<LayerId>, usize>,
    /// For each name in use, the next number to try after it.
    names: FxHashMap<Arc<str>, usize>,
}

impl Port {
    pub const INPUTS: Self = Self { node: None, index: None };

    pub fn outputs_of(node: usize) -> Self {
        Self { node: Some(node), index: None }
    }

    /// What `ports` stand for, given the model's inputs and each node's outputs.
    pub fn resolve<'a, T: 'a>(
        ports: &[Self],
        inputs: &'a [T],
        outputs: impl Fn(usize) -> &'a [T],
    ) -> Result<SmallVec<[&'a T; 4]>> {
        let mut values = SmallVec::new();
        for port in ports {
            let all = port.node.map_or(inputs, &outputs);
            match port.index {
                None => values.extend(all),
                Some(index) => {
                    let missing =
                        || Error::op("apply", format_args!("a layer no longer has an output {index}"));
                    values.push(all.get(index).ok_or_else(missing)?);
                }
            }
        }
        Ok(values)
    }
}

/// No layers: its outputs are its inputs.
impl Default for Topology {
    fn default() -> Self {
        let (inputs, members, nodes, output_keys, mistake, by_id, names) = Default::default();
        Self {
            inputs,
            members,
            nodes,
            outputs: [Port::INPUTS][..].into(),
            output_keys,
            mistake,
            by_id,
            names,
        }
    }
}

impl Topology {
    /// The name that `layer` has in this model, or would get.
    pub fn name_for(&mut self, layer: &Layer) -> Result<Arc<str>> {
        if let Some(&member) = self.by_id.get(&layer.id()) {
            return Ok(Arc::clone(&self.members[member].name));
        }
        let base = layer.name();
        let Some(&first) = self.names.get(&*base) else { return Ok(base.into()) };
        if layer.name_is_given() {
            return Err(Error::argument(
                "name",
                "one that no other layer of the model has",
                format_args!("{base:?}"),
            ));
        }
        let mut candidates = (first..).map(|number| (number, format!("{base}_{number}")));
        let (number, name) =
            candidates.find(|(_, name)| !self.names.contains_key(&**name)).expect("names are finite");
        self.names.insert(base.into(), number);
        Ok(name.into())
    }

    /// Appends a node, and returns its index. `name` comes from [`name_for`](Self::name_for).
    pub fn apply(&mut self, layer: Layer, name: Arc<str>, inputs: Ports, arguments: Arguments) -> usize {
        let member = *self.by_id.entry(layer.id()).or_insert_with(|| {
            self.names.insert(Arc::clone(&name), 1);
            self.members.push(Member { name, layer });
            self.members.len() - 1
        });
        self.nodes.push(Node { member, inputs, arguments });
        self.nodes.len() - 1
    }

    /// The part of this topology that `outputs` need, sharing its layers.
    pub fn cut(&self, outputs: &[Port]) -> Self {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().filter_map(|port| port.node).for_each(|node| needed[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.inputs.iter().filter_map(|port| port.node).for_each(|input| needed[input] = true);
            }
        }

        let mut cut = Self { inputs: self.inputs.clone(), mistake: self.mistake.clone(), ..Self::default() };
        let mut moved = vec![None; self.nodes.len()];
        let renumbered = |ports: &[Port], moved: &[Option<usize>]| {
            ports.iter().map(|&port| Port { node: port.node.and_then(|node| moved[node]), ..port }).collect()
        };
        for (index, node) in self.nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
            let Member { name, layer } = &self.members[node.member];
            moved[index] = Some(cut.apply(
                layer.share(),
                Arc::clone(name),
                renumbered(&node.inputs, &moved),
                node.arguments.clone(),
            ));
        }
        cut.outputs = renumbered(outputs, &moved);
        cut
    }

    pub fn clone_with(&self, cloner: &mut Cloner) -> Self {
        let copy =
            |Member { name, layer }: &Member| Member { name: Arc::clone(name), layer: cloner.layer(layer) };
        let members: Vec<_> = self.members.iter().map(copy).collect();
        Self {
            by_id: members.iter().enumerate().map(|(index, member)| (member.layer.id(), index)).collect(),
            members,
            inputs: self.inputs.clone(),
            nodes: self.nodes.clone(),
            outputs: self.outputs.clone(),
            output_keys: self.output_keys.clone(),
            mistake: self.mistake.clone(),
            names: self.names.clone(),
        }
    }

    /// The node that applies the layer with this name, which must be applied just once.
    pub fn only_node_of(&self, name: &str) -> Result<usize> {
        let applies = |&node: &usize| *self.members[self.nodes[node].member].name == *name;
        match (0..self.nodes.len()).filter(applies).collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            [] => {
                let names: Vec<_> = self.members.iter().map(|member| &member.name).collect();
                Err(Error::argument(
                    "layers",
                    format_args!("names among {names:?}"),
                    format_args!("{name:?}"),
                ))
            }
            ref nodes => {
                let got = format_args!("{name:?}, which is applied {} times", nodes.len());
                Err(Error::argument(
                    "layers",
                    "ones that are applied once, so that their output is clear",
                    got,
                ))
            }
        }
    }
}
