//! Gather and scatter.

use std::num::Wrapping;
use std::slice;

use quadrel_graph::{Error, Indexing, NodeId, Result};

use super::copy::BYTES_PER_CYCLE;
use super::runs::add_run;
use super::{copy_run, materialize};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, with_isa};

pub fn gather(lowering: &mut Lowering<'_>, id: NodeId, indexing: Indexing) {
    let [table, indices] = lowering.dense_inputs(id);
    let kernel = match lowering.dtype(id).size() {
        1 => Indexed::read::<u8>,
        2 => Indexed::read::<u16>,
        _ => with_isa!(lowering.level(), S => Indexed::read_words::<S>),
    };
    let dense = lowering.home(id);
    Indexed::lower(lowering, id, indexing, [table, indices, dense], kernel, false);
}

pub fn scatter(lowering: &mut Lowering<'_>, id: NodeId, indexing: Indexing, add: bool) {
    let (operands, table) = (lowering.views.operands(id), lowering.home(id));
    materialize(lowering, &operands[0], table);
    let kernel = match (lowering.dtype(id).size(), add) {
        (1, _) => Indexed::write::<u8>,
        (2, _) => Indexed::write::<u16>,
        (_, false) => Indexed::write::<u32>,
        _ if lowering.dtype(id).is_float() => with_isa!(lowering.level(), S => Indexed::add_floats::<S>),
        _ => Indexed::add_integers,
    };
    let places = [table, lowering.dense(&operands[1]), lowering.dense(&operands[2])];
    Indexed::lower(lowering, id, indexing, places, kernel, true);
}

type Kernel = unsafe fn(&Indexed, Frame<'_>, usize);

/// Pairs each row of a dense `[batch, outer, picks, inner]` with the entry of a `[batch, outer, len, inner]`
/// table that the `[batch, picks]` indices name.
struct Indexed {
    table: Place,
    indices: Place,
    dense: Place,
    batch: usize,
    outer: usize,
    len: usize,
    picks: usize,
    inner: usize,
    rows: Split,
    kernel: Kernel,
}

impl Indexed {
    fn lower(
        lowering: &mut Lowering<'_>,
        id: NodeId,
        Indexing { axis, batch_axes }: Indexing,
        [table, indices, dense]: [Place; 3],
        kernel: Kernel,
        writes_table: bool,
    ) {
        let shape = &lowering.input(id, 0).spec.shape;
        let ([batch, outer, _], [_, len, inner]) =
            (shape.around(batch_axes..axis), shape.around(axis..axis + 1));
        let picks = lowering.input(id, 1).spec.shape.around(0..batch_axes)[2];
        let rows = batch * outer * picks;
        let cycles = rows * (4 + inner * lowering.dtype(id).size() / BYTES_PER_CYCLE);
        // Duplicate indices must reach an entry in order, so from one task.
        let rows = Split::new(rows, lowering.parts(cycles), if writes_table { picks.max(1) } else { 1 });
        lowering.emit(
            Self { table, indices, dense, batch, outer, len, picks, inner, rows, kernel },
            cycles,
            0,
        );
    }

    /// Calls `transfer` with each entry and its row.
    ///
    /// # Safety
    /// As for [`Step::run`]; so for the kernels below, whose entries and rows never overlap.
    #[inline(always)]
    unsafe fn visit<T>(&self, frame: Frame<'_>, task: usize, transfer: impl Fn(*mut T, *mut T)) {
        let Self { outer, len, picks, inner, .. } = *self;
        let rows = self.rows.range(task);
        let (mut block, mut pick) = (rows.start / picks, rows.start % picks);
        let (mut batch, mut within) = (block / outer, block % outer);
        let (table, dense) = (frame.at::<T>(self.table), frame.at::<T>(self.dense));
        let indices = frame.at::<i32>(self.indices);
        for row in rows {
            // SAFETY: `prepare` found every index in range.
            unsafe {
                let index = *indices.add(batch * picks + pick) as usize;
                transfer(table.add((block * len + index) * inner), dense.add(row * inner));
            }
            pick += 1;
            if pick == picks {
                (pick, block, within) = (0, block + 1, within + 1);
                if within == outer {
                    (within, batch) = (0, batch + 1);
                }
            }
        }
    }

    unsafe fn read<T: Copy>(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: see `visit`.
        unsafe { self.visit::<T>(frame, task, |entry, row| copy(entry, row, self.inner)) }
    }

    unsafe fn write<T: Copy>(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: see `visit`.
        unsafe { self.visit::<T>(frame, task, |entry, row| copy(row, entry, self.inner)) }
    }

    unsafe fn read_words<S: Isa>(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: see `visit`.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    self.visit::<f32>(
                        frame,
                        task,
                        #[inline(always)]
                        |entry, row| copy_run(simd, entry, row, self.inner),
                    )
                },
            );
        }
    }

    unsafe fn add_floats<S: Isa>(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: see `visit`.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    self.visit::<f32>(
                        frame,
                        task,
                        #[inline(always)]
                        |entry, row| add_run(simd, row, entry, self.inner),
                    );
                },
            );
        }
    }

    unsafe fn add_integers(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: see `visit`.
        unsafe {
            self.visit::<Wrapping<i32>>(frame, task, |entry, row| {
                (0..self.inner).for_each(|at| *entry.add(at) += *row.add(at))
            })
        }
    }
}

/// # Safety
/// Both have `len` elements, and they do not overlap.
#[inline(always)]
unsafe fn copy<T: Copy>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { if len == 1 { to.write(*from) } else { to.copy_from_nonoverlapping(from, len) } }
}

impl Step for Indexed {
    fn tasks(&self) -> usize {
        self.rows.parts()
    }

    unsafe fn prepare(&self, frame: Frame<'_>) -> Result<()> {
        if self.rows.count == 0 {
            return Ok(());
        }
        // SAFETY: there are this many indices.
        let indices =
            unsafe { slice::from_raw_parts(frame.at::<i32>(self.indices), self.batch * self.picks) };
        match indices.iter().find(|&&index| index as usize >= self.len) {
            Some(&index) => Err(Error::IndexOutOfRange { index, len: self.len }),
            None => Ok(()),
        }
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.kernel)(self, frame, task) }
    }
}
