//! Lets the tasks of one step take turns together, for turns so short that a job of the pool for each would cost as much.
//!
//! Nothing promises that the tasks run at once. So a task that would wait for a part which no thread holds does that part's
//! turn itself, and lets go of it again for its owner to take.

use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::lower::Lowering;
use crate::plan::{Frame, Place};
use crate::pool::spin_until;

/// Each part has a counter: twice the turns that it has done, plus this while a thread holds it.
const HELD: usize = 1;
/// The counters' distance, which keeps them out of each other's pairs of cache lines.
const SPACING: usize = 128 / size_of::<AtomicUsize>();

pub struct Lockstep {
    counters: Place,
    parts: usize,
}

impl Lockstep {
    pub fn new(lowering: &mut Lowering<'_>, parts: usize) -> Self {
        Self { counters: lowering.temporary(parts * SPACING * size_of::<AtomicUsize>()), parts }
    }

    /// # Safety
    /// As for [`Step::prepare`](crate::plan::Step::prepare).
    pub unsafe fn reset(&self, frame: Frame<'_>) {
        // SAFETY: the caller's promise.
        (0..self.parts)
            .for_each(|part| unsafe { frame.at::<usize>(self.counters).add(part * SPACING).write(0) });
    }

    /// Calls `work` with a part and a turn, once all parts have done the turns before. Between them, the tasks do each once.
    ///
    /// # Safety
    /// As for [`Step::run`](crate::plan::Step::run), after [`reset`](Self::reset).
    pub unsafe fn run(&self, frame: Frame<'_>, own: usize, turns: usize, work: impl Fn(usize, usize)) {
        // SAFETY: the caller's promise.
        let counters = unsafe { slice::from_raw_parts(frame.at(self.counters), self.parts * SPACING) };
        take_turns(counters, own, turns, work);
    }
}

fn take_turns(counters: &[AtomicUsize], own: usize, turns: usize, work: impl Fn(usize, usize)) {
    let (parts, mut holds_own) = (counters.len() / SPACING, false);
    for turn in 0..turns {
        for part in (own..parts).chain(0..own) {
            let (counter, free, done) = (&counters[part * SPACING], 2 * turn, 2 * turn + 2);
            let mut is_mine = part == own && holds_own;
            if !is_mine {
                let mut state = 0;
                while !spin_until(|| {
                    state = counter.load(Acquire);
                    state != free + HELD
                }) {}
                is_mine =
                    state == free && counter.compare_exchange(free, free + HELD, Acquire, Relaxed).is_ok();
                while !is_mine && !spin_until(|| counter.load(Acquire) >= done) {}
            }
            if is_mine {
                work(part, turn);
                holds_own |= part == own;
                counter.store(if part == own { done + HELD } else { done }, Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn each_turn_is_done_once_and_in_order_however_many_tasks_run_at_once() {
        const PARTS: usize = 3;
        const TURNS: usize = 500;
        for threads in 1..=PARTS {
            let counters: Vec<_> = (0..PARTS * SPACING).map(|_| AtomicUsize::new(0)).collect();
            let done = [(); PARTS].map(|()| AtomicUsize::new(0));
            let in_order = std::sync::atomic::AtomicBool::new(true);
            let work = |part: usize, turn: usize| {
                let follows = done.iter().all(|done| done.load(Relaxed) >= turn);
                in_order.fetch_and(follows && done[part].fetch_add(1, Relaxed) == turn, Relaxed);
            };
            thread::scope(|scope| {
                for first in 0..threads {
                    let (counters, work) = (&counters, &work);
                    let tasks = (first..PARTS).step_by(threads);
                    scope.spawn(move || tasks.for_each(|own| take_turns(counters, own, TURNS, work)));
                }
            });
            assert!(in_order.into_inner());
            assert_eq!(done.map(AtomicUsize::into_inner), [TURNS; PARTS]);
        }
    }
}
