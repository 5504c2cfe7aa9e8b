//! Reductions and scans, in rounds that each loop only briefly.

use std::ops::Range;

use quadrel_graph::{Binary, DType, Node, NodeId, Op, Reduction};
use quadrel_shaders::library;

use super::Lowering;
use super::chain::{Chain, function};
use crate::Tuning;
use crate::layout::{Form, columns_of};
use crate::program::{Binding, Kernel, Program, ValueId, WORKGROUP};

/// The texels that one invocation folds for each result. Longer would be fewer rounds, but less parallel.
const SEGMENT: usize = 128;
/// On hardware, this many invocations share a fold that is long enough, and read neighbouring texels.
const PARTS: usize = 16;
/// The terms that one round of a scan adds.
const RADIX: usize = 16;

/// Up to this row length, repeating the reductions for every texel costs less than two more dispatches.
const SHORT_ROW: usize = 32;

pub fn is_short_softmax(node: &Node) -> bool {
    matches!(node.op, Op::Softmax { .. }) && columns_of(&node.spec.shape) <= SHORT_ROW
}

impl Program {
    /// Defines the function by which a kernel joins two texels.
    pub(super) fn combining(&mut self, op: Binary, dtype: DType) -> &mut Self {
        self.define(format_args!(
            "fn combine(a: Quad, b: Quad) -> Quad {{ return {}(a, b); }}",
            function(&Op::Binary(op), dtype)
        ))
    }
}

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        id: NodeId,
        op: Reduction,
        axes: Range<usize>,
        producer: &[NodeId],
    ) -> ValueId {
        let (input, spec) = (self.input_spec(id, 0), &self.graph[id].spec);
        let along_rows = axes.end == input.shape.rank();
        let kernel = if along_rows { Kernel::ReduceRows } else { Kernel::ReduceColumns };
        let start = || Program::new(kernel, self.target.preferred_layout());
        let [outer, len, inner] = input.shape.around(axes);

        let mut form = start().form_of(input);
        let (mut len, inner) =
            if along_rows { (form.texels_for(len), 1) } else { (len, form.texels_for(inner)) };
        let mut program = self.fused_source(id, start(), producer).unwrap_or_else(|| {
            if input.bytes() > 0 {
                self.chain(producer, &[self.views.operands(id)[0].node]);
            }
            reading(start(), self.dense(id, 0), form)
        });
        loop {
            let together = self.target.tuning == Tuning::Hardware && len >= PARTS;
            let [abreast, parts, segment] =
                if together { [WORKGROUP / PARTS, PARTS, PARTS * PARTS] } else { [1, 1, SEGMENT] };
            match together {
                true => program.together(library::GATHER_FOLDS),
                false => program.define("fn gathered(own: Quad) -> Quad { return own; }"),
            };
            let segments = len.div_ceil(segment).max(1);
            program.count([("ABREAST", abreast), ("PARTS", parts)]).combining(op.combine(), spec.dtype).set(
                [
                    ("identity", op.identity(spec.dtype).bits() as usize),
                    ("columns", form.columns),
                    ("len", len),
                    ("inner", inner),
                    ("segment", segment),
                    ("segments", segments),
                ],
            );
            let columns = if along_rows && segments > 1 { segments } else { columns_of(&spec.shape) };
            form = program.form(spec.dtype, spec.shape.count() * segments, columns);
            let value = self.fresh();
            program.output("result", value, form).set([("texels", form.texels())]).jobs =
                form.texels().div_ceil(abreast);
            self.emit(program);
            if segments == 1 {
                return value;
            }
            (program, len) =
                (reading(start(), value, form), if along_rows { form.texels() / outer } else { segments });
        }
    }

    /// The program with its input computed on the fly, if that can be done.
    fn fused_source(&self, id: NodeId, program: Program, producer: &[NodeId]) -> Option<Program> {
        let (spec, result) = (self.input_spec(id, 0), program.form_of(&self.graph[id].spec));
        let mut chain = Chain::new(self, program, spec);
        chain.compute(Some(producer).filter(|nodes| !self.loops(nodes) && spec.bytes() > 0)?)?;
        let source = chain.operand(&self.views.operands(id)[0])?;
        let (program, _) = chain.finish(&source)?;
        // The largest that the first round's result can be.
        let partials = Form { count: spec.shape.count().max(result.count), columns: 1, ..result };
        let fits = |form| self.target.can_bind(&program.inputs, &[Binding { value: 0, form }]);
        (fits(result) && fits(partials)).then_some(program)
    }

    pub(super) fn softmax(&mut self, id: NodeId, log: bool) -> ValueId {
        let (spec, mut program) =
            (&self.graph[id].spec, Program::new(Kernel::Softmax, self.target.preferred_layout()));
        let form = program.form_of(spec);
        self.bind(&mut program, "source", id, 0);
        program.set([
            ("len", form.texels_for(columns_of(&spec.shape))),
            ("columns", form.columns),
            ("logarithm", log.into()),
        ]);
        self.emit_for(program, form)
    }

    pub(super) fn cumsum(&mut self, id: NodeId, axis: usize, reverse: bool) -> ValueId {
        let spec = &self.graph[id].spec;
        let [_, len, inner] = spec.shape.around(axis..axis + 1);
        let (mut value, mut span) = (self.dense(id, 0), 1);
        loop {
            let mut program = Program::new(Kernel::Cumsum, self.layout_across(spec, axis));
            let form = program.form_of(spec);
            program.input("source", value, form).combining(Binary::Add, spec.dtype);
            program.set([
                ("len", len),
                ("inner", form.texels_for(inner)),
                ("span", span),
                ("radix", RADIX),
                ("reverse", reverse.into()),
            ]);
            (value, span) = (self.emit_for(program, form), span * RADIX);
            if span >= len {
                return value;
            }
        }
    }
}

/// The program with a stored value as its input.
fn reading(mut program: Program, value: ValueId, form: Form) -> Program {
    program
        .input("source", value, form)
        .define("fn chain(texel: u32, linked: Quad) -> Quad { return load_source(texel); }");
    program
}
