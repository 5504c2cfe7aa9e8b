//! Matrix products.
//!
//! The right factor is cut into panels as wide as the register tile. One panel stays in L2 while the rows of
//! the left factor pass it, read in place. Every sum runs in order of depth, whatever the blocking.

mod blocking;
mod epilogue;
mod factor;
mod narrow;
mod product;
mod routines;
mod tile;
mod weights;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{MatMul, NodeId, Shape, Strided};

use self::blocking::Blocking;
pub use self::blocking::PANEL_BYTES;
pub use self::epilogue::{Epilogue, Reach};
pub use self::factor::{Factor, Matrix, Outcome};
use self::narrow::Narrow;
use self::product::{MAX_WANTED, Product, STRIP_ROWS};
pub use self::routines::Routines;
pub use self::tile::{ROW_GRAIN, Strip};
pub use self::weights::{pack_weights, panels};
use crate::chain::{self, Chain};
use crate::lower::Lowering;
use crate::simd::MAX_WIDTH;

pub fn lower(lowering: &mut Lowering<'_>, id: NodeId, layout: MatMul, kernel: &Kernel) {
    let (level, operands) = (lowering.level(), lowering.views.operands(id));
    let (lhs_batch, [mut m, k]) = layout.lhs_dims(&lowering.input(id, 0).spec.shape);
    let (rhs_batch, [_, n]) = layout.rhs_dims(&lowering.input(id, 1).spec.shape);
    let shape = &lowering.graph[id].spec.shape;
    let mut batch = Shape::from(&shape[..shape.rank() - 2]);

    let mut lhs = operands[0].clone();
    let lhs_transposed = layout.lhs_transposed && blocking::reads_transposed_lhs(m, k, n, level);
    if layout.lhs_transposed && !lhs_transposed {
        let rank = lhs.layout.axes.len();
        lhs.layout.axes.swap(rank - 2, rank - 1);
    }
    let mut starts =
        [(&lhs_batch, m * k), (&rhs_batch, k * n)].map(|(own, size)| matrix_starts(own, size, &batch));
    // Matrices that share their right factor are one tall matrix.
    if rhs_batch.count() == 1 && !lhs_transposed {
        m *= std::mem::take(&mut batch).count();
        starts = [(); 2].map(|()| Strided::contiguous(&[]));
    }

    let blocking = Blocking::new(lowering, batch.count(), [m, k, n], layout.rhs);
    let Epilogue { bias, relu, product, chain, unfused } =
        Epilogue::new(lowering, id, kernel, n, Reach::Panels);
    let stays_hot = chain.is_some() && k <= blocking.depth && !kernel.stored.contains(&product);
    let hot_at = chain.as_ref().map_or(0, |chain| chain.scratch_bytes);
    let panel_at = hot_at + if stays_hot { STRIP_ROWS * MAX_WIDTH * size_of::<f32>() } else { 0 };
    let cycles = blocking.cycles + chain.as_ref().map_or(0, |chain| chain.cycles(shape.count()));
    let scratch_bytes = panel_at + blocking.panel_bytes;
    let mut wanted =
        chain.as_ref().filter(|_| lowering.parts(cycles) > 1).map(Chain::dense_places).unwrap_or_default();
    wanted.truncate(MAX_WANTED);
    let step = Product {
        a: lowering.dense(&lhs),
        a_strides: if lhs_transposed { [1, m] } else { [k, 1] },
        b: lowering.dense(&operands[1]),
        rhs: layout.rhs,
        c: (!stays_hot).then(|| lowering.home(product)),
        dims: [m, k, n],
        starts,
        blocking,
        bias,
        relu,
        wanted,
        chain,
        hot_at,
        panel_at,
        routines: Routines::of(level),
    };
    if step.chain.is_none() && Narrow::suits(step.dims, lhs_transposed, level) {
        lowering.emit(Narrow(step), cycles, Narrow::SCRATCH_BYTES);
    } else {
        lowering.emit(step, cycles, scratch_bytes);
    }
    if !unfused.is_empty() {
        chain::lower(lowering, unfused, &kernel.stored);
    }
}

/// Where a factor's matrix starts, for each matrix of the result.
fn matrix_starts(own: &Shape, size: usize, batch: &Shape) -> Strided {
    let mut starts = Strided::contiguous(own).broadcast(batch);
    starts.axes.iter_mut().for_each(|axis| axis.step *= size as isize);
    starts
}
