use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quadrel_graph::{Buffer, Plan, Result};

use crate::Device;

/// A buffer that no tensor refers to, counted among its device's cached bytes while it lives.
pub struct Cached {
    pub buffer: Buffer,
    pub bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Cached {
    pub fn new(buffer: Buffer, bytes: usize, device: &Device) -> Self {
        device.cached_bytes().fetch_add(bytes, Ordering::Relaxed);
        Self { buffer, bytes, total: Arc::clone(device.cached_bytes()) }
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// What one caller needs to run plans, kept so that a run allocates nothing but its outputs.
#[derive(Default)]
pub struct Workspace {
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    /// Buffers that wait for the store to be unlocked before they are dropped.
    pub spent: Vec<Buffer>,
    arena: Option<Cached>,
}

impl Workspace {
    /// Runs `plan` from `inputs` to `outputs`.
    #[inline]
    pub fn run(&mut self, plan: &dyn Plan, device: &Device) -> Result<()> {
        let bytes = plan.arena_bytes();
        if bytes > 0 && !self.fits(bytes, device) {
            self.arena = None;
            self.arena = Some(Cached::new(device.backend().arena(bytes)?, bytes, device));
        }
        plan.run(&mut self.inputs, self.arena.as_mut().map(|arena| &mut arena.buffer), &mut self.outputs)
    }

    /// Frees the arena if it is larger than this.
    #[inline]
    pub fn limit(&mut self, bytes: usize) {
        self.arena.take_if(|arena| arena.bytes > bytes);
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena.as_ref().map_or(0, |arena| arena.bytes)
    }

    fn fits(&self, bytes: usize, device: &Device) -> bool {
        self.arena
            .as_ref()
            .is_some_and(|arena| arena.bytes >= bytes && Arc::ptr_eq(&arena.total, device.cached_bytes()))
    }
}
