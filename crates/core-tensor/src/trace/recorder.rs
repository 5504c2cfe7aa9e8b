//! Records the operations of one call on this thread.
//!
//! If the function needs a value, the trace is abandoned: what was recorded is computed, and the rest of the
//! call runs eagerly. Either way the function runs exactly once, and its assignments wait for its end.

use std::cell::{Cell, RefCell};

use quadrel_graph::{Error, Graph, NodeId, Op, Result, Scalar, Shape, Source, Spec};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Fallback;
use super::recording::{Held, Recording};
use super::revision::Observed;
use crate::store::Key;
use crate::tensor::{Content, unique_id};
use crate::{Device, Outputs, Tensor, Variable, VariableId, autodiff, checked, eager};

thread_local! {
    /// Whether `RECORDER` holds one; the cheaper of the two to ask on every op.
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Recorder {
    id: u64,
    device: Option<Device>,
    graph: Graph,
    arguments: Vec<Tensor>,
    held: Vec<Holding>,
    captured: FxHashMap<((usize, Key), Shape), NodeId>,
    /// Indices into `held`.
    variables: FxHashMap<VariableId, usize>,
    observed: Vec<Observed>,
    /// Each node's value, once the trace has been abandoned.
    values: Option<Vec<Tensor>>,
    fallback: Option<Fallback>,
    /// Whether only the specs of the results are wanted.
    inferring: bool,
}

enum Holding {
    Tensor(Tensor),
    Variable { variable: Variable, node: Option<NodeId>, assigned: Option<Tensor> },
}

/// How a traced call ended.
pub enum Outcome {
    /// Nothing has been computed yet. `variables` must live until the recording has run.
    Recorded { recording: Recording, observed: Vec<Observed>, variables: Vec<Variable> },
    /// The call is complete. Without a fallback, the next one may be traced.
    Ran { outputs: Outputs, fallback: Option<Fallback> },
}

#[inline]
pub fn is_active() -> bool {
    ACTIVE.get()
}

fn with<R>(action: impl FnOnce(&mut Recorder) -> R) -> R {
    RECORDER.with_borrow_mut(|recorder| action(recorder.as_mut().expect("a trace is active")))
}

/// Puts another recorder, or none, in place until it is dropped. Tapes from outside see nothing inside.
struct Scope {
    outer: Option<Recorder>,
    _tapes: autodiff::Paused,
}

impl Scope {
    fn enter(recorder: Option<Recorder>) -> Self {
        ACTIVE.set(recorder.is_some());
        Self { outer: RECORDER.replace(recorder), _tapes: autodiff::Paused::new() }
    }

    fn recording(eagerly: bool) -> Self {
        Self::enter(Some(Recorder { id: unique_id(), values: eagerly.then(Vec::new), ..Recorder::default() }))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        ACTIVE.set(self.outer.is_some());
        drop(RECORDER.replace(self.outer.take()));
    }
}

/// Runs `code` at once, even inside a traced function, and unseen by gradient tapes. It is for what happens on
/// first use only, such as initializing a weight. It cannot use the traced function's tensors.
pub fn untraced<R>(code: impl FnOnce() -> R) -> R {
    let _scope = Scope::enter(None);
    code()
}

/// The specs of what `function` returns for inputs of these specs. Nothing is assigned, and nothing is computed
/// unless it reads a value, in which case the inputs are zeros.
pub fn infer_specs(
    inputs: &[Spec],
    device: &Device,
    function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
) -> Result<Vec<Spec>> {
    let _scope = Scope::recording(false);
    with(|recorder| recorder.inferring = true);
    let zeros = |spec: &Spec| Tensor::filled(spec.shape.clone(), Scalar::new(0.0, spec.dtype), device);
    let inputs: Vec<_> = inputs.iter().map(zeros).collect();
    let outputs = call(&inputs.iter().collect::<Vec<_>>(), function)?;
    Ok(outputs.iter().map(|output| output.spec.clone()).collect())
}

/// Whether this code runs inside [`infer_specs`], on stand-ins for its inputs.
pub fn is_inferring() -> bool {
    is_active() && with(|recorder| recorder.inferring)
}

/// The bytes of the largest value that `function` computes from inputs of these specs, found as [`infer_specs`] finds
/// the specs.
pub fn infer_largest_value(
    inputs: &[Spec],
    device: &Device,
    function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
) -> Result<usize> {
    let mut largest = None;
    infer_specs(inputs, device, |inputs| {
        let outputs = function(inputs);
        with(|recorder| {
            let computed = recorder.graph.nodes().iter().filter(|node| !matches!(node.op, Op::Input(_)));
            largest = computed.map(|node| node.spec.bytes()).max();
        });
        outputs
    })?;
    Ok(largest.unwrap_or(0))
}

/// Calls `function` as it stands, turning misuses and faults into errors.
pub fn call(arguments: &[&Tensor], function: impl FnOnce(&[&Tensor]) -> Result<Outputs>) -> Result<Outputs> {
    arguments.iter().try_for_each(|argument| argument.check())?;
    let outputs = checked(|| function(arguments))?;
    outputs.iter().try_for_each(Tensor::check)?;
    Ok(outputs)
}

/// With `eagerly`, the trace is abandoned from the start, and serves only to hold assignments back.
pub fn record(
    arguments: &[&Tensor],
    eagerly: bool,
    function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
) -> Result<Outcome> {
    let scope = Scope::recording(eagerly);
    let traced =
        with(|recorder| arguments.iter().map(|it| recorder.argument(it)).collect::<Result<Vec<_>>>())?;
    let outputs = call(&traced.iter().collect::<Vec<_>>(), function)?;
    let recorder = RECORDER.take().expect("the scope is open");
    drop(scope);
    recorder.finish(outputs)
}

pub fn observe(observed: Observed) {
    with(|recorder| recorder.observed.push(observed));
}

pub fn apply(device: &Device, op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    with(|recorder| {
        recorder.involve(device);
        if inputs.iter().any(|input| input.device != *device || recorder.is_foreign(input)) {
            return eager::unrunnable(device, op, inputs);
        }
        if recorder.values.is_some() {
            let inputs: SmallVec<[_; 3]> = inputs.iter().map(|input| recorder.value(input)).collect();
            return eager::apply(device, op, &inputs);
        }
        let nodes = inputs.iter().map(|input| recorder.node(input)).collect::<Result<SmallVec<[_; 3]>>>()?;
        let node = recorder.graph.add(op.clone(), &nodes)?;
        Ok(recorder.handle(node, device))
    })
}

/// `tensor` with real values, which abandons the trace if it was traced.
pub fn compute(tensor: &Tensor, fallback: Option<Fallback>) -> Result<Tensor> {
    if !matches!(tensor.content, Content::Traced { .. }) {
        return Ok(tensor.clone());
    }
    RECORDER.with_borrow_mut(|recorder| {
        let recorder = recorder.as_mut().filter(|it| !it.is_foreign(tensor)).ok_or(Error::EscapedTrace)?;
        recorder.abandon(fallback);
        Ok(recorder.value(tensor).clone())
    })
}

pub fn read(variable: &Variable) -> Tensor {
    with(|recorder| match recorder.hold(variable) {
        (_, Some(assigned)) => assigned.alias(),
        (&mut Some(node), None) => recorder.handle(node, variable.device()),
        (None, None) => variable.stored_value(),
    })
}

pub fn assign(variable: &Variable, value: &Tensor) -> Result<()> {
    with(|recorder| {
        if recorder.is_foreign(value) {
            return Err(Error::EscapedTrace);
        }
        *recorder.hold(variable).1 = Some(value.clone());
        Ok(())
    })
}

impl Recorder {
    fn handle(&self, node: NodeId, device: &Device) -> Tensor {
        Tensor::with(device, self.graph[node].spec.clone(), Content::Traced { trace: self.id, node })
    }

    /// Whether a tensor is faulty or belongs to another trace.
    fn is_foreign(&self, tensor: &Tensor) -> bool {
        match tensor.content {
            Content::Stored(_) | Content::Literal(_) => false,
            Content::Traced { trace, .. } => trace != self.id,
            Content::Fault(_) => true,
        }
    }

    fn involve(&mut self, device: &Device) {
        if self.device.get_or_insert_with(|| device.clone()) != device {
            self.abandon(Some(Fallback::SeveralDevices));
        }
    }

    fn argument(&mut self, argument: &Tensor) -> Result<Tensor> {
        argument.key()?;
        self.involve(&argument.device);
        if self.values.is_some() {
            return Ok(argument.alias());
        }
        let node = self.graph.input(Source::Argument(self.arguments.len()), argument.spec.clone());
        self.arguments.push(argument.clone());
        Ok(self.handle(node, &argument.device))
    }

    /// A variable's input node, unless the trace was abandoned before its first use, and its pending value.
    fn hold(&mut self, variable: &Variable) -> (&mut Option<NodeId>, &mut Option<Tensor>) {
        self.involve(variable.device());
        let index = *self.variables.entry(variable.id()).or_insert_with(|| {
            let source = Source::Held(self.held.len());
            let node = self.values.is_none().then(|| self.graph.input(source, variable.spec().clone()));
            self.held.push(Holding::Variable { variable: variable.share(), node, assigned: None });
            self.held.len() - 1
        });
        match &mut self.held[index] {
            Holding::Variable { node, assigned, .. } => (node, assigned),
            Holding::Tensor(_) => unreachable!("`variables` indexes only variables"),
        }
    }

    fn node(&mut self, tensor: &Tensor) -> Result<NodeId> {
        match tensor.content {
            Content::Traced { node, .. } => Ok(node),
            Content::Literal(value) => self.graph.add(Op::Fill(value, tensor.shape().clone()), &[]),
            _ => Ok(*self.captured.entry((tensor.entry()?, tensor.shape().clone())).or_insert_with(|| {
                self.held.push(Holding::Tensor(tensor.clone()));
                self.graph.input(Source::Held(self.held.len() - 1), tensor.spec.clone())
            })),
        }
    }

    /// What a tensor stands for in an abandoned trace.
    fn value<'a>(&'a self, tensor: &'a Tensor) -> &'a Tensor {
        match (&tensor.content, &self.values) {
            (Content::Traced { node, .. }, Some(values)) => &values[*node],
            _ => tensor,
        }
    }

    fn abandon(&mut self, fallback: Option<Fallback>) {
        self.fallback = self.fallback.or(fallback);
        let (None, Some(device)) = (&self.values, &self.device) else { return };
        let mut values: Vec<Tensor> = Vec::with_capacity(self.graph.nodes().len());
        for node in self.graph.nodes() {
            let value = match node.op {
                Op::Input(Source::Argument(index)) => self.arguments[index].clone(),
                Op::Input(Source::Held(index)) => match &self.held[index] {
                    Holding::Tensor(tensor) => tensor.clone(),
                    Holding::Variable { variable, .. } => variable.stored_value(),
                },
                _ => {
                    let inputs: Vec<_> = node.inputs.iter().map(|&input| &values[input]).collect();
                    let value = eager::apply(device, &node.op, &inputs);
                    value.unwrap_or_else(|error| Tensor::faulty(device, node.spec.clone(), error))
                }
            };
            values.push(value);
        }
        self.values = Some(values);
    }

    fn finish(mut self, outputs: Outputs) -> Result<Outcome> {
        if outputs.iter().any(|output| self.is_foreign(output)) {
            return Err(Error::EscapedTrace);
        }
        outputs.iter().for_each(|output| self.involve(&output.device));
        let pending = self.held.iter().filter_map(|holding| match holding {
            Holding::Variable { variable, node, assigned } => {
                Some((variable.share(), *node, assigned.clone()?))
            }
            Holding::Tensor(_) => None,
        });
        let pending: Vec<_> = pending.collect();

        let (None, Some(device)) = (&self.values, self.device.clone()) else {
            let outputs: Outputs = outputs.iter().map(|output| self.value(output).alias()).collect();
            let assigned = pending.iter().map(|(_, _, value)| self.value(value));
            outputs.iter().chain(assigned).try_for_each(Tensor::check)?;
            pending.iter().try_for_each(|(variable, _, value)| variable.assign(self.value(value)))?;
            return Ok(Outcome::Ran { outputs, fallback: self.fallback });
        };

        self.graph.outputs = outputs.iter().map(|output| self.node(output)).collect::<Result<_>>()?;
        for (_, input, value) in pending {
            let value = self.node(&value)?;
            self.graph.update(input.expect("the trace was not abandoned"), value);
        }
        let mut variables = Vec::new();
        let held = self.held.into_iter().map(|holding| match holding {
            Holding::Tensor(tensor) => Held::Tensor(tensor),
            Holding::Variable { variable, .. } => {
                let slot = variable.slot();
                variables.push(variable);
                Held::Variable(slot)
            }
        });
        let recording = Recording::new(device, &self.graph, held.collect());
        Ok(Outcome::Recorded { recording, observed: self.observed, variables })
    }
}
