//! Programs with several results, or with more tensors than a device may be able to bind at once.

use quadrel_graph::passes;
use quadrel_graph::{DType, Op};

use super::Lowering;
use crate::layout::Form;
use crate::program::{Binding, Kernel, Program};
use crate::shader::addressing;

impl Program {
    /// Defines an input that has no binding of its own.
    fn derived(&mut self, name: &str, columns: usize, texel: &str) {
        self.define(format_args!("fn load_{name}(texel: u32) -> Quad {{ return {texel}; }}"));
        self.define(addressing(name, self.layout)).set([(&format!("{name}_columns"), columns)]);
    }
}

impl Lowering<'_> {
    /// Binds inputs, and leaves room for one more. Those that are absent or empty read as zeros. If there are too many, the
    /// last ones are copied end to end into one tensor.
    pub(super) fn bind_all(&mut self, program: &mut Program, inputs: Vec<(String, Option<Binding>)>) {
        let room = self.target.max_inputs() - 1;
        let present = |input: Option<Binding>| input.filter(|input| input.form.count > 0);
        let crowded = inputs.iter().filter_map(|&(_, input)| present(input)).count() > room;
        let mut joined: Option<Binding> = None;
        for (name, input) in inputs {
            match present(input) {
                None => program.derived(&name, 1, "Quad()"),
                Some(input) if crowded && program.inputs.len() + 1 == room => {
                    let start = program.number(joined.map_or(0, |joined| joined.form.texels()));
                    program.derived(&name, input.form.columns, &format!("load_joined({start} + texel)"));
                    joined = Some(joined.map_or(input, |joined| self.end_to_end([joined, input])));
                }
                Some(Binding { value, form }) => _ = program.input(name, value, form),
            }
        }
        if let Some(Binding { value, form }) = joined {
            program.input("joined", value, form);
        }
    }

    /// The texels of two tensors, as integers, whose bits no device changes.
    fn end_to_end(&mut self, halves: [Binding; 2]) -> Binding {
        let mut program = Program::new(Kernel::Concat, halves[0].form.layout);
        for (name, Binding { value, form }) in ["left", "right"].into_iter().zip(halves) {
            program.input(name, value, form).set([(&format!("{name}_len"), form.texels())]);
        }
        let (texels, lanes) = (halves[0].form.texels() + halves[1].form.texels(), program.layout.lanes());
        let form = program.form(DType::I32, texels * lanes, lanes);
        Binding { value: self.emit_for(program, form), form }
    }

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
