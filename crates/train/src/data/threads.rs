//! The two stages that start threads. Both keep the order, and both wait for their threads when a pass is dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{iter, thread};

use parking_lot::Mutex;
use quadrel_core_tensor::Result;

use super::Dataset;
use super::dataset::caught;
use crate::options::in_range;

const MAX_WORKERS: usize = 1024;
/// A channel allocates all its room at once.
const MAX_PREFETCHED: usize = 1 << 16;

/// Threads.
impl<T: Send + 'static> Dataset<T> {
    /// Runs all earlier stages on a background thread, up to `buffer_size` items ahead. With 0 it starts no
    /// thread.
    pub fn prefetch(&self, buffer_size: usize) -> Self {
        if buffer_size == 0 {
            return self.clone();
        }
        let (inner, half) = (self.clone(), buffer_size.min(MAX_PREFETCHED).div_ceil(2));
        Self::new(self.cardinality(), move |pass| {
            let (sender, items) = mpsc::sync_channel(half);
            let (inner, mut pass, mut threads) = (inner.clone(), pass.clone(), Threads::default());
            pass.abandoned.push(Arc::clone(&threads.abandoned));
            let started =
                threads.spawn(move || _ = inner.guarded(pass).try_for_each(|item| sender.send(item)));
            let (prefetched, mut taken) = (Served { channels: items, _threads: threads }, VecDeque::new());
            started.err().map(Err).into_iter().chain(iter::from_fn(move || {
                // Taking all that is ready wakes the thread once for many items.
                if taken.is_empty() {
                    taken.push_back(prefetched.channels().recv().ok()?);
                    taken.extend(prefetched.channels().try_iter().take(half - 1));
                }
                taken.pop_front()
            }))
        })
    }

    /// [`try_map`](Self::try_map) on this many threads, with the items in the same order. With 1 it starts no
    /// thread.
    pub fn parallel_map<U: Send + 'static>(
        &self,
        workers: usize,
        change: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        match in_range("workers", workers, 1..=MAX_WORKERS) {
            Err(error) => return Dataset::failing(error),
            Ok(()) if workers == 1 => return self.try_map(change),
            Ok(()) => {}
        }
        let change = Arc::new(change);
        self.adapt(self.cardinality(), move |mut items, _| {
            let (jobs, queue) = mpsc::channel::<(Result<T>, SyncSender<Result<U>>)>();
            let (queue, mut threads) = (Arc::new(Mutex::new(queue)), Threads::default());
            let started = (0..workers).try_for_each(|_| {
                let (queue, change, abandoned) =
                    (Arc::clone(&queue), Arc::clone(&change), Arc::clone(&threads.abandoned));
                threads.spawn(move || {
                    let wanted = iter::from_fn(|| queue.lock().recv().ok())
                        .take_while(|_| !abandoned.load(Ordering::Relaxed));
                    wanted.for_each(|(item, reply)| _ = reply.send(caught(|| change(item?))));
                })
            });
            let (pool, mut replies) =
                (Served { channels: jobs, _threads: threads }, VecDeque::<Receiver<_>>::new());
            let mut failed = false;
            started.err().map(Err).into_iter().chain(iter::from_fn(move || {
                while !failed
                    && replies.len() < 2 * workers
                    && let Some(item) = items.next()
                {
                    failed = item.is_err();
                    let (reply, receiver) = mpsc::sync_channel(1);
                    pool.channels().send((item, reply)).expect("the workers live as long as the pool");
                    replies.push_back(receiver);
                }
                Some(replies.pop_front()?.recv().expect("a worker answers every job"))
            }))
        })
    }
}

/// The consumer's end of what some threads wait on. It is dropped first, which wakes them.
struct Served<C> {
    channels: C,
    _threads: Threads,
}

impl<C> Served<C> {
    /// A closure that named the field would capture it alone.
    fn channels(&self) -> &C {
        &self.channels
    }
}

#[derive(Default)]
struct Threads {
    abandoned: Arc<AtomicBool>,
    handles: Vec<thread::JoinHandle<()>>,
}

impl Threads {
    fn spawn(&mut self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.handles.push(thread::Builder::new().name("quadrel-data".into()).spawn(work)?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}
