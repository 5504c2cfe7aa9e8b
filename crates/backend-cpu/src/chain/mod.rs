//! Fused elementwise chains.
//!
//! A chain is compiled to code for an accumulator machine whose accumulator is a tile of vector registers.
//! The machine sees only rows of 32-bit elements, with narrow types widened and a bool as 0.0 or 1.0; [`Slot`]s
//! present memory that way.

mod compile;
mod functions;
mod interpret;
mod narrow;
mod stage;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use quadrel_graph::passes::Operand;
use quadrel_graph::{DType, NodeId, Op, Unary, pieces};

pub use self::compile::{Compiler, Mode, is_row};
pub use self::interpret::Stream;
use self::interpret::{Extent, Instruction, Interpreter};
use self::stage::Staged;
use crate::kernels;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::MAX_WIDTH;

/// The most operands, results and temporaries of one chain.
pub const MAX_SLOTS: usize = 64;
/// The elements that are staged at once: few enough that several such blocks stay in L1.
pub const BLOCK: usize = 1024;

/// One value, repeated across a row.
#[repr(align(64))]
struct Repeated([u32; MAX_WIDTH]);

/// Where an operand or a result is. The numbers are offsets into the thread's scratch.
enum Slot {
    /// In memory, in order.
    Dense(Place),
    /// One row that applies to every row of a matrix.
    Row(Place),
    /// A row of `period` elements, with copies after it: for a block or, if the stride is 0, for a row of a tile.
    Periodic {
        place: Place,
        period: usize,
        stride: usize,
    },
    Constant(Box<Repeated>),
    /// One element in memory, repeated across a row of scratch.
    Scalar(Place, usize),
    /// Anything else, copied to scratch a block at a time.
    Staged(Staged, usize),
    /// A result of fewer bits, copied from scratch a block at a time.
    Narrow(Place, DType, usize),
    /// One register tile.
    Temporary(usize),
    /// The matrix product that feeds the chain, or the input of the reduction that it feeds.
    Linked,
}

pub struct Chain {
    code: Vec<Instruction>,
    slots: Vec<Slot>,
    interpreter: Interpreter,
    width: usize,
    staged: bool,
    /// The chain uses the start of the thread's scratch, up to here.
    pub scratch_bytes: usize,
    /// The cost of one element, in sixteenths of a cycle.
    cost: usize,
}

/// The elements that one call covers.
struct Region {
    start: usize,
    /// The matrix column of the first element.
    column: usize,
    stride: usize,
    extent: Extent,
}

impl Chain {
    pub fn cycles(&self, elements: usize) -> usize {
        elements.saturating_mul(self.cost) / 16
    }

    /// Computes consecutive elements, at most a [`BLOCK`] if anything is staged. The last value goes to
    /// `result` if the chain feeds a reduction.
    ///
    /// # Safety
    /// As for [`Step::run`], with `elements` inside the chain's nodes and as many writable at `result`.
    #[inline]
    pub unsafe fn run_flat(&self, frame: Frame<'_>, elements: Range<usize>, result: *mut f32) {
        // The width is a power of two, and a division would show in the smallest ops.
        let (rows, rest) = (elements.len() >> self.width.ilog2(), elements.len() & (self.width - 1));
        let extent = Extent { rows, columns: self.width, rest };
        let region = Region { start: elements.start, column: 0, stride: self.width, extent };
        // SAFETY: the caller's promise, and staging areas hold a block.
        unsafe {
            if !self.staged {
                return self.run(frame, &region, Stream::rows(result, self.width));
            }
            for slot in &self.slots {
                if let Slot::Staged(staged, at) = slot {
                    staged.read(frame, elements.clone(), frame.scratch(*at));
                }
            }
            self.run(frame, &region, Stream::rows(result, self.width));
            for slot in &self.slots {
                if let Slot::Narrow(place, dtype, at) = *slot {
                    let to = frame.at::<u8>(place).add(elements.start * dtype.size());
                    narrow::narrow(dtype, slice::from_raw_parts(frame.scratch(at), elements.len()), to);
                }
            }
        }
    }

    /// Computes any number of consecutive elements. `linked` holds as many of the node that feeds the chain, if one does.
    ///
    /// # Safety
    /// As for [`run_flat`](Self::run_flat).
    #[inline]
    pub unsafe fn run_linked(&self, frame: Frame<'_>, elements: Range<usize>, linked: *mut f32) {
        for block in pieces(elements.clone(), if self.staged { BLOCK } else { elements.len() }) {
            // SAFETY: the caller's promise.
            unsafe { self.run_flat(frame, block.clone(), linked.wrapping_add(block.start - elements.start)) }
        }
    }

