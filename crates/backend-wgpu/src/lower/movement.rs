//! Concatenation, pasting and gathering.

use quadrel_graph::{Indexing, NodeId, Span, Spec, Strided};

use super::Lowering;
use crate::layout::{Layout, columns_of};
use crate::program::{Kernel, Program, ValueId};

impl Lowering<'_> {
    /// Work along the last axis moves single lanes, so it is unpacked. Along any other it moves whole texels.
    pub(super) fn layout_across(&self, spec: &Spec, axis: usize) -> Layout {
        if axis + 1 < spec.shape.rank() { self.target.preferred_layout() } else { Layout::Unpacked }
    }

    pub(super) fn concat(&mut self, id: NodeId, axis: usize) -> ValueId {
        let parts: Vec<_> = (0..self.graph[id].inputs.len())
            .filter(|&index| self.input_spec(id, index).bytes() > 0)
            .collect();
        match parts[..] {
            [only] => self.copy(&self.views.operands(id)[only], self.input_spec(id, only)),
            _ => self.join(id, axis, &parts).0,
        }
    }

    /// Joins some inputs two at a time, so that there can be more than a program can bind.
    fn join(&mut self, id: NodeId, axis: usize, parts: &[usize]) -> (ValueId, Spec) {
        if let [only] = *parts {
            return (self.dense(id, only), self.input_spec(id, only).clone());
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        let halves = [("left", self.join(id, axis, left)), ("right", self.join(id, axis, right))];
        let mut joined = self.graph[id].spec.clone();
        joined.shape[axis] = halves.iter().map(|(_, (_, spec))| spec.shape[axis]).sum();

        let mut program = Program::new(Kernel::Concat, self.layout_across(&joined, axis));
        for (name, (value, spec)) in halves {
            let form = program.form_of(&spec);
            program
                .input(name, value, form)
                .set([(&format!("{name}_len"), form.texels_for(spec.shape.around(0..axis)[2]))]);
        }
        let form = program.form_of(&joined);
        (self.emit_for(program, form), joined)
    }

    pub(super) fn paste(&mut self, id: NodeId, spans: &[Span]) -> ValueId {
        let spec = &self.graph[id].spec;
        let (mut texels, mut spans) = (spec.shape.clone(), spans.to_vec());
        // Whole rows are moved a texel at a time.
        let has_rows = spans.last().is_some_and(|&last| last == Span::from(0..columns_of(&spec.shape)));
        let mut program = Program::new(
            Kernel::Paste,
            if has_rows { self.target.preferred_layout() } else { Layout::Unpacked },
        );
        if let (true, Some(len), Some(span)) = (has_rows, texels.last_mut(), spans.last_mut()) {
            *len = program.form_of(spec).texels_for(*len);
            span.len = *len;
        }
        self.bind(&mut program, "base", id, 0);
        self.bind(&mut program, "update", id, 1);
        let mut within = String::from("0u");
        for (axis, span) in Strided::contiguous(&texels).axes.iter().zip(spans) {
            let step = if span.len > 1 { span.step } else { 1 };
            let numbers = [axis.step.cast_unsigned(), axis.len, span.start, step.cast_unsigned(), span.len];
            let [stride, len, start, step, taken] = numbers.map(|number| program.number(number));
            within = format!(
                "along({within}, position / {stride} % {len}, {start}, bitcast<i32>({step}), {taken})"
            );
        }
        program.define(format_args!("fn within_update(position: u32) -> u32 {{ return {within}; }}"));
        let form = program.form_of(spec);
        self.emit_for(program, form)
    }

    pub(super) fn gather(&mut self, id: NodeId, indexing: Indexing) -> ValueId {
        let mut program = self.indexed(Kernel::Gather, id, indexing);
        self.bind(&mut program, "table", id, 0);
        let indices = self.bind(&mut program, "indices", id, 1);
        self.check_indices(id, indices, self.input_spec(id, 0).shape[indexing.axis]);
        let form = program.form_of(&self.graph[id].spec);
        self.emit_for(program, form)
    }

    /// A gather or a scatter with its sizes set.
    pub(super) fn indexed(
        &self,
        kernel: Kernel,
        id: NodeId,
        Indexing { axis, batch_axes }: Indexing,
    ) -> Program {
        let table = self.input_spec(id, 0);
        let ([_, outer, _], [_, len, inner]) =
            (table.shape.around(batch_axes..axis), table.shape.around(axis..axis + 1));
        let picks = self.input_spec(id, 1).shape.around(0..batch_axes)[2];
        let mut program = Program::new(kernel, self.layout_across(table, axis));
        program.set([
            ("outer", outer),
            ("len", len),
            ("picks", picks),
            ("inner", program.form_of(table).texels_for(inner)),
        ]);
        program
    }
}
