use quadrel_graph::passes;
use quadrel_graph::{MatMul, NodeId, Rhs, Strided, pieces};

use super::Lowering;
use super::chain::Chain;
use crate::program::{Kernel, Program, ValueId};

/// The depth of one dispatch, which keeps its loop well within what software drivers allow.
const MAX_DEPTH: usize = 16_384;

/// A tile reaches memory in a scattered order. Past this many results, an epilogue that writes several tensors, as
/// an optimizer's does, is faster as a dispatch of its own.
const MAX_SCATTERED: usize = 16_384;

/// The multiplications that repay the longer compilation of a wide tile.
const WORTH_A_WIDE_TILE: usize = 1 << 22;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, id: NodeId, layout: MatMul, kernel: &passes::Kernel) {
        let factors = [0, 1].map(|side| self.dense(id, side));
        let (_, [_, k]) = layout.lhs_dims(&self.input_spec(id, 0).shape);
        let mut earlier = None;
        for depth in pieces(0..k.max(1), MAX_DEPTH) {
            let last = depth.end >= k;
            let (epilogue, stored) =
                if last { (&kernel.chain[..], &kernel.stored[..]) } else { (&[][..], &[id][..]) };
            let scattered = stored.len() > 2 && self.graph[id].spec.shape.count() > MAX_SCATTERED;
            let longest = if scattered { 0 } else { epilogue.len() };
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
            let (lowered, rest) = (0..=longest).rev().find_map(attempt).expect("a bare product always fits");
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
        program.define(format_args!("fn earlier(texel: u32) -> vec4f {{ return {sum}; }}"));
        program.define(format_args!("const LANES = {}u;", program.layout.lanes()));
        program.define(format_args!("const LHS_TRANSPOSED = {};", layout.lhs_transposed));
        program.define(format_args!("const RHS_TRANSPOSED = {};", layout.rhs == Rhs::Transposed));
        program.define(format_args!("const RAGGED_DEPTH = {};", k % 4 != 0));

        let [down, across] = self.tile_blocks([m, k, n]);
        program.define(advance(down, across)).set([("m", m), ("k", k), ("n", n)]);
        program.invocations = batch.iter().product::<usize>() * m.div_ceil(4 * down) * n.div_ceil(4 * across);
        program
    }

    /// How many blocks high and wide a tile is. On a software adapter a load costs as much as dozens of
    /// multiplications, so a large product pays for tiles that would spill a GPU's registers.
    fn tile_blocks(&self, [m, k, n]: [usize; 3]) -> [usize; 2] {
        let wide = self.target.software && m.saturating_mul(k).saturating_mul(n) >= WORTH_A_WIDE_TILE;
        [m.div_ceil(4).min(2), n.div_ceil(4).min(if wide { 4 } else { 2 })]
    }
}

fn advance(down: usize, across: usize) -> String {
    let mut code = format!("const DOWN = {down}u;\nconst ACROSS = {across}u;\n");
    code += "fn advance(tile: ptr<function, Tile>, place: Place, depth: u32, steps: u32) {\n";
    code.extend((0..across).map(|j| format!("    let b{j} = rhs_block(place, {j}u, depth, steps);\n")));
    for i in 0..down {
        code += &format!("    let a{i} = lhs_block(place, {i}u, depth, steps);\n");
        code.extend((0..across).map(|j| format!("    (*tile)[{}] += b{j} * a{i};\n", i * across + j)));
    }
    code + "}"
}
