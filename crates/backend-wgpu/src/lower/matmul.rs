use quadrel_graph::passes;
use quadrel_graph::{MatMul, NodeId, Rhs, Strided};

use super::Lowering;
use super::product::{Depth, is_large};
use super::tile::Tile;
use crate::layout::columns_of;
use crate::program::{Kernel, Program};

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, id: NodeId, layout: MatMul, kernel: &passes::Kernel) {
        let ([lhs, rhs], spec) = ([0, 1].map(|side| self.input_spec(id, side)), &self.graph[id].spec);
        let ((lhs_batch, [mut m, k]), (rhs_batch, [_, n])) =
            (layout.lhs_dims(&lhs.shape), layout.rhs_dims(&rhs.shape));
        let mut batch = &spec.shape[..spec.shape.rank() - 2];
        let mut matrices = [&lhs_batch, &rhs_batch].map(|own| Strided::contiguous(own).broadcast(batch));
        // Matrices that share their right factor are one tall matrix.
        if rhs_batch.count() == 1 && !layout.lhs_transposed {
            (m, batch, matrices) = (m * lhs_batch.count(), &[], [(); 2].map(|()| Strided::contiguous(&[])));
        }

        let mut program = self.product_of_inputs(Kernel::MatMul, id, [0, 1]);
        for (name, matrices) in ["lhs", "rhs"].into_iter().zip(matrices) {
            let position = program.position(&matrices, "batch");
            program.define(format_args!("fn {name}_matrix(batch: u32) -> u32 {{ return {position}; }}"));
        }
        let matrices = batch.iter().product();
        let large = is_large(&[matrices, m, k, n]);
        let tile = Tile::choose([m, n], large, self.target.tuning);
        program.flag([
            ("LHS_TRANSPOSED", layout.lhs_transposed),
            ("RHS_TRANSPOSED", layout.rhs == Rhs::Transposed),
            ("RAGGED_DEPTH", k % (4 * tile.stage()) != 0),
            ("PADDED", false),
        ]);
        program.tiled(tile).set([("m", m), ("k", k), ("n", n)]).jobs = matrices * tile.count([m, n]);
        self.product(id, program, Depth { len: k, step: 4, large }, kernel);
    }

    /// A program with these two of a node's inputs as the matrices of `factors.wgsl`.
    pub(super) fn product_of_inputs(&mut self, kernel: Kernel, id: NodeId, inputs: [usize; 2]) -> Program {
        let mut program = Program::new(kernel, self.target.preferred_layout());
        for (name, index) in ["lhs", "rhs"].into_iter().zip(inputs) {
            self.bind(&mut program, name, id, index);
            program.set([(&format!("{name}_stride"), columns_of(&self.input_spec(id, index).shape))]);
        }
        program.set([("result_stride", columns_of(&self.graph[id].spec.shape))]);
        program
    }
}
