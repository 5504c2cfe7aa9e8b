//! Matrix products.
//!
//! The right factor is cut into panels as wide as the register tile. One panel stays in L2 while a block of rows
//! of the left factor passes it. The order of each sum depends on the shapes alone, whatever the blocking.

mod ahead;
mod blocking;
mod epilogue;
mod factor;
mod narrow;
mod product;
mod routines;
mod row;
mod sparse;
mod successor;
mod tile;
mod touches;
mod weights;
mod words;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{DType, MatMul, NodeId, Rhs, Shape, Strided};

pub use self::ahead::{Area, Fetcher};
pub use self::blocking::PANEL_BYTES;
use self::blocking::{Blocking, STRIP_ROWS};
pub use self::epilogue::{Epilogue, Planned, Reach};
pub use self::factor::{Factor, Matrix, Outcome};
use self::narrow::Narrow;
use self::product::Product;
pub use self::routines::Routines;
use self::sparse::{Sparse, may_be_sparse};
use self::successor::FirstPanels;
pub use self::successor::Successor;
pub use self::tile::{ROW_GRAIN, Strip};
pub use self::touches::Touches;
pub use self::weights::{pack_weights, panels};
pub use self::words::{Words, narrow_products};
use crate::lower::Lowering;

/// Returns the nodes of the kernel's chain that it leaves undone.
pub fn lower<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    layout: MatMul,
    kernel: &'a Kernel,
) -> &'a [NodeId] {
    let (level, operands) = (lowering.level(), lowering.views.operands(id));
    let (lhs_batch, [mut m, k]) = layout.lhs_dims(&lowering.input(id, 0).spec.shape);
    let (rhs_batch, [_, n]) = layout.rhs_dims(&lowering.input(id, 1).spec.shape);
    let shape = &lowering.graph[id].spec.shape;
    let mut batch = Shape::from(&shape[..shape.rank() - 2]);

    let lhs_transposed = layout.lhs_transposed;
    let mut starts =
        [(&lhs_batch, m * k), (&rhs_batch, k * n)].map(|(own, size)| matrix_starts(own, size, &batch));
    // Matrices that share their right factor are one tall matrix.
    if rhs_batch.count() == 1 && !lhs_transposed {
        m *= std::mem::take(&mut batch).count();
        starts = [(); 2].map(|()| Strided::contiguous(&[]));
    }

    let blocking = Blocking::new(lowering, batch.count(), [m, k, n], layout);
    let [rows, columns] = blocking.task_size();
    let is_sparse = !lhs_transposed
        && may_be_sparse(lowering.graph, operands[0].node)
        && Sparse::suits([rows, k, columns], level);
    // A chain runs faster over whole rows, where it leaves no lanes empty.
    let reach = if !is_sparse && blocking.finishes_rows(level.width()) { Reach::Rows } else { Reach::Panels };
    let hot_rows = (!is_sparse && k <= blocking.depth).then_some(STRIP_ROWS);
    let Planned { epilogue, mut scratch, cycles, unfused } =
        Epilogue::plan(lowering, id, kernel, reach, hot_rows);
    let (cycles, packed_at) =
        (cycles + blocking.cycles, blocking.packed_bytes.map(|bytes| scratch.take(bytes)));
    let (a, b) = (lowering.dense(&operands[0]), lowering.dense(&operands[1]));
    if let Rhs::Panels(_) = layout.rhs {
        let (threads, tasks) = (lowering.threads().min(blocking.tasks()), blocking.tasks());
        let starts = (0..threads)
            .map(|thread| blocking.task((thread * tasks).div_ceil(threads)).2.start * k)
            .collect();
        let len = blocking.depth * n.next_multiple_of(level.lanes()).min(level.width());
        lowering.successor.announce(FirstPanels { weights: b, starts, len });
    }
    let step = Product {
        successor: lowering.successor.clone(),
        a,
        a_strides: if lhs_transposed { [1, m] } else { [k, 1] },
        b,
        rhs: layout.rhs,
        dims: [m, k, n],
        starts,
        blocking,
        epilogue,
        packed_at,
        routines: Routines::for_rows(m, level).on_words(layout.factors, level),
    };
    if is_sparse {
        let step = Sparse::new(step, &mut scratch, level);
        lowering.emit(step, cycles, scratch.bytes);
    } else if step.epilogue.chain.is_none()
        && layout.factors == DType::F32
        && Narrow::suits(step.dims, lhs_transposed, level)
    {
        lowering.emit(Narrow(step), cycles, Narrow::SCRATCH_BYTES);
    } else {
        lowering.emit(step, cycles, scratch.bytes);
    }
    unfused
}

/// Where a factor's matrix starts, for each matrix of the result.
fn matrix_starts(own: &Shape, size: usize, batch: &Shape) -> Strided {
    let mut starts = Strided::contiguous(own).broadcast(batch);
    starts.axes.iter_mut().for_each(|axis| axis.step *= size as isize);
    starts
}
