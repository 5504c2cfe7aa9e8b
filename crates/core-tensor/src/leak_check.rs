use std::thread;

use crate::{Device, Memory};

/// Panics when it is dropped if its device holds more than it did at the start. See [`Device::leak_check`].
#[must_use = "the check happens when this is dropped, so bind it to a name"]
pub struct LeakCheck {
    device: Device,
    before: Memory,
}

impl Device {
    /// An assertion for tests. Start with `let _check = device.leak_check();`, and whatever is made after that
    /// line must be gone when its scope ends.
    ///
    /// Tests that run in parallel each need a device of their own.
    pub fn leak_check(&self) -> LeakCheck {
        self.trim();
        LeakCheck { device: self.clone(), before: self.memory() }
    }
}

impl Drop for LeakCheck {
    fn drop(&mut self) {
        self.device.trim();
        let (before, after) = (self.before, self.device.memory());
        let held = |memory: Memory| [memory.tensors, memory.live_bytes, memory.cached_bytes];
        let grown = held(before).into_iter().zip(held(after)).any(|(before, after)| after > before);
        assert!(
            !grown || thread::panicking(),
            "memory leaked on {}\nbefore: {before}\nafter:  {after}",
            self.device
        );
    }
}
