//! Matrix products.
//!
//! The right factor is cut into panels as wide as the register tile. One panel stays in L2 while the rows of
//! the left factor pass it, read in place. Every sum runs in order of depth, whatever the blocking.

mod blocking;
mod epilogue;
mod tile;
mod weights;

use std::ops::Range;
use std::ptr;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{MatMul, NodeId, Rhs, Shape, Strided};

use self::blocking::Blocking;
use self::epilogue::Epilogue;
use self::tile::{ROW_GRAIN, Strip};
pub use self::weights::pack_weights;
use crate::chain::{self, Chain, Stream};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Step, pieces};
use crate::simd::transpose::{Transposition, transpose};
use crate::simd::{MAX_WIDTH, with_isa};

/// The rows that are multiplied before an epilogue takes them, while they are still in L1.
const HOT_ROWS: usize = 2 * ROW_GRAIN;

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
    let Epilogue { bias, relu, product, chain, unfused } = Epilogue::new(lowering, id, kernel, n);
    let stays_hot = chain.is_some() && k <= blocking.depth && !kernel.stored.contains(&product);
    let hot_at = chain.as_ref().map_or(0, |chain| chain.scratch_bytes);
    let panel_at = hot_at + if stays_hot { HOT_ROWS * MAX_WIDTH * size_of::<f32>() } else { 0 };
    let cycles = blocking.cycles + chain.as_ref().map_or(0, |chain| chain.cycles(shape.count()));
    let scratch_bytes = panel_at + blocking.panel_bytes;
    let gemm = Gemm {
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
        chain,
        hot_at,
        panel_at,
        lanes: level.lanes(),
        width: level.width(),
        multiply: with_isa!(level, S => tile::multiply::<S>),
        pack: with_isa!(level, S => tile::pack::<S>),
        transpose: with_isa!(level, S => transpose::<S>),
    };
    lowering.emit(gemm, cycles, scratch_bytes);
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

struct Gemm {
    a: Place,
    a_strides: [usize; 2],
    b: Place,
    rhs: Rhs,
    /// `None` if only the chain needs the product, which then never leaves scratch.
    c: Option<Place>,
    dims: [usize; 3],
    starts: [Strided; 2],
    blocking: Blocking,
    bias: Option<Place>,
    relu: bool,
    chain: Option<Chain>,
    hot_at: usize,
    panel_at: usize,
    lanes: usize,
    width: usize,
    multiply: unsafe fn(&Strip),
    pack: unsafe fn(*const f32, usize, [usize; 2], *mut f32),
    transpose: unsafe fn(&Transposition),
}

impl Step for Gemm {
    fn tasks(&self) -> usize {
        self.blocking.tasks()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (matrices, rows, columns) = self.blocking.task(task);
        let k = self.dims[1];
        for matrix in matrices {
            // A product of depth zero still has to write its zeros.
            for depth in pieces(0..k.max(1), self.blocking.depth) {
                for columns in pieces(columns.clone(), self.width) {
                    // SAFETY: the caller's promise; the block is this task's own.
                    unsafe { self.block(frame, matrix, rows.clone(), depth.start..depth.end.min(k), columns) }
                }
            }
        }
    }
}

impl Gemm {
    /// Adds one range of depth to some rows of one panel of the result.
    ///
    /// # Safety
    /// As for [`Step::run`], with the ranges inside the matrices and the earlier depths done.
    #[inline(always)]
    unsafe fn block(
        &self,
        frame: Frame<'_>,
        matrix: usize,
        rows: Range<usize>,
        depth: Range<usize>,
        columns: Range<usize>,
    ) {
        let ([m, k, n], [a_row, a_depth]) = (self.dims, self.a_strides);
        let last = depth.end == k;
        let chain = self.chain.as_ref().filter(|_| last);
        let a = frame.at::<f32>(self.a).wrapping_add(self.starts[0].position(matrix) + depth.start * a_depth);
        let bias = self.bias.filter(|_| last).map(|bias| frame.at::<f32>(bias).wrapping_add(columns.start));
        // SAFETY: the caller's promise. Scratch holds a panel and, if `c` is absent, the hot rows.
        unsafe {
            let (b, b_stride) = self.panel(frame, matrix, depth.clone(), columns.clone());
            for rows in pieces(rows, if chain.is_some() { HOT_ROWS } else { m }) {
                let stacked = matrix * m + rows.start..matrix * m + rows.end;
                let (c, c_stride) = match self.c {
                    Some(c) => (frame.at::<f32>(c).add(stacked.start * n + columns.start), n),
                    None => (frame.scratch(self.hot_at), self.width),
                };
                (self.multiply)(&Strip {
                    rows: rows.len(),
                    columns: columns.len(),
                    depth: depth.len(),
                    a: a.wrapping_add(rows.start * a_row),
                    a_strides: self.a_strides,
                    b,
                    b_stride,
                    c,
                    c_stride,
                    resume: depth.start > 0,
                    bias: bias.unwrap_or(ptr::null_mut()),
                    relu: self.relu && last,
                });
                if let Some(chain) = chain {
                    chain.run_panel(frame, stacked, columns.clone(), n, Stream::rows(c, c_stride));
                }
            }
        }
    }

    /// Part of one panel of the right factor, and its stride. It is packed into scratch if need be.
    ///
    /// # Safety
    /// As for [`block`](Self::block).
    #[inline(always)]
    unsafe fn panel(
        &self,
        frame: Frame<'_>,
        matrix: usize,
        depth: Range<usize>,
        columns: Range<usize>,
    ) -> (*const f32, usize) {
        let [_, k, n] = self.dims;
        let b = frame.at::<f32>(self.b).wrapping_add(self.starts[1].position(matrix));
        let padded = |columns: usize| (columns + self.lanes - 1) & !(self.lanes - 1);
        let (to, to_stride) = (frame.scratch(self.panel_at), padded(columns.len()));
        match self.rhs {
            Rhs::Panels(_) => {
                let width = padded(n).min(self.width);
                return (b.wrapping_add(columns.start * k + depth.start * width), width);
            }
            Rhs::Plain => {
                let from = b.wrapping_add(depth.start * n + columns.start);
                if self.blocking.rhs_in_place && to_stride == columns.len() {
                    return (from, n);
                }
                // SAFETY: the caller's promise.
                unsafe { (self.pack)(from, n, [depth.len(), columns.len()], to) }
            }
            Rhs::Transposed => {
                let from = b.wrapping_add(columns.start * k + depth.start);
                let (rows, columns) = (columns.len(), depth.len());
                let job = Transposition {
                    from,
                    from_stride: k as isize,
                    rows,
                    columns,
                    to,
                    to_stride,
                    padded: true,
                };
                // SAFETY: the caller's promise.
                unsafe { (self.transpose)(&job) }
            }
        }
        (to, to_stride)
    }
}
