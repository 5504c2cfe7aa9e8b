//! Memory that no tensor refers to: arenas and packed weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use quadrel_graph::{Buffer, Plan, Result};

use crate::Device;

/// An arena up to this size stays with its thread. Larger ones are passed around, as many threads that call
/// now and then must not hold one each.
const PRIVATE_ARENA_BYTES: usize = 1 << 20;

/// A running total of cached bytes.
#[derive(Clone, Default)]
pub struct Ledger(Arc<AtomicUsize>);

impl Ledger {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// A buffer that counts in its device's and its owner's ledger while it lives.
pub struct Cached {
    pub buffer: Buffer,
    bytes: usize,
    ledgers: [Ledger; 2],
}

impl Cached {
    #[inline]
    fn serves(&self, bytes: usize, device: &Device) -> bool {
        self.bytes >= bytes && Arc::ptr_eq(&self.ledgers[0].0, &device.ledger().0)
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.ledgers.iter().for_each(|ledger| _ = ledger.0.fetch_sub(self.bytes, Ordering::Relaxed));
    }
}

/// The cached memory of one owner: a function, or a device's eager operations.
#[derive(Default)]
pub struct Cache {
    pub ledger: Ledger,
    large_arenas: Mutex<Vec<Cached>>,
}

impl Cache {
    pub fn adopt(&self, buffer: Buffer, bytes: usize, device: &Device) -> Cached {
        device.backend().forgo_reuse(&buffer);
        let ledgers = [device.ledger().clone(), self.ledger.clone()];
        ledgers.iter().for_each(|ledger| _ = ledger.0.fetch_add(bytes, Ordering::Relaxed));
        Cached { buffer, bytes, ledgers }
    }

    pub fn free_large_arenas(&self) {
        let arenas = std::mem::take(&mut *self.large_arenas.lock());
        drop(arenas);
    }

    /// The arena in `held`, which is replaced if it will not do.
    #[inline]
    fn arena<'a>(
        &self,
        held: &'a mut Option<Cached>,
        bytes: usize,
        device: &Device,
    ) -> Result<&'a mut Buffer> {
        let outgrown = held.take_if(|arena| !arena.serves(bytes, device)).is_some();
        Ok(match held {
            Some(arena) => &mut arena.buffer,
            None => &mut held.insert(self.new_arena(bytes, outgrown, device)?).buffer,
        })
    }

    /// Where one arena was outgrown the next is likely to be, as sequences get longer. Faulting in a large one takes as
    /// long as many steps, so it gets room to grow, which costs no pages until it is used.
    #[cold]
    fn new_arena(&self, bytes: usize, outgrown: bool, device: &Device) -> Result<Cached> {
        let of = |bytes| Ok(self.adopt(device.backend().arena(bytes)?, bytes, device));
        match outgrown && bytes > PRIVATE_ARENA_BYTES {
            true => of(bytes.saturating_add(bytes / 2)).or_else(|_| of(bytes)),
            false => of(bytes),
        }
    }
}

/// What one thread needs to run plans, kept so that a run allocates nothing but its outputs.
#[derive(Default)]
pub struct Workspace {
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    arena: Option<Cached>,
}

impl Workspace {
    /// Runs `plan` from `inputs` to `outputs`.
    #[inline]
    pub fn run(&mut self, plan: &dyn Plan, cache: &Cache, device: &Device) -> Result<()> {
        let Self { inputs, outputs, arena } = self;
        match plan.arena_bytes() {
            0 => plan.run(inputs, None, outputs),
            bytes @ ..=PRIVATE_ARENA_BYTES => {
                plan.run(inputs, Some(cache.arena(arena, bytes, device)?), outputs)
            }
            bytes => {
                let mut borrowed = cache.large_arenas.lock().pop();
                let result = plan.run(inputs, Some(cache.arena(&mut borrowed, bytes, device)?), outputs);
                cache.large_arenas.lock().extend(borrowed);
                result
            }
        }
    }
}
