//! The gradient of an embedding: a table of zeros with some rows added in. Made a few rows at a time, it reaches the chain
//! that reads it, such as an optimizer's, without ever being whole.

use std::slice;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{DType, Graph, Indexing, NodeId, Op, Result, pieces};

use super::copy::BYTES_PER_CYCLE;
use crate::chain::{BLOCK, Chain, Compiler, Mode};
use crate::gemm::Area;
use crate::lower::Lowering;
use crate::native::Special;
use crate::plan::{Frame, Place, Regions, Split, Step};
use crate::simd::{Isa, with_isa};

const ROWS: Indexing = Indexing { axis: 0, batch_axes: 0 };
/// Ends a list of updates.
const END: usize = usize::MAX;

/// Replaces each such scatter whose indices a gather checks. It then cannot fail, so its chain may update in place.
pub fn fuse_row_sums(graph: &Graph) -> Result<Graph> {
    let mut checked = Vec::new();
    graph.rewrite(|new, _, node| match (&node.op, &node.inputs[..]) {
        (Op::Gather(ROWS), &[table, indices]) if node.spec.bytes() > 0 => {
            checked.push((indices, new[table].spec.shape[0]));
            new.keep(node)
        }
        (Op::Scatter { indexing: ROWS, add: true }, &[base, indices, updates])
            if matches!(new[base].op, Op::Fill(value, _) if value.bits() == 0)
                && node.spec.dtype == DType::F32
                && node.spec.shape.count() > BLOCK
                && checked.contains(&(indices, node.spec.shape[0])) =>
        {
            new.add(Special::RowSums(node.spec.shape).into(), &[indices, updates])
        }
        _ => new.keep(node),
    })
}

pub fn row_sums(lowering: &mut Lowering<'_>, id: NodeId, kernel: &Kernel) {
    let (spec, picks) = (&lowering.graph[id].spec, lowering.input(id, 0).spec.shape.count());
    let [_, rows, width] = spec.shape.around(0..1);
    let chain = (!kernel.chain.is_empty())
        .then(|| Compiler::new(lowering, Mode::After(id)).chain(&kernel.chain, &kernel.stored));
    let cycles = chain.as_ref().map_or(0, |chain| chain.cycles(rows * width))
        + (rows + picks) * width * size_of::<f32>() / BYTES_PER_CYCLE;
    // A power of two keeps a block's start on a cache line, and finds a row's block without dividing.
    let block_rows = (2 * BLOCK).div_ceil(width).next_power_of_two();
    let rows = Split::new(rows, lowering.parts(cycles), block_rows);

    let mut scratch = Regions::default();
    scratch.take(chain.as_ref().map_or(0, |chain| chain.scratch_bytes));
    let offsets = [
        rows.each / block_rows * size_of::<usize>(),
        picks * size_of::<usize>(),
        block_rows * width * size_of::<f32>(),
    ]
    .map(|bytes| scratch.take(bytes));
    let step = RowSums {
        inputs: lowering.dense_inputs(id),
        home: kernel.stored.contains(&id).then(|| lowering.home(id)),
        add: with_isa!(lowering.level(), S => add::<S>),
        chain,
        picks,
        width,
        rows,
        block_rows,
        offsets,
    };
    lowering.emit(step, cycles, scratch.bytes);
}

struct RowSums {
    /// The indices and the updates.
    inputs: [Place; 2],
    /// `None` if only the chain needs the table.
    home: Option<Place>,
    chain: Option<Chain>,
    picks: usize,
    width: usize,
    rows: Split,
    block_rows: usize,
    /// In scratch: of each block's first update, of the one that follows each update in its block, and of a block.
    offsets: [usize; 3],
    add: unsafe fn(*const f32, *mut f32, usize),
}

impl Step for RowSums {
    fn tasks(&self) -> usize {
        self.rows.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let (&Self { picks, width, block_rows, .. }, rows) = (self, self.rows.range(task));
        let update = |pick: usize| frame.at::<f32>(self.inputs[1]).wrapping_add(pick * width);
        // SAFETY: the caller's promise, and scratch has these regions. An index outside the task's rows is never used.
        unsafe {
            let indices = slice::from_raw_parts(frame.at::<i32>(self.inputs[0]), picks);
            let firsts =
                slice::from_raw_parts_mut(frame.scratch(self.offsets[0]), rows.len().div_ceil(block_rows));
            let following = slice::from_raw_parts_mut(frame.scratch(self.offsets[1]), picks);
            firsts.fill(END);
            for (pick, &index) in
                indices.iter().enumerate().rev().filter(|&(_, &row)| rows.contains(&(row as usize)))
            {
                let first = &mut firsts[(index as usize - rows.start) >> block_rows.ilog2()];
                following[pick] = std::mem::replace(first, pick);
            }
            let following = &*following;
            let picks_of = |block: usize| {
                let some = |pick: &usize| Some(*pick).filter(|&pick| pick != END);
                std::iter::successors(firsts.get(block).and_then(some), move |&pick| some(&following[pick]))
            };
            for (block, rows) in pieces(rows, block_rows).enumerate() {
                picks_of(block + 1).for_each(|pick| Area::dense(update(pick), width).fetch());
                let elements = rows.start * width..rows.end * width;
                let sums = self
                    .home
                    .map_or(frame.scratch(self.offsets[2]), |home| frame.at::<f32>(home).add(elements.start));
                sums.write_bytes(0, elements.len());
                for pick in picks_of(block) {
                    (self.add)(update(pick), sums.add((indices[pick] as usize - rows.start) * width), width);
                }
                self.chain.iter().for_each(|chain| chain.run_linked(frame, elements.clone(), sums));
            }
        }
    }
}

/// # Safety
/// The processor has `S`, and both rows have `len` elements.
unsafe fn add<S: Isa>(from: *const f32, to: *mut f32, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| super::runs::add_run(simd, from, to, len),
        );
    }
}