    /// Computes part of one panel of a matrix that is `stride` wide, from that part of its `product`.
    ///
    /// # Safety
    /// As for [`Step::run`]. The chain was compiled for this matrix, and the part lies inside it.
    #[inline]
    pub unsafe fn run_panel(
        &self,
        frame: Frame<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
        stride: usize,
        product: Stream,
    ) {
        let extent = Extent { rows: rows.len(), columns: columns.len(), rest: 0 };
        let region =
            Region { start: rows.start * stride + columns.start, column: columns.start, stride, extent };
        // SAFETY: the caller's promise.
        unsafe { self.run(frame, &region, product) }
    }

    /// The whole tensors that it touches, each with whether it writes it.
    pub fn dense_places(&self) -> Vec<(Place, bool)> {
        let mut places = Vec::new();
        // What is updated in place is written after it is read.
        for (index, slot) in self.slots.iter().enumerate().rev() {
            if let Slot::Dense(place) = *slot
                && places.iter().all(|&(other, _)| other != place)
            {
                let stores =
                    |it: &Instruction| matches!(*it, Instruction::Store(slot) if usize::from(slot) == index);
                places.push((place, self.code.iter().any(stores)));
            }
        }
        places
    }

    /// # Safety
    /// Every slot covers `region`.
    #[inline(always)]
    unsafe fn run(&self, frame: Frame<'_>, region: &Region, linked: Stream) {
        let mut streams = [MaybeUninit::uninit(); MAX_SLOTS];
        for (stream, slot) in streams.iter_mut().zip(&self.slots) {
            stream.write(match *slot {
                Slot::Dense(place) => {
                    Stream::rows(frame.at::<f32>(place).wrapping_add(region.start), region.stride)
                }
                Slot::Row(place) => Stream::rows(frame.at::<f32>(place).wrapping_add(region.column), 0),
                Slot::Periodic { place, period, stride } => {
                    Stream::rows(frame.at::<f32>(place).wrapping_add(region.start % period), stride)
                }
                Slot::Constant(ref row) => Stream::rows(row.0.as_ptr().cast_mut().cast(), 0),
                Slot::Scalar(place, at) => {
                    // SAFETY: the place holds one element, and the scratch a row.
                    unsafe { frame.scratch::<[u32; MAX_WIDTH]>(at).write([*frame.at(place); MAX_WIDTH]) };
                    Stream::rows(frame.scratch(at), 0)
                }
                Slot::Staged(_, at) | Slot::Narrow(.., at) => Stream::rows(frame.scratch(at), self.width),
                Slot::Temporary(at) => Stream::tile(frame.scratch(at), self.width),
                Slot::Linked => linked,
            });
        }
        // SAFETY: the code names only these slots, whose streams were just written.
        unsafe { (self.interpreter)(&self.code, streams.as_ptr().cast(), region.extent) }
    }
}

/// Lowers a chain on its own.
pub fn lower(lowering: &mut Lowering<'_>, nodes: &[NodeId], stored: &[NodeId]) {
    let graph = lowering.graph;
    if let [id] = *nodes
        && (graph[id].op.is_view() || graph[id].op == Op::Unary(Unary::Copy))
    {
        let to = lowering.home(id);
        return kernels::materialize(lowering, &lowering.views.operands(id)[0], to);
    }
    let chain = Compiler::new(lowering, Mode::Flat).chain(nodes, stored);
    emit(lowering, chain, graph[nodes[0]].spec.shape.count());
}

/// Lowers a copy of any operand.
pub fn copy(lowering: &mut Lowering<'_>, operand: &Operand, to: Place) {
    let chain = Compiler::new(lowering, Mode::Flat).copy(operand, to);
    emit(lowering, chain, operand.layout.count());
}

fn emit(lowering: &mut Lowering<'_>, chain: Chain, count: usize) {
    let (cycles, scratch_bytes) = (chain.cycles(count), chain.scratch_bytes);
    let elements = Split::new(count, lowering.parts(cycles), BLOCK);
    lowering.emit(Elementwise { chain, elements }, cycles, scratch_bytes);
}

struct Elementwise {
    chain: Chain,
    elements: Split,
}

impl Step for Elementwise {
    fn tasks(&self) -> usize {
        self.elements.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise; nothing is linked to this chain.
        unsafe { self.chain.run_linked(frame, self.elements.range(task), std::ptr::null_mut()) }
    }
}
