//! Packs temporaries into one block, so that those which are never alive together share memory.

use std::collections::BTreeMap;

use crate::memory::CACHE_LINE;

/// An arena that need not be as small as it can be.
const ROOMY_BYTES: usize = 24 << 20;

/// A temporary, and the first and last kernels that touch it.
pub struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// Each temporary's offset and the size of the block. They must be ordered by their first kernel.
///
/// Threads divide equal sizes alike. So where several share the work and memory allows, a temporary follows only one of
/// its own size, and no core has to take from another the lines that it writes.
pub fn pack(temporaries: &[Lifetime], threads: usize) -> (Vec<usize>, usize) {
    let by_size = (threads > 1).then(|| place(temporaries, true));
    by_size.filter(|&(_, bytes)| bytes <= ROOMY_BYTES).unwrap_or_else(|| place(temporaries, false))
}

fn place(temporaries: &[Lifetime], by_size: bool) -> (Vec<usize>, usize) {
    let size = |index: usize| temporaries[index].bytes.max(1).next_multiple_of(CACHE_LINE);
    let mut by_death: Vec<_> = (0..temporaries.len()).collect();
    by_death.sort_by_key(|&index| temporaries[index].last);
    let mut by_death = by_death.into_iter().peekable();

    let (mut arena, mut spare) = (Arena::default(), BTreeMap::<usize, Vec<usize>>::new());
    let mut offsets = Vec::with_capacity(temporaries.len());
    for (index, temporary) in temporaries.iter().enumerate() {
        while let Some(dead) = by_death.next_if(|&dead| temporaries[dead].last < temporary.first) {
            match by_size {
                true => spare.entry(size(dead)).or_default().push(offsets[dead]),
                false => arena.release(offsets[dead], size(dead)),
            }
        }
        offsets
            .push(spare.get_mut(&size(index)).and_then(Vec::pop).unwrap_or_else(|| arena.take(size(index))));
    }
    (offsets, arena.peak)
}

#[derive(Default)]
struct Arena {
    /// The sizes of the gaps below `top`, by offset.
    gaps: BTreeMap<usize, usize>,
    top: usize,
    /// Saturates, so a graph too large for memory fails to allocate and its offsets are never used.
    peak: usize,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        let best_fit = self.gaps.iter().filter(|&(_, &gap)| gap >= bytes).min_by_key(|&(_, &gap)| gap);
        let Some((&offset, &gap)) = best_fit else {
            let offset = self.top;
            self.top = offset.saturating_add(bytes);
            self.peak = self.peak.max(self.top);
            return offset;
        };
        self.gaps.remove(&offset);
        if gap > bytes {
            self.gaps.insert(offset + bytes, gap - bytes);
        }
        offset
    }

    fn release(&mut self, mut start: usize, bytes: usize) {
        let end = start.saturating_add(bytes);
        let end = end + self.gaps.remove(&end).unwrap_or(0);
        if let Some((&before, &gap)) = self.gaps.range(..start).next_back()
            && before + gap == start
        {
            self.gaps.remove(&before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.gaps.insert(start, end - start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_room_for_two_links() {
        let chain: Vec<_> =
            (0..50).map(|kernel| Lifetime { bytes: 640, first: kernel, last: kernel + 1 }).collect();
        assert_eq!(pack(&chain, 1).1, 2 * 640);
    }

    #[test]
    fn temporaries_that_are_alive_together_never_overlap() {
        let lifetime =
            |i: usize| Lifetime { bytes: i * 7919 % 1000, first: i / 2, last: i / 2 + i * 31 % 11 };
        let temporaries: Vec<_> = (0..300).map(lifetime).collect();
        for (offsets, total) in [1, 2].map(|threads| pack(&temporaries, threads)) {
            for (later, (b, &at_b)) in temporaries.iter().zip(&offsets).enumerate() {
                assert!(at_b + b.bytes <= total);
                for (a, &at_a) in temporaries[..later].iter().zip(&offsets).filter(|(a, _)| a.last >= b.first)
                {
                    assert!(at_a + a.bytes <= at_b || at_b + b.bytes <= at_a);
                }
            }
        }
    }
}
