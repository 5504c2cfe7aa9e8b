//! Runs one operation at once, as a cached plan of one node, so that a backend has a single path.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use quadrel_graph::{Buffer, Error, Graph, Op, Plan, Result, Source, Spec};
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::store::ShardLock;
use crate::tensor::Content;
use crate::workspace::Workspace;
use crate::{Device, Tensor};

const MAX_PLANS: usize = 2048;
const MAX_ARENA_BYTES: usize = 64 << 20;

/// One thread's plans, by the hash of their op and inputs.
#[derive(Default)]
pub struct EagerCache {
    plans: FxHashMap<u64, OnePlan>,
    workspace: Workspace,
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

    let EagerCache { plans, workspace } = &mut *device.local().eager.lock();
    let hash = hash(op, inputs);
    let plan = match plans.get(&hash) {
        Some(plan) if plan.is_for(op, inputs) => plan,
        _ => {
            let output = infer(op, inputs)?;
            if plans.len() >= MAX_PLANS {
                plans.clear();
            }
            match OnePlan::compile(device, op, inputs) {
                Ok(plan) => plans.entry(hash).insert_entry(plan).into_mut(),
                Err(error) => return Ok(Tensor::faulty(device, output, error)),
            }
        }
    };
    Ok(match plan.run(device, inputs, workspace) {
        Ok(buffer) => Tensor::stored(device, &plan.output, buffer),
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
fn hash(op: &Op, inputs: &[&Tensor]) -> u64 {
    let mut hasher = FxHasher::default();
    op.hash(&mut hasher);
    inputs.iter().for_each(|input| input.spec.hash(&mut hasher));
    hasher.finish()
}

impl OnePlan {
    #[cold]
    fn compile(device: &Device, op: &Op, inputs: &[&Tensor]) -> Result<Self> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.spec.clone()).collect();
        let mut graph = Graph::default();
        let argument = |(index, spec): (usize, &Spec)| graph.input(Source::Argument(index), spec.clone());
        let arguments: Vec<_> = inputs.iter().enumerate().map(argument).collect();
        let output = graph.add(op.clone(), &arguments)?;
        graph.outputs.push(output);
        Ok(Self {
            op: op.clone(),
            inputs,
            output: graph[output].spec.clone(),
            plan: device.backend().compile(&graph)?,
        })
    }

    #[inline]
    fn run(&self, device: &Device, inputs: &[&Tensor], workspace: &mut Workspace) -> Result<Buffer> {
        workspace.inputs.clear();
        let mut lock = ShardLock::default();
        for input in inputs {
            workspace.inputs.push(match input.content {
                Content::Literal(value) => device
                    .backend()
                    .upload(&input.spec, &value.bits().to_le_bytes()[..input.dtype().size()])?,
                _ => input.buffer(&mut lock)?,
            });
        }
        drop(lock);

        let ran = workspace.run(&*self.plan, device.eager_cache(), device);
        workspace.inputs.clear();
        if self.plan.arena_bytes() > MAX_ARENA_BYTES {
            device.eager_cache().free_large_arenas();
        }
        ran.map(|()| workspace.outputs.pop().expect("the plan has one output"))
    }

    #[inline]
    fn is_for(&self, op: &Op, inputs: &[&Tensor]) -> bool {
        self.op == *op && self.inputs.iter().eq(inputs.iter().map(|input| &input.spec))
    }
}
