//! The reference-counted entries behind tensors, and the slots behind variables.

use quadrel_graph::Buffer;
use slotmap::{SlotMap, new_key_type};

use crate::Memory;

new_key_type! {
    /// Names an entry. A stale key never reaches a reused one.
    pub struct Key;
    /// Names a slot, without keeping it alive.
    pub struct SlotKey;
}

struct Entry {
    /// Absent only while a plan updates it in place, when the one slot that can reach it is leased.
    buffer: Option<Buffer>,
    bytes: usize,
    references: usize,
}

/// A variable's current value, which counts as one reference to the entry.
pub struct Slot {
    pub key: Key,
    /// Changes with every assignment. An address would not: updates in place keep it.
    pub version: u64,
    /// Whether a plan is computing the next value. Everyone else waits.
    pub leased: bool,
}

/// Methods that let go of a buffer return it, so that it can be dropped after the store is unlocked.
#[derive(Default)]
pub struct Store {
    entries: SlotMap<Key, Entry>,
    pub slots: SlotMap<SlotKey, Slot>,
    references: usize,
    live_bytes: usize,
    peak_bytes: usize,
}

impl Store {
    /// A new entry with one reference.
    #[inline]
    pub fn insert(&mut self, buffer: Buffer, bytes: usize) -> Key {
        self.references += 1;
        self.live_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        self.entries.insert(Entry { buffer: Some(buffer), bytes, references: 1 })
    }

    #[inline]
    pub fn retain(&mut self, key: Key) -> Key {
        self.references += 1;
        self.entries[key].references += 1;
        key
    }

    #[inline]
    #[must_use]
    pub fn release(&mut self, key: Key) -> Option<Buffer> {
        self.references -= 1;
        let entry = &mut self.entries[key];
        entry.references -= 1;
        if entry.references > 0 {
            return None;
        }
        self.live_bytes -= entry.bytes;
        self.entries.remove(key)?.buffer
    }

    pub fn references(&self, key: Key) -> usize {
        self.entries[key].references
    }

    #[inline]
    pub fn buffer(&self, key: Key) -> Buffer {
        self.entries[key].buffer.clone().expect("a leased entry is out of reach")
    }

    /// Points a slot at `key`, taking over one reference to it.
    #[must_use]
    pub fn assign(&mut self, slot: SlotKey, key: Key) -> Option<Buffer> {
        let slot = &mut self.slots[slot];
        slot.version += 1;
        let old = std::mem::replace(&mut slot.key, key);
        self.release(old)
    }

    /// Hands a plan the value that it will update: the only handle if nothing else refers to the entry, so
    /// that it can write in place, and a shared one if something does, so that it copies first.
    #[inline]
    pub fn lease(&mut self, slot: SlotKey) -> Buffer {
        let slot = &mut self.slots[slot];
        slot.leased = true;
        let entry = &mut self.entries[slot.key];
        let buffer = if entry.references == 1 { entry.buffer.take() } else { entry.buffer.clone() };
        buffer.expect("a slot is leased to one plan at a time")
    }

    /// Ends a lease, with the slot's new value.
    #[inline]
    #[must_use]
    pub fn restore(&mut self, slot: SlotKey, buffer: Buffer) -> Option<Buffer> {
        let Slot { key, version, leased } = &mut self.slots[slot];
        *leased = false;
        let entry = &mut self.entries[*key];
        if entry.buffer.is_none() {
            entry.buffer = Some(buffer);
            *version += 1;
            return None;
        }
        let bytes = entry.bytes;
        let key = self.insert(buffer, bytes);
        self.assign(slot, key)
    }

    pub fn memory(&self, cached_bytes: usize) -> Memory {
        let Self { references: tensors, live_bytes, peak_bytes, .. } = *self;
        Memory { tensors, buffers: self.entries.len(), live_bytes, peak_bytes, cached_bytes }
    }
}
