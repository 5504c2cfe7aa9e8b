//! Keeps large allocations for reuse. The system allocator hands them back to the kernel, and faulting their pages
//! in again takes longer than most operations on them.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::memory::Allocation;

/// The system allocator reuses smaller ones well.
pub const LARGE_BYTES: usize = 128 << 10;
const MAX_IDLE_BYTES: usize = 256 << 20;
/// Sizes between two powers of two are rounded up to this many, so that similar ones serve each other.
const SIZE_CLASSES: usize = 8;

/// The large allocations of one device. Together they never take over a quarter more than was once in use.
#[derive(Default)]
pub struct Spares(Mutex<State>);

#[derive(Default)]
struct State {
    /// The oldest comes first.
    idle: VecDeque<Allocation>,
    idle_bytes: usize,
    used_bytes: usize,
    most_used_bytes: usize,
}

impl Spares {
    pub fn idle_bytes(&self) -> usize {
        self.0.lock().idle_bytes
    }

    /// At least `len` bytes, which must come back through [`put_back`](Self::put_back) or [`free`](Self::free).
    pub fn take(&self, len: usize) -> Option<Allocation> {
        let capacity = len.checked_next_multiple_of((1 << len.ilog2()) / SIZE_CLASSES)?;
        let mut state = self.0.lock();
        // The newest is the likeliest to be in a cache.
        let newest = state.idle.iter().rposition(|spare| spare.capacity() == capacity);
        if let Some(spare) = newest.and_then(|position| state.idle.remove(position)) {
            state.idle_bytes -= capacity;
            state.count_as_used(capacity);
            return Some(spare);
        }
        let used = state.used_bytes.saturating_add(capacity);
        let most = state.most_used_bytes.max(used);
        let evicted = state.shrink_to(most - used + most / 4);
        drop((state, evicted));

        let allocate = || Allocation::uninitialized(capacity);
        let fresh = allocate().or_else(|| {
            self.trim();
            allocate()
        })?;
        fresh.prefer_huge_pages(len);
        self.0.lock().count_as_used(capacity);
        Some(fresh)
    }

    pub fn put_back(&self, allocation: Allocation) {
        let Some(room) = MAX_IDLE_BYTES.checked_sub(allocation.capacity()) else {
            return self.free(allocation);
        };
        let mut state = self.0.lock();
        let evicted = state.shrink_to(room);
        state.used_bytes -= allocation.capacity();
        state.idle_bytes += allocation.capacity();
        state.idle.push_back(allocation);
        drop((state, evicted));
    }

    pub fn free(&self, allocation: Allocation) {
        self.0.lock().used_bytes -= allocation.capacity();
    }

    /// Frees the idle ones, and forgets how much was once in use.
    pub fn trim(&self) {
        let mut state = self.0.lock();
        state.most_used_bytes = state.used_bytes;
        let evicted = state.shrink_to(0);
        drop((state, evicted));
    }
}

impl State {
    fn count_as_used(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        self.most_used_bytes = self.most_used_bytes.max(self.used_bytes);
    }

    /// Gives up the oldest, for the caller to free once it has unlocked.
    fn shrink_to(&mut self, bytes: usize) -> Vec<Allocation> {
        let mut evicted = Vec::new();
        while let Some(oldest) = self.idle.pop_front_if(|_| self.idle_bytes > bytes) {
            self.idle_bytes -= oldest.capacity();
            evicted.push(oldest);
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_similar_size_gets_the_same_memory() {
        let spares = Spares::default();
        spares.put_back(spares.take(1_000_000).unwrap());
        let idle_bytes = spares.idle_bytes();
        assert_eq!((spares.take(1_010_000).unwrap().capacity(), spares.idle_bytes()), (idle_bytes, 0));
    }

    #[test]
    fn only_so_much_is_ever_idle() {
        let spares = Spares::default();
        let lens = [MAX_IDLE_BYTES / 2, MAX_IDLE_BYTES / 2, MAX_IDLE_BYTES / 4, MAX_IDLE_BYTES + 1];
        lens.map(|len| spares.take(len).unwrap()).into_iter().for_each(|it| spares.put_back(it));
        assert_eq!(spares.idle_bytes(), MAX_IDLE_BYTES / 4 * 3);
    }

    #[test]
    fn an_impossible_size_is_refused_and_raises_no_limit() {
        let spares = Spares::default();
        assert!([usize::MAX, usize::MAX / 2, 1 << 60].into_iter().all(|len| spares.take(len).is_none()));
        assert_eq!(spares.0.lock().most_used_bytes, 0);
    }
}
