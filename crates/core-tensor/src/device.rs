use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};
use quadrel_graph::Backend;

use crate::eager::EagerCache;
use crate::store::{SlotKey, Store};

/// A backend and the store of every tensor on it. Clones refer to the same device.
///
/// Each device counts its own memory, so a test that makes one has exact figures.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    state: Mutex<State>,
    lease_ended: Condvar,
    cached_bytes: Arc<AtomicUsize>,
}

/// One lock covers both, so that an eager op takes it just twice.
#[derive(Default)]
pub(crate) struct State {
    pub store: Store,
    pub eager: EagerCache,
}

/// What a device holds. The figures are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Tensor handles and variables.
    pub tensors: usize,
    /// The blocks of memory behind them. Clones, reshapes and unwritten copies share one.
    pub buffers: usize,
    /// The size of those blocks.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Arenas and packed weights. They go with their model or function; [`Device::trim`] frees the rest.
    pub cached_bytes: usize,
}

impl Device {
    /// A new device with nothing on it.
    pub fn new(backend: impl Backend) -> Self {
        let (state, lease_ended, cached_bytes) = Default::default();
        Self(Arc::new(Shared { backend: Box::new(backend), state, lease_ended, cached_bytes }))
    }

    /// What the device holds now.
    pub fn memory(&self) -> Memory {
        self.lock().store.memory(self.0.cached_bytes.load(Ordering::Relaxed))
    }

    /// Frees the plans and working memory that eager operations keep for next time.
    pub fn trim(&self) {
        let cache = mem::take(&mut self.lock().eager);
        drop(cache);
    }

    #[inline]
    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(crate) fn cached_bytes(&self) -> &Arc<AtomicUsize> {
        &self.0.cached_bytes
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Locks the device once none of `slots` is leased. Gives `None` if one of them no longer exists.
    #[inline]
    pub(crate) fn lock_for(&self, slots: &[SlotKey]) -> Option<MutexGuard<'_, State>> {
        let mut state = self.lock();
        while slots.iter().try_fold(false, |any, &slot| Some(any | state.store.slots.get(slot)?.leased))? {
            self.0.lease_ended.wait(&mut state);
        }
        Some(state)
    }

    /// Unlocks after a lease has ended. Waiting threads go first, or a training loop would starve them.
    #[inline]
    pub(crate) fn unlock_after_lease(&self, state: MutexGuard<'_, State>) {
        if self.0.lease_ended.notify_all() > 0 {
            MutexGuard::unlock_fair(state);
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.backend.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tensors, buffers, live_bytes, peak_bytes, cached_bytes } = self;
        write!(
            f,
            "{tensors} tensors in {buffers} buffers, {live_bytes} bytes live, {cached_bytes} cached, \
             {peak_bytes} at peak"
        )
    }
}
