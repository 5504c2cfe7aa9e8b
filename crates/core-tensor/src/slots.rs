//! The slots behind variables. One lock covers all of a device's, so a plan sees them all at one moment.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex, MutexGuard};
use slotmap::{SlotMap, new_key_type};

use crate::Tensor;

new_key_type! {
    /// Names a slot without keeping it alive, so a plan never delays a `dispose`.
    pub struct SlotKey;
}

pub struct Slot {
    pub value: Tensor,
    /// Changes with every assignment. An address would not: updates in place keep it.
    pub version: Cell<u64>,
    /// Whether a plan is computing the next value. Everyone else waits.
    pub leased: Cell<bool>,
}

#[derive(Default)]
pub struct Slots {
    slots: Mutex<SlotMap<SlotKey, Slot>>,
    lease_ended: Condvar,
    changes: AtomicU64,
}

pub struct LockedSlots<'a> {
    slots: MutexGuard<'a, SlotMap<SlotKey, Slot>>,
    owner: &'a Slots,
}

impl Slots {
    pub fn insert(&self, value: Tensor) -> SlotKey {
        self.slots.lock().insert(Slot { value, version: Cell::new(0), leased: Cell::new(false) })
    }

    /// Counts assignments and removals. While it stands still, nothing needs to be checked again.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    #[inline]
    pub fn lock(&self) -> LockedSlots<'_> {
        LockedSlots { slots: self.slots.lock(), owner: self }
    }

    /// Locks once none of `keys` is leased. Gives `None` if one of them no longer exists.
    #[inline]
    pub fn lock_for(&self, keys: &[SlotKey]) -> Option<LockedSlots<'_>> {
        let mut locked = self.lock();
        while keys.iter().try_fold(false, |any, &key| Some(any | locked.get(key)?.leased.get()))? {
            self.lease_ended.wait(&mut locked.slots);
        }
        Some(locked)
    }
}

impl LockedSlots<'_> {
    /// Unlocks after a change. Waiting threads go first, or a training loop would starve them.
    #[inline]
    pub fn publish(self) {
        self.owner.changes.store(self.owner.changes() + 1, Ordering::Release);
        if self.owner.lease_ended.notify_all() > 0 {
            MutexGuard::unlock_fair(self.slots);
        }
    }
}

impl Slot {
    /// Makes everyone else wait for the next value, and gives the present one.
    #[inline]
    pub fn lease(&self) -> &Tensor {
        self.leased.set(true);
        &self.value
    }

    /// Ends a lease, if there was one, and counts an assignment.
    #[inline]
    pub fn mark_assigned(&self) {
        self.leased.set(false);
        self.version.set(self.version.get() + 1);
    }
}

impl Deref for LockedSlots<'_> {
    type Target = SlotMap<SlotKey, Slot>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.slots
    }
}

impl DerefMut for LockedSlots<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.slots
    }
}
