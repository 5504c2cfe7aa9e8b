//! Turns a graph into programs. Nothing here touches a device.

mod attention;
mod bindings;
mod chain;
mod conv;
mod matmul;
mod movement;
mod ordered;
mod product;
mod recurrent;
mod reduce;
#[cfg(test)]
mod tests;
mod tile;
mod window;

use std::mem;

use quadrel_graph::passes::{self, Operand, Views, decompose, fuse, schedule, stable_nodes, widen};
use quadrel_graph::{DType, Graph, NodeId, Op, Result, Spec};

use self::chain::Chain;
use crate::bounds::Analysis;
use crate::layout::{Form, Layout, columns_of};
use crate::narrow::narrow_factors;
use crate::options::Target;
use crate::plan::{IndexCheck, Recipe, Step};
use crate::program::{Binding, Program, ValueId};

/// Bounds the length of a generated shader. Its bindings are bounded when it is lowered.
const CHAIN_LIMIT: usize = 64;

pub fn has_kernel(op: &Op, inputs: &[&Spec]) -> bool {
    match op {
        Op::Attention(_) => attention::suits(&inputs[0].shape, &inputs[2].shape),
        Op::Recurrent(_) => inputs[1].shape[0] <= recurrent::MAX_UNITS,
        _ => false,
    }
}

pub fn lower(graph: &Graph, target: &Target) -> Result<Recipe> {
    let views = Views::new(&decompose(&narrow_factors(&*widen(graph)?)?, reduce::is_short_softmax)?);
    let graph = &views.graph;
    let mut lowering = Lowering {
        views: &views,
        graph,
        target,
        homes: vec![None; graph.nodes().len()],
        description: String::new(),
        recipe: Recipe {
            steps: Vec::new(),
            values: 0,
            empty: Vec::new(),
            checks: Vec::new(),
            bounds: Analysis::new(graph),
            results: Vec::new(),
            updated: Vec::new(),
            weights: Vec::new(),
        },
    };
    for (id, _) in graph.inputs() {
        lowering.homes[id] =
            Some(Home { value: lowering.fresh(), columns: columns_of(&graph[id].spec.shape) });
    }
    for kernel in schedule(&views, fuse(&views, CHAIN_LIMIT)).kernels {
        lowering.description = kernel.describe(graph);
        lowering.kernel(&kernel);
    }
    Ok(lowering.finish())
}

/// Where a node's value is, and the length of the rows by which it is packed when it is.
#[derive(Clone, Copy)]
struct Home {
    value: ValueId,
    columns: usize,
}

struct Lowering<'a> {
    views: &'a Views,
    graph: &'a Graph,
    target: &'a Target,
    homes: Vec<Option<Home>>,
    /// Of the kernel that is being lowered.
    description: String,
    recipe: Recipe,
}

impl Program {
    /// How this program sees a tensor of this spec.
    fn form_of(&self, spec: &Spec) -> Form {
        self.form(spec.dtype, spec.shape.count(), columns_of(&spec.shape))
    }
}

