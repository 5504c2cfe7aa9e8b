//! A recording, compiled and bound to the variables that it reads and assigns.

use std::fmt;
use std::sync::Arc;

use quadrel_graph::passes::{simplify, split_prelude};
use quadrel_graph::{Buffer, Graph, Plan, Result, Source, Spec};

use super::prelude::{Prelude, Preludes};
use crate::store::{SlotKey, Store};
use crate::tensor::Content;
use crate::workspace::Workspace;
use crate::{Device, Outputs, Tensor};

/// An input that is not an argument.
#[derive(Clone)]
pub enum Held {
    /// Not kept alive: a plan never delays a `dispose`.
    Variable(SlotKey),
    Tensor(Tensor),
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Variable(a), Self::Variable(b)) => a == b,
            // A function may make its constants anew on each call.
            (Self::Tensor(a), Self::Tensor(b)) => {
                a.key() == b.key() || a.read_bytes(|a| b.read_bytes(|b| a == b)) == Ok(Ok(true))
            }
            _ => false,
        }
    }
}

impl Held {
    #[inline]
    pub fn buffer(&self, store: &Store) -> Buffer {
        store.buffer(match self {
            Self::Variable(slot) => store.slots[*slot].key,
            Self::Tensor(tensor) => tensor.key().expect("only stored tensors are captured"),
        })
    }

    pub fn slot(&self) -> Option<SlotKey> {
        match self {
            Self::Variable(slot) => Some(*slot),
            Self::Tensor(_) => None,
        }
    }
}

/// What one call of a function did. Two are equal only if they compute the same from the same variables.
#[derive(PartialEq)]
pub struct Recording {
    pub device: Device,
    graph: Graph,
    held: Vec<Held>,
}

impl Recording {
    pub fn new(device: Device, graph: &Graph, held: Vec<Held>) -> Self {
        Self { device, graph: simplify(graph), held }
    }
}

enum Input {
    Argument(usize),
    Read(usize),
    Updated(SlotKey),
    Prelude(usize),
}

pub struct Program {
    pub recording: Recording,
    pub prelude: Option<Arc<Prelude>>,
    plan: Arc<dyn Plan>,
    inputs: Vec<Input>,
    slots: Vec<SlotKey>,
    outputs: Vec<Spec>,
}

impl Program {
    pub fn compile(recording: Recording, preludes: &Preludes) -> Result<Self> {
        let Recording { device, graph, held } = &recording;
        let (prelude, graph) = split_prelude(&simplify(&device.backend().prepare(graph.clone())?));
        let mut updated = vec![false; graph.nodes().len()];
        graph.updates().iter().for_each(|update| updated[update.input] = true);
        let input = |(id, source): (usize, Source)| match source {
            Source::Argument(index) => Input::Argument(index),
            Source::Held(index) => {
                held[index].slot().filter(|_| updated[id]).map_or(Input::Read(index), Input::Updated)
            }
            Source::Prelude(index) => Input::Prelude(index),
        };
        Ok(Self {
            prelude: preludes.get(prelude, held, device)?,
            plan: device.backend().compile(&graph)?,
            inputs: graph.inputs().map(input).collect(),
            slots: held.iter().filter_map(Held::slot).collect(),
            outputs: graph.outputs.iter().map(|&id| graph[id].spec.clone()).collect(),
            recording,
        })
    }

    /// Runs on arguments that are stored, and like those it was recorded with. Gives `None`, having done
    /// nothing, if one of its variables no longer exists.
    pub fn run(&self, arguments: &[&Tensor], workspace: &mut Workspace) -> Option<Result<Outputs>> {
        let Recording { device, held, .. } = &self.recording;
        let mut prelude = self.prelude.as_deref().map(Prelude::lock);

        // All variables are taken under one lock, so no run sees half of another's update.
        let mut state = device.lock_for(&self.slots)?;
        let stale = prelude.as_mut().and_then(|prelude| prelude.stale_inputs(&state.store));
        let mut lease = Lease { program: self, workspace, ended: false };
        for input in &self.inputs {
            lease.workspace.inputs.push(match *input {
                Input::Argument(index) => {
                    state.store.buffer(arguments[index].key().expect("arguments are stored"))
                }
                Input::Read(index) => held[index].buffer(&state.store),
                Input::Updated(slot) => state.store.lease(slot),
                Input::Prelude(_) => break,
            });
        }
        drop(state);

        let ready = prelude.map_or(Ok(()), |mut prelude| {
            let values = prelude.values(stale, device)?;
            for input in &self.inputs[lease.workspace.inputs.len()..] {
                if let Input::Prelude(index) = *input {
                    lease.workspace.inputs.push(values[index].buffer.clone());
                }
            }
            Ok(())
        });
        let ran = ready.and_then(|()| lease.workspace.run(&*self.plan, device));
        let outputs = lease.end();
        Some(ran.map(|()| outputs))
    }
}

/// Gives the updated variables their values back, even if the plan panics.
struct Lease<'a> {
    program: &'a Program,
    workspace: &'a mut Workspace,
    ended: bool,
}

impl Lease<'_> {
    /// Also puts the outputs in the store, while it is locked anyway.
    fn end(&mut self) -> Outputs {
        self.ended = true;
        let (Program { inputs, outputs, recording, .. }, workspace) = (self.program, &mut *self.workspace);
        let mut state = recording.device.lock();
        for (buffer, input) in workspace.inputs.drain(..).zip(inputs) {
            workspace.spent.extend(match *input {
                Input::Updated(slot) => state.store.restore(slot, buffer),
                _ => Some(buffer),
            });
        }
        let mut tensors = Outputs::with_capacity(outputs.len());
        for (buffer, spec) in workspace.outputs.drain(..).zip(outputs) {
            let key = state.store.insert(buffer, spec.bytes());
            tensors.push(Tensor::with(&recording.device, spec.clone(), Content::Stored(key)));
        }
        recording.device.unlock_after_lease(state);
        workspace.spent.clear();
        tensors
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.ended {
            self.workspace.outputs.clear();
            self.end();
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut section = |title: fmt::Arguments<'_>, plan: &dyn Plan| {
            writeln!(f, "  {title}:")?;
            plan.to_string().lines().try_for_each(|kernel| writeln!(f, "    {kernel}"))
        };
        if let Some(prelude) = &self.prelude {
            section(format_args!("when a weight has changed"), prelude.plan())?;
        }
        section(format_args!("on every call, in an arena of {} bytes", self.plan.arena_bytes()), &*self.plan)
    }
}
