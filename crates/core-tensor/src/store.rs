//! The reference-counted entries behind tensors.
//!
//! A device's store has one shard for each thread that makes tensors, so that threads which share a model
//! write to no common cache line. A tensor can still be read and dropped on any thread.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use quadrel_graph::Buffer;
use slotmap::{SlotMap, new_key_type};

new_key_type! {
    /// Names an entry of one shard. A stale key never reaches a reused one.
    pub struct Key;
}

struct Entry {
    /// Absent only while a plan updates it in place, when the one variable that can reach it is leased.
    buffer: Option<Buffer>,
    bytes: usize,
    references: usize,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Shard {
    entries: Mutex<Entries>,
    /// Written only under the lock, but read without it.
    live_bytes: AtomicUsize,
    /// How far `live_bytes` can grow without the device reaching a new peak; see [`Peak`].
    allowance: AtomicUsize,
}

#[derive(Default)]
pub struct Entries {
    map: SlotMap<Key, Entry>,
    references: usize,
}

impl Shard {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock()
    }

    /// A new entry with one reference, and whether the device's [`Peak`] must be brought up to date.
    #[inline]
    pub fn insert(&self, buffer: Buffer, bytes: usize) -> (Key, bool) {
        let mut entries = self.lock();
        let live_bytes = self.live_bytes() + bytes;
        self.live_bytes.store(live_bytes, Relaxed);
        entries.references += 1;
        let key = entries.map.insert(Entry { buffer: Some(buffer), bytes, references: 1 });
        (key, live_bytes > self.allowance.load(Relaxed))
    }

    /// Gives up one reference, and returns how many remain. The last frees the buffer, after unlocking.
    #[inline]
    pub fn release(&self, key: Key) -> usize {
        let mut entries = self.lock();
        entries.references -= 1;
        let entry = &mut entries.map[key];
        if entry.references > 1 {
            entry.references -= 1;
            return entry.references;
        }
        self.live_bytes.store(self.live_bytes() - entry.bytes, Relaxed);
        let buffer = entries.map.remove(key).and_then(|entry| entry.buffer);
        drop(entries);
        drop(buffer);
        0
    }

    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }
}

impl Entries {
    #[inline]
    pub fn retain(&mut self, key: Key) {
        self.references += 1;
        self.map[key].references += 1;
    }

    pub fn references(&self, key: Key) -> usize {
        self.map[key].references
    }

    /// The number of references, and of entries.
    pub fn counts(&self) -> [usize; 2] {
        [self.references, self.map.len()]
    }

    #[inline]
    pub fn buffer(&self, key: Key) -> Buffer {
        self.map[key].buffer.clone().expect("a lent entry is out of reach")
    }

    /// A handle for a plan to update: the only one if nothing else refers to the entry, so that it can write in
    /// place, and a shared one if something does, so that it copies first.
    #[inline]
    pub fn lend(&mut self, key: Key) -> Buffer {
        let entry = &mut self.map[key];
        let buffer = if entry.references == 1 { entry.buffer.take() } else { entry.buffer.clone() };
        buffer.expect("an entry is lent to one plan at a time")
    }

    /// Takes a lent buffer back. If the entry had kept its own, this one is returned to become a new entry.
    #[inline]
    pub fn take_back(&mut self, key: Key, buffer: Buffer) -> Option<Buffer> {
        match &mut self.map[key].buffer {
            Some(_) => Some(buffer),
            empty => empty.replace(buffer),
        }
    }
}

/// Locks one shard at a time, and keeps it locked for as long as the same one is asked for.
#[derive(Default)]
pub struct ShardLock<'a>(Option<(&'a Shard, MutexGuard<'a, Entries>)>);

impl<'a> ShardLock<'a> {
    #[inline]
    pub fn of(&mut self, shard: &'a Shard) -> &mut Entries {
        if self.0.as_ref().is_some_and(|(held, _)| !std::ptr::eq(*held, shard)) {
            self.0 = None;
        }
        &mut self.0.get_or_insert_with(|| (shard, shard.lock())).1
    }
}

/// The most bytes that were ever live on a device.
///
/// A common counter would make all threads contend on every allocation. Instead the shards' allowances never add
/// up to more than the peak, so only a shard that outgrows its own can set a new one.
#[derive(Default)]
pub struct Peak(Mutex<usize>);

impl Peak {
    pub fn get(&self) -> usize {
        *self.0.lock()
    }

    #[cold]
    pub fn update<'a, I: Iterator<Item = &'a Shard>>(&self, grown: &Shard, all: impl Fn() -> I) {
        let mut peak = self.0.lock();
        let live_bytes: usize = all().map(Shard::live_bytes).sum();
        *peak = live_bytes.max(*peak);
        let mut unclaimed = *peak - live_bytes;
        for other in all().filter(|other| !std::ptr::eq(*other, grown)) {
            let kept = other.allowance.load(Relaxed).saturating_sub(other.live_bytes()).min(unclaimed);
            other.allowance.store(other.live_bytes() + kept, Relaxed);
            unclaimed -= kept;
        }
        grown.allowance.store(grown.live_bytes(), Relaxed);
    }
}
