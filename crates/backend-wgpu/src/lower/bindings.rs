//! Programs with several results, or with more tensors than a device may be able to bind at once.

use quadrel_graph::Op;
use quadrel_graph::passes;

use super::Lowering;
use crate::layout::Form;
use crate::program::{Binding, Program};

impl Lowering<'_> {
    /// A place for the result of `op`, if that is one of the kernel's siblings.
    pub(super) fn result(&mut self, kernel: &passes::Kernel, op: &Op, form: Form) -> Option<Binding> {
        let id = kernel.nodes().find(|&id| self.graph[id].op == *op)?;
        let value = self.fresh();
        self.settle(id, value);
        Some(Binding { value, form })
    }

    /// Emits a program with those of its outputs that are wanted, as many times as it takes to bind them all.
    pub(super) fn emit_all(&mut self, program: &Program, outputs: &[(&str, Option<Binding>)]) {
        let wanted: Vec<_> = outputs.iter().filter_map(|&(_, output)| output).collect();
        let fits = |&len: &usize| wanted.chunks(len).all(|some| self.target.can_bind(&program.inputs, some));
        for some in wanted.chunks((2..=wanted.len()).rev().find(fits).unwrap_or(1)) {
            let mut program = program.clone();
            for &(name, output) in outputs {
                match output.filter(|output| some.contains(output)) {
                    Some(Binding { value, form }) => program.output(name, value, form),
                    None => program.define(format_args!("fn store_{name}(texel: u32, value: Quad) {{}}")),
                };
            }
            self.emit(program);
        }
    }
}
