use fearless_simd::prelude::*;
use quadrel_graph::{NodeId, pieces};

use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::transpose::{load_square, store_square, transposed};
use crate::simd::{Isa, MAX_LANES, math, with_isa};

pub fn softmax(lowering: &mut Lowering<'_>, id: NodeId, log: bool) {
    let (level, shape) = (lowering.level(), &lowering.graph[id].spec.shape);
    let [rows, len, _] = shape.around(shape.rank() - 1..shape.rank());
    let ([from], to) = (lowering.dense_inputs(id), lowering.home(id));
    let cycles = shape.count().saturating_mul(16) / level.lanes();
    let narrow = len <= level.lanes() && rows > 2;
    let rows = Split::new(rows, lowering.parts(cycles), if narrow { MAX_LANES } else { 1 });
    let kernel = with_isa!(level, S => if narrow { across_rows::<S> } else { along_rows::<S> });
    lowering.emit(Softmax { from, to, rows, len, log, kernel }, cycles, 0);
}

struct Softmax {
    from: Place,
    to: Place,
    rows: Split,
    len: usize,
    log: bool,
    kernel: unsafe fn(*const f32, *mut f32, [usize; 2], bool),
}

impl Step for Softmax {
    fn tasks(&self) -> usize {
        self.rows.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let rows = self.rows.range(task);
        let [from, to] =
            [self.from, self.to].map(|place| frame.at::<f32>(place).wrapping_add(rows.start * self.len));
        // SAFETY: both hold these rows.
        unsafe { (self.kernel)(from, to, [rows.len(), self.len], self.log) }
    }
}

/// Gives each row a lane, so that short rows still fill the vectors.
///
/// # Safety
/// The processor has `S`, `len` is at most its lanes, and both matrices are `[rows, len]`.
unsafe fn across_rows<S: Isa>(from: *const f32, to: *mut f32, [rows, len]: [usize; 2], log: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for rows in pieces(0..rows, S::LANES) {
                    let size = [rows.len(), len];
                    let mut square =
                        transposed::<S>(load_square(simd, from.add(rows.start * len), len as isize, size));
                    let columns = &mut square[..len];
                    let (mut max, mut sum) = (columns[0], simd.splat(0.0));
                    for &column in columns.iter() {
                        max = max.max(column);
                    }
                    for column in columns.iter_mut() {
                        let exp = math::exp(simd, *column - max);
                        *column = if log { *column - max } else { exp };
                        sum += exp;
                    }
                    let total = if log { math::log(simd, sum) } else { sum };
                    for column in columns.iter_mut() {
                        *column = if log { *column - total } else { *column / total };
                    }
                    store_square(simd, to.add(rows.start * len), len, size, &transposed::<S>(square));
                }
            },
        );
    }
}

/// A NaN may get past the maximum, but not past the sum.
///
/// # Safety
/// The processor has `S`, and both matrices are `[rows, len]`.
unsafe fn along_rows<S: Isa>(from: *const f32, to: *mut f32, [rows, len]: [usize; 2], log: bool) {
    // The last vector of a row is the only one that can be partial.
    let last = (len - 1) / S::LANES * S::LANES;
    let lanes = len - last;
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..rows {
                    let (from, to) = (from.add(row * len), to.add(row * len));
                    let end =
                        simd.keep_first(lanes, simd.load_first(lanes, from.add(last)), f32::NEG_INFINITY);
                    let mut max = end;
                    for at in (0..last).step_by(S::LANES) {
                        max = max.max(simd.load(from.add(at)));
                    }
                    let max = max.reduce_max();

                    let end_exp = math::exp(simd, end - max);
                    let mut sum = end_exp;
                    for at in (0..last).step_by(S::LANES) {
                        let shifted = simd.load(from.add(at)) - max;
                        let exp = math::exp(simd, shifted);
                        simd.store(to.add(at), if log { shifted } else { exp });
                        sum += exp;
                    }
                    // In order, like `across_rows`, so that a row's result does not depend on the batch size.
                    let sum = simd.splat(if last == 0 {
                        sum.as_slice()[..len].iter().sum()
                    } else {
                        sum.reduce_sum()
                    });

                    let total = if log { math::log(simd, sum) } else { sum };
                    for at in (0..last).step_by(S::LANES) {
                        let value = simd.load(to.add(at));
                        simd.store(to.add(at), if log { value - total } else { value / total });
                    }
                    simd.store_first(
                        lanes,
                        to.add(last),
                        if log { end - max - total } else { end_exp / total },
                    );
                }
            },
        );
    }
}
