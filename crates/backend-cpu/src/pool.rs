//! A fork-join pool for jobs of a few microseconds, where a general one spends longer than that on waking.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, mem};

use parking_lot::Mutex;

/// How long a worker looks for the next job before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// Spins between offers of the core to another thread.
const SPINS: usize = 256;

// `Shared::state` holds the number of workers inside the job, this flag, and above it a count of jobs.
const OPEN: u64 = 1 << 16;
const INSIDE: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

/// Called with a task's number and the number of the thread that runs it.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    /// Held for the length of a job. The workers start with the first one.
    workers: Mutex<Option<Vec<JoinHandle<()>>>>,
}

#[repr(align(128))]
struct Shared {
    state: AtomicU64,
    job: UnsafeCell<(Work<'static>, usize)>,
    /// How many tasks have been claimed from each thread's share.
    claimed: Box<[OwnLine<AtomicUsize>]>,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

// SAFETY: `job` is written only while the job is closed and empty, and read only from inside an open one.
unsafe impl Sync for Shared {}

impl Pool {
    pub const MAX_THREADS: usize = 4096;

    pub fn new(threads: usize) -> Self {
        let shared = Shared {
            state: AtomicU64::new(0),
            job: UnsafeCell::new((&|_, _| {}, 0)),
            claimed: (0..threads).map(|_| OwnLine::default()).collect(),
            sleepers: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), workers: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        self.shared.claimed.len()
    }

    /// Runs `work` once for each task. The caller is thread 0, and works alone if the pool is busy.
    pub fn run(&self, tasks: usize, work: Work<'_>) {
        let Some(mut workers) = self.workers.try_lock() else {
            return (0..tasks).for_each(|task| work(task, 0));
        };
        let workers = workers.get_or_insert_with(|| self.spawn());
        let shared = &*self.shared;
        // SAFETY: the last job is closed and empty, so nothing reads this. The borrow that is extended here is
        // not used once this job is closed and empty in turn, which happens below even if a task panics.
        unsafe { *shared.job.get() = (mem::transmute::<Work<'_>, Work<'static>>(work), tasks) };
        shared.claimed.iter().for_each(|claimed| claimed.0.store(0, Relaxed));
        shared.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            workers.iter().for_each(|worker| worker.thread().unpark());
        }

        shared.work(0);
        // Only workers that joined are waited for: one that is asleep or has no core delays nothing.
        shared.state.fetch_and(!OPEN, AcqRel);
        while !spin_until(|| shared.state.load(Acquire) & INSIDE == 0) {}
        if shared.panicked.load(Relaxed) {
            shared.panicked.store(false, Relaxed);
            panic!("a kernel panicked");
        }
    }

    /// The share of a thread that cannot be started is taken by the others.
    fn spawn(&self) -> Vec<JoinHandle<()>> {
        let spawn = |index| {
            let shared = Arc::clone(&self.shared);
            thread::Builder::new().name(format!("quadrel-{index}")).spawn(move || shared.serve(index)).ok()
        };
        (1..self.threads()).map_while(spawn).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.state.fetch_add(NEXT_JOB, SeqCst);
        for worker in self.workers.get_mut().take().into_iter().flatten() {
            worker.thread().unpark();
            // A worker catches its tasks' panics, so there is none to pass on.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let mut last_job = 0;
        while !self.stopping.load(SeqCst) {
            self.await_job_after(last_job);
            let state = self.state.fetch_add(1, AcqRel);
            last_job = state / NEXT_JOB;
            if state & OPEN != 0 {
                self.work(thread);
            }
            self.state.fetch_sub(1, Release);
        }
    }

    fn await_job_after(&self, last_job: u64) {
        let arrived = || self.state.load(SeqCst) / NEXT_JOB != last_job;
        let since = Instant::now();
        while !spin_until(arrived) {
            if since.elapsed() > PATIENCE {
                self.sleepers.fetch_add(1, SeqCst);
                while !arrived() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Takes this thread's own share first, so the same data meets the same cache on every run, then helps.
    fn work(&self, thread: usize) {
        // SAFETY: the caller is inside an open job.
        let (work, tasks) = unsafe { *self.job.get() };
        let threads = self.claimed.len();
        let finished = panic::catch_unwind(AssertUnwindSafe(|| {
            for owner in (thread..threads).chain(0..thread) {
                let [first, end] = [owner, owner + 1].map(|owner| (owner * tasks).div_ceil(threads));
                let claimed = &self.claimed[owner].0;
                while first + claimed.load(Relaxed) < end {
                    let task = first + claimed.fetch_add(1, Relaxed);
                    if task < end {
                        work(task, thread);
                    }
                }
            }
        }));
        if finished.is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Spins briefly. If `done` does not come true, yields the core and returns false.
pub fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    for _ in 0..SPINS {
        if done() {
            return true;
        }
        hint::spin_loop();
    }
    thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_each_task_runs_once(pool: &Pool, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task, _| _ = runs[task].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }

    #[test]
    fn every_task_runs_once_whoever_calls() {
        let pool = Pool::new(3);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..2000).for_each(|round| assert_each_task_runs_once(&pool, round % 17)));
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let pool = Pool::new(2);
        let failed = panic::catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task, _| assert_ne!(task, 7))));
        assert!(failed.is_err());
        assert_each_task_runs_once(&pool, 8);
    }

    #[test]
    fn idle_workers_sleep_and_wake_for_the_next_job() {
        let pool = Pool::new(2);
        assert_each_task_runs_once(&pool, 2);
        while pool.shared.sleepers.load(SeqCst) == 0 {
            thread::yield_now();
        }
        let both = std::sync::Barrier::new(2);
        let helped = AtomicBool::new(false);
        pool.run(2, &|_, thread| {
            both.wait();
            helped.fetch_or(thread == 1, Relaxed);
        });
        assert!(helped.into_inner());
    }
}