impl<'a> Lowering<'a> {
    fn kernel(&mut self, kernel: &passes::Kernel) {
        if kernel.stored.iter().all(|&id| self.graph[id].spec.bytes() == 0) {
            return kernel.stored.iter().for_each(|&id| self.settle_empty(id));
        }
        let Some(id) = kernel.anchor else { return self.chain(&kernel.chain, &kernel.stored) };
        let value = match self.graph[id].op {
            Op::MatMul(layout) => return self.matmul(id, layout, kernel),
            Op::Conv(ref conv) => return self.conv(id, conv, kernel),
            Op::MaxPool { ref sweeps, .. } => return self.max_pool(id, sweeps, kernel),
            Op::Unpool(ref sweeps) => return self.unpool(id, sweeps),
            Op::Attention(op) => return self.attention(id, op, kernel),
            Op::Recurrent(op) => return self.recurrent(id, op, kernel),
            Op::Reduce(op, ref axes) => self.reduce(id, op, axes.clone(), &kernel.chain),
            Op::Cumsum { axis, reverse } => self.cumsum(id, axis, reverse),
            Op::TopK { axis, k, largest } => self.top_k(id, axis, k, largest),
            Op::Concat(axis) => self.concat(id, axis),
            Op::Paste(ref spans) => self.paste(id, spans),
            Op::Gather(indexing) => self.gather(id, indexing),
            Op::Scatter { indexing, add } => self.scatter(id, indexing, add),
            Op::Softmax { log } => self.softmax(id, log),
            Op::Native(_) => unreachable!("this backend has none"),
            Op::Input(_) | Op::Fill(..) | Op::Iota(_) => unreachable!("leaves are never computed"),
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) => {
                unreachable!("chained")
            }
            Op::Reshape(_) | Op::Broadcast(_) | Op::Transpose(_) | Op::Slice(_) => unreachable!("strided"),
        };
        self.settle(id, value);
    }

    fn fresh(&mut self) -> ValueId {
        self.recipe.values += 1;
        self.recipe.values - 1
    }

    fn settle(&mut self, id: NodeId, value: ValueId) {
        self.homes[id] = Some(Home { value, columns: columns_of(&self.graph[id].spec.shape) });
    }

    fn empty(&mut self, dtype: DType) -> ValueId {
        let value = self.fresh();
        self.recipe.empty.push((value, Form::new(dtype, 0, 1, Layout::Unpacked)));
        value
    }

    fn settle_empty(&mut self, id: NodeId) {
        let value = self.empty(self.graph[id].spec.dtype);
        self.settle(id, value);
    }

    fn home(&self, id: NodeId) -> Home {
        self.homes[id].expect("a node is lowered before its readers")
    }

    /// The spec of a node's `index`th input, as that node sees it.
    fn input_spec(&self, id: NodeId, index: usize) -> &'a Spec {
        &self.graph[self.graph[id].inputs[index]].spec
    }

    /// A value that holds just a node's `index`th input, in order. It is copied out if need be.
    fn dense(&mut self, id: NodeId, index: usize) -> ValueId {
        let operand = &self.views.operands(id)[index];
        match self.homes[operand.node] {
            Some(home) if self.views.is_whole(operand) => home.value,
            _ => self.copy(operand, self.input_spec(id, index)),
        }
    }

    /// A new value that holds an operand's elements.
    fn copy(&mut self, operand: &Operand, spec: &Spec) -> ValueId {
        if spec.bytes() == 0 {
            return self.empty(spec.dtype);
        }
        let value = self.fresh();
        self.emit(Chain::copy(self, operand, spec, value));
        value
    }

    /// A node's `index`th input, as `program` sees it.
    fn binding(&mut self, program: &Program, id: NodeId, index: usize) -> Binding {
        Binding { value: self.dense(id, index), form: program.form_of(self.input_spec(id, index)) }
    }

    /// Binds a node's `index`th input.
    fn bind(&mut self, program: &mut Program, name: &str, id: NodeId, index: usize) -> ValueId {
        let Binding { value, form } = self.binding(program, id, index);
        program.input(name, value, form);
        value
    }

    /// Emits a program that runs once for each texel of its `result`.
    fn emit_for(&mut self, mut program: Program, result: Form) -> ValueId {
        let value = self.fresh();
        program.output("result", value, result).jobs = result.texels();
        self.emit(program);
        value
    }

    fn emit(&mut self, program: Program) {
        self.recipe.steps.push(Step {
            program,
            description: self.description.clone(),
            last_uses: Vec::new(),
        });
    }

    fn check_indices(&mut self, id: NodeId, value: ValueId, len: usize) {
        self.recipe.checks.push(IndexCheck { node: self.graph[id].inputs[1], value, len });
    }

    fn finish(mut self) -> Recipe {
        let results =
            self.graph.outputs.iter().chain(self.graph.updates().iter().map(|update| &update.value));
        self.recipe.results = results.map(|&id| (self.home(id).value, id)).collect();
        self.recipe.updated =
            self.graph.updates().iter().map(|update| self.home(update.input).value).collect();

        let stable = stable_nodes(self.graph);
        self.recipe.weights =
            self.graph.inputs().filter(|&(id, _)| stable[id]).map(|(id, _)| self.home(id).value).collect();

        let Recipe { steps, values, checks, results, weights, .. } = &mut self.recipe;
        let mut needed_later = vec![false; *values];
        let kept = results.iter().map(|&(value, _)| value).chain(checks.iter().map(|check| check.value));
        kept.chain(weights.iter().copied()).for_each(|value| needed_later[value] = true);
        for step in steps.iter_mut().rev() {
            let used = step.program.inputs.iter().map(|input| input.value);
            step.last_uses = used.filter(|&value| !mem::replace(&mut needed_later[value], true)).collect();
        }
        self.recipe
    }
}
