//! Runs one operation at once, as a cached plan of one node, so that a backend has a single path.

use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use quadrel_graph::{Buffer, Error, Graph, Op, Plan, Result, Source, Spec};
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::store::Store;
use crate::tensor::Content;
use crate::workspace::Workspace;
use crate::{Device, Tensor};

const MAX_PLANS: usize = 2048;
const MAX_ARENA_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct EagerCache {
    plans: FxHashMap<u64, Arc<OnePlan>>,
    /// As many as threads have ever run ops at the same moment.
    #[expect(clippy::vec_box, reason = "each op takes one out and puts it back")]
    workspaces: Vec<Box<Workspace>>,
}

struct OnePlan {
    op: Op,
    inputs: Vec<Spec>,
    output: Spec,
    plan: Arc<dyn Plan>,
}

/// An error means that the inputs do not suit `op`. Any other failure comes back inside the tensor.
pub fn apply(device: &Device, op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    let runnable = |input: &&Tensor| {
        input.device == *device && matches!(input.content, Content::Stored(_) | Content::Literal(_))
    };
    if !inputs.iter().all(runnable) {
        return unrunnable(device, op, inputs);
    }
    if let (Op::Reshape(_), [input]) = (op, inputs) {
        let mut output = input.alias();
        output.spec = infer(op, inputs)?;
        return Ok(output);
    }

    let hash = hash(op, inputs);
    let mut state = device.lock();
    let cached = state.eager.plans.get(&hash).filter(|plan| plan.is_for(op, inputs)).cloned();
    let plan = match cached {
        Some(plan) => plan,
        None => {
            drop(state);
            let output = infer(op, inputs)?;
            let plan = match OnePlan::compile(device, op, inputs, output.clone(), hash) {
                Ok(plan) => plan,
                Err(error) => return Ok(Tensor::faulty(device, output, error)),
            };
            state = device.lock();
            plan
        }
    };
    let mut workspace = state.eager.workspaces.pop().unwrap_or_default();
    let bound =
        inputs.iter().try_for_each(|input| buffer(input, &state.store).map(|it| workspace.inputs.push(it)));
    drop(state);

    let ran = bound.and_then(|()| workspace.run(&*plan.plan, device));
    let output = ran.map(|()| workspace.outputs.pop().expect("the plan has one output"));
    workspace.inputs.clear();
    workspace.limit(MAX_ARENA_BYTES);

    let mut state = device.lock();
    state.eager.workspaces.push(workspace);
    let key = output.map(|buffer| state.store.insert(buffer, plan.output.bytes()));
    drop(state);
    Ok(match key {
        Ok(key) => Tensor::with(device, plan.output.clone(), Content::Stored(key)),
        Err(error) => Tensor::faulty(device, plan.output.clone(), error),
    })
}

pub fn infer(op: &Op, inputs: &[&Tensor]) -> Result<Spec> {
    op.infer(&inputs.iter().map(|input| &input.spec).collect::<SmallVec<[_; 3]>>())
}

/// The result of an operation on something that has no values here.
#[cold]
pub fn unrunnable(device: &Device, op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    if inputs.iter().any(|input| input.device != *device) {
        return Err(Error::DeviceMismatch);
    }
    let error = inputs.iter().find_map(|input| input.check().err()).unwrap_or(Error::EscapedTrace);
    Ok(Tensor::faulty(device, infer(op, inputs)?, error))
}

#[inline]
fn buffer(input: &Tensor, store: &Store) -> Result<Buffer> {
    match input.content {
        Content::Literal(value) => {
            input.device.backend().upload(&input.spec, &value.bits().to_le_bytes()[..input.dtype().size()])
        }
        _ => Ok(store.buffer(input.key()?)),
    }
}

#[inline]
fn hash(op: &Op, inputs: &[&Tensor]) -> u64 {
    let mut hasher = FxHasher::default();
    op.hash(&mut hasher);
    for input in inputs {
        input.dtype().hash(&mut hasher);
        input.shape().iter().for_each(|&dim| hasher.write_usize(dim));
    }
    hasher.finish()
}

impl OnePlan {
    #[cold]
    fn compile(device: &Device, op: &Op, inputs: &[&Tensor], output: Spec, hash: u64) -> Result<Arc<Self>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.spec.clone()).collect();
        let mut graph = Graph::default();
        let arguments =
            inputs.iter().enumerate().map(|(index, spec)| graph.input(Source::Argument(index), spec.clone()));
        let arguments: Vec<_> = arguments.collect();
        graph.outputs = vec![graph.add(op.clone(), &arguments)?];
        let plan = Arc::new(Self { op: op.clone(), inputs, output, plan: device.backend().compile(&graph)? });

        let mut state = device.lock();
        let evicted = (state.eager.plans.len() >= MAX_PLANS).then(|| mem::take(&mut state.eager.plans));
        let replaced = state.eager.plans.insert(hash, Arc::clone(&plan));
        drop((state, evicted, replaced));
        Ok(plan)
    }

    #[inline]
    fn is_for(&self, op: &Op, inputs: &[&Tensor]) -> bool {
        self.op == *op && self.inputs.iter().eq(inputs.iter().map(|input| &input.spec))
    }
}
