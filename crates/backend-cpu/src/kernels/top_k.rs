use std::slice;

use quadrel_graph::{DType, NodeId};

use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::{Isa, with_isa};

pub fn top_k(lowering: &mut Lowering<'_>, id: NodeId, axis: usize, k: usize, largest: bool) {
    let spec = &lowering.input(id, 0).spec;
    let [outer, len, inner] = spec.shape.around(axis..axis + 1);
    let ([from], to) = (lowering.dense_inputs(id), lowering.home(id));
    let cycles = spec.shape.count().saturating_mul(if k == 1 { 1 } else { 8 });
    let lines = Split::new(outer * inner, lowering.parts(cycles), 1);
    let kernel = with_isa!(lowering.level(), S => match spec.dtype {
        DType::I32 => TopK::sort::<S, false>,
        _ => TopK::sort::<S, true>,
    });
    let scratch_bytes = if k == 1 { 0 } else { len * size_of::<u64>() };
    lowering.emit(TopK { from, to, lines, len, inner, k, largest, kernel }, cycles, scratch_bytes);
}

/// Sorts each line down the middle axis of `[outer, len, inner]`.
struct TopK {
    from: Place,
    to: Place,
    lines: Split,
    len: usize,
    inner: usize,
    k: usize,
    largest: bool,
    kernel: unsafe fn(&Self, Frame<'_>, usize),
}

/// An integer that sorts as the element should, with the element's index in its low half to break ties.
#[inline(always)]
fn rank<const FLOAT: bool>(bits: u32, index: usize, largest: bool) -> u64 {
    const SIGN: u32 = 1 << 31;
    let magnitude = bits & !SIGN;
    let signed = if FLOAT && bits & SIGN != 0 { magnitude.wrapping_neg() } else { bits };
    let key = if largest { !(signed ^ SIGN) } else { signed ^ SIGN };
    let key = if FLOAT && magnitude > f32::INFINITY.to_bits() { 0 } else { key };
    u64::from(key) << 32 | index as u64
}

impl TopK {
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn sort<S: Isa, const FLOAT: bool>(&self, frame: Frame<'_>, task: usize) {
        let Self { len, inner, k, largest, .. } = *self;
        // SAFETY: each line lies inside the input, its `k` results inside the output, and its ranks in scratch.
        unsafe {
            S::enter(
                #[inline(always)]
                |_| {
                    for line in self.lines.range(task) {
                        let (block, column) =
                            if inner == 1 { (line, 0) } else { (line / inner, line % inner) };
                        let from = frame.at::<u32>(self.from).add(block * len * inner + column);
                        let to = frame.at::<u32>(self.to).add(block * k * inner + column);
                        if k == 1 {
                            let mut best = u64::MAX;
                            for index in 0..len {
                                best = best.min(rank::<FLOAT>(*from.add(index * inner), index, largest));
                            }
                            to.write(best as u32);
                            continue;
                        }
                        let ranks = slice::from_raw_parts_mut(frame.scratch::<u64>(0), len);
                        for (index, slot) in ranks.iter_mut().enumerate() {
                            *slot = rank::<FLOAT>(*from.add(index * inner), index, largest);
                        }
                        ranks.select_nth_unstable(k - 1).0.sort_unstable();
                        (0..k).for_each(|place| to.add(place * inner).write(ranks[place] as u32));
                    }
                },
            );
        }
    }
}

impl Step for TopK {
    fn tasks(&self) -> usize {
        self.lines.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.kernel)(self, frame, task) }
    }
}
