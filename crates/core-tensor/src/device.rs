use std::any::Any;
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use parking_lot::Mutex;
use quadrel_graph::{Backend, Buffer};
use thread_local::ThreadLocal;

use crate::eager::EagerCache;
use crate::slots::Slots;
use crate::store::{Key, Peak, Shard};
use crate::workspace::{Cache, Ledger};

/// A backend and the store of every tensor on it. Clones refer to the same device.
///
/// Each device counts its own memory, so a test that makes one has exact figures.
#[derive(Clone)]
pub struct Device(Arc<Handle>);

/// Leads to the device and to one shard of its store. Each thread's tensors count on a handle of their own.
#[repr(align(128))]
struct Handle {
    shared: Arc<Shared>,
    shard: Arc<Shard>,
}

struct Shared {
    backend: Box<dyn Backend>,
    threads: ThreadLocal<Local>,
    slots: Slots,
    peak: Peak,
    ledger: Ledger,
    eager_cache: Cache,
}

/// A thread's part of a device.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Local {
    shard: Arc<Shard>,
    handle: Mutex<Weak<Handle>>,
    pub eager: Mutex<EagerCache>,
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
    /// Arenas, packed weights and pooled memory. [`Device::trim`] frees those that no model or function owns.
    pub cached_bytes: usize,
}

impl Device {
    /// A new device with nothing on it.
    pub fn new(backend: impl Backend) -> Self {
        let (threads, slots, peak, ledger, eager_cache) = Default::default();
        let shared =
            Arc::new(Shared { backend: Box::new(backend), threads, slots, peak, ledger, eager_cache });
        shared.threads.get_or_default().device(&shared)
    }

    /// What the device holds now.
    pub fn memory(&self) -> Memory {
        let cached_bytes = self.ledger().bytes() + self.backend().pooled_bytes();
        let mut memory = Memory { cached_bytes, ..Memory::default() };
        for shard in self.shards() {
            let [tensors, buffers] = shard.lock().counts();
            memory.tensors += tensors;
            memory.buffers += buffers;
            memory.live_bytes += shard.live_bytes();
        }
        Memory { peak_bytes: self.0.shared.peak.get().max(memory.live_bytes), ..memory }
    }

    /// Frees the plans and working memory that eager operations and the backend keep for next time.
    pub fn trim(&self) {
        self.0.shared.threads.iter().for_each(|local| drop(mem::take(&mut *local.eager.lock())));
        self.eager_cache().free_large_arenas();
        self.backend().trim();
    }

    /// Whether its tensors are in the host's memory, so that reading one never waits.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.backend().is_host()
    }

    /// Its backend, if that is a `B`.
    pub fn backend_as<B: Backend>(&self) -> Option<&B> {
        (self.backend() as &dyn Any).downcast_ref()
    }

    #[inline]
    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.shared.backend
    }

    #[inline]
    pub(crate) fn slots(&self) -> &Slots {
        &self.0.shared.slots
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.shared.ledger
    }

    #[inline]
    pub(crate) fn eager_cache(&self) -> &Cache {
        &self.0.shared.eager_cache
    }

    #[inline]
    pub(crate) fn local(&self) -> &Local {
        self.0.shared.threads.get_or_default()
    }

    /// The shard of the tensor that this handle was taken from.
    #[inline]
    pub(crate) fn shard(&self) -> &Shard {
        &self.0.shard
    }

    /// A handle to this thread's shard.
    #[inline]
    pub(crate) fn here(&self) -> Self {
        let local = self.local();
        if Arc::ptr_eq(&self.0.shard, &local.shard) { self.clone() } else { local.device(&self.0.shared) }
    }

    /// Adds an entry to this handle's shard.
    #[inline]
    pub(crate) fn insert(&self, buffer: Buffer, bytes: usize) -> Key {
        let (key, outgrown) = self.shard().insert(buffer, bytes);
        if outgrown {
            self.0.shared.peak.update(self.shard(), || self.shards());
        }
        key
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.0.shared.threads.iter().map(|local| &*local.shard)
    }
}

impl Local {
    fn device(&self, shared: &Arc<Shared>) -> Device {
        let mut known = self.handle.lock();
        Device(known.upgrade().unwrap_or_else(|| {
            let handle = Arc::new(Handle { shared: Arc::clone(shared), shard: Arc::clone(&self.shard) });
            *known = Arc::downgrade(&handle);
            handle
        }))
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.shared, &other.0.shared)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend().fmt(f)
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
