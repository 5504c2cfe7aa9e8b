use quadrel_graph::passes;
use quadrel_graph::{MatMul, NodeId, Rhs, Strided};

use super::Lowering;
use super::chain::Chain;
use crate::plan::pieces;
use crate::program::{Kernel, Program, ValueId};

/// The depth of one dispatch, which keeps its loop well within what software drivers allow.
const MAX_DEPTH: usize = 16_384;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, id: NodeId, layout: MatMul, kernel: &passes::Kernel) {
        let factors = [0, 1].map(|side| self.dense(id, side));
        let (_, [_, k]) = layout.lhs_dims(&self.input_spec(id, 0).shape);
        let mut earlier = None;
        for depth in pieces(0..k.max(1), MAX_DEPTH) {
            let last = depth.end >= k;
            let (epilogue, stored) =
                if last { (&kernel.chain[..], &kernel.stored[..]) } else { (&[][..], &[id][..]) };
            // As much of the epilogue as can be bound, and read a texel at a time.
            let attempt = |len: usize| {
                let mut program = self.product(id, layout, factors, earlier);
                program.set([("first_depth", depth.start), ("end_depth", depth.end.min(k))]);
                let mut chain = Chain::new(self, program, &self.graph[id].spec);
                chain.link(id);
                let (fused, rest) = epilogue.split_at(len);
                chain.compute(Some(fused).filter(|fused| !self.loops(fused))?)?;
                self.needed(&[&[id], fused].concat(), rest, stored)
                    .into_iter()
                    .for_each(|id| chain.store(id));
                Some((chain.finish("Quad()")?, rest))
            };
            let (lowered, rest) =
                (0..=epilogue.len()).rev().find_map(attempt).expect("a bare product always fits");
            self.emit_chain(lowered);
            self.chain(rest, stored);
            earlier = (!last).then(|| self.home(id).value);
        }
    }

    /// The program without its range of depth and its epilogue.
    fn product(
        &self,
        id: NodeId,
        layout: MatMul,
        factors: [ValueId; 2],
        earlier: Option<ValueId>,
    ) -> Program {
        let ([lhs, rhs], spec) = ([0, 1].map(|side| self.input_spec(id, side)), &self.graph[id].spec);
        let ((lhs_batch, [mut m, k]), (rhs_batch, [_, n])) =
            (layout.lhs_dims(&lhs.shape), layout.rhs_dims(&rhs.shape));
        let mut batch = &spec.shape[..spec.shape.rank() - 2];
        let mut matrices = [&lhs_batch, &rhs_batch].map(|own| Strided::contiguous(own).broadcast(batch));
        // Matrices that share their right factor are one tall matrix.
        if rhs_batch.count() == 1 && !layout.lhs_transposed {
            (m, batch, matrices) = (m * lhs_batch.count(), &[], [(); 2].map(|()| Strided::contiguous(&[])));
        }

        let mut program = Program::new(Kernel::MatMul, self.target.preferred_layout());
        for ((name, spec), (value, matrices)) in
            [("lhs", lhs), ("rhs", rhs)].into_iter().zip(factors.into_iter().zip(matrices))
        {
            let position = program.position(&matrices, "batch");
            program.input(name, value, program.form_of(spec));
            program.define(format_args!("fn {name}_matrix(batch: u32) -> u32 {{ return {position}; }}"));
        }
        let sum = earlier.map_or("vec4f()", |value| {
            program.input("partial", value, program.form_of(spec));
            "floats(load_partial(texel))"
        });
        let (tall, wide) = (m > 4, n > 4);
        let switches = [
            ("LHS_TRANSPOSED", layout.lhs_transposed),
            ("RHS_TRANSPOSED", layout.rhs == Rhs::Transposed),
            ("TALL", tall),
            ("WIDE", wide),
        ];
        switches.iter().for_each(|(name, on)| _ = program.define(format_args!("const {name} = {on};")));
        program.define(format_args!("const LANES = {}u;", program.layout.lanes()));
        program.define(format_args!("fn earlier(texel: u32) -> vec4f {{ return {sum}; }}"));
        program.set([("m", m), ("k", k), ("n", n)]).invocations =
            batch.iter().product::<usize>() * m.div_ceil(8) * n.div_ceil(8);
        program
    }
}
