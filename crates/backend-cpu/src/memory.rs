use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use quadrel_graph::{Buffer, Error, Result};

use crate::plan::Split;
use crate::pool::Pool;
use crate::spares::{LARGE_BYTES, Spares};

/// A vector that straddles two cache lines costs two loads.
pub const CACHE_LINE: usize = 64;
/// The least that is worth another thread's copying.
const COPIED_BYTES: usize = 128 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// The memory behind a buffer. It is written only while its buffer is unique, and is initialized before
/// anything outside a plan can see it.
pub struct Block {
    len: usize,
    storage: Storage,
}

enum Storage {
    /// Small tensors live beside their reference count, which saves an allocation.
    Inline(MaybeUninit<UnsafeCell<[u64; CACHE_LINE / 8]>>),
    Heap(Allocation),
    Lent(Loan),
}

/// A large allocation, which goes back among its device's spares.
struct Loan {
    /// Absent only while it is being dropped.
    allocation: Option<Allocation>,
    spares: Arc<Spares>,
    worth_keeping: AtomicBool,
}

// SAFETY: a block is written only through a unique buffer.
unsafe impl Sync for Block {}

impl Block {
    #[inline]
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        match buffer.storage() {
            Some(block) => Ok(block),
            None => Err(Error::DeviceMismatch),
        }
    }

    /// A new buffer, and where its bytes start.
    ///
    /// # Safety
    /// Every byte must be written before [`bytes`](Self::bytes) is called.
    #[inline(always)]
    pub unsafe fn uninitialized(len: usize, spares: &Arc<Spares>) -> Result<(Buffer, *mut u8)> {
        let out_of_memory = || Error::OutOfMemory { requested: len };
        // Each kind is built in its place, since copying a value that was just written stalls the processor.
        let buffer = match len {
            ..=CACHE_LINE => Buffer::new(Self { len, storage: Storage::Inline(MaybeUninit::uninit()) }),
            LARGE_BYTES.. => {
                let loan = Loan::new(len, spares).ok_or_else(out_of_memory)?;
                Buffer::new(Self { len, storage: Storage::Lent(loan) })
            }
            _ => {
                let allocation = Allocation::uninitialized(len).ok_or_else(out_of_memory)?;
                Buffer::new(Self { len, storage: Storage::Heap(allocation) })
            }
        };
        let start = Self::of(&buffer)?.start();
        Ok((buffer, start))
    }

    pub fn zeroed(len: usize) -> Result<Buffer> {
        let allocation =
            Allocation::by(alloc::alloc_zeroed, len).ok_or(Error::OutOfMemory { requested: len })?;
        allocation.prefer_huge_pages(len);
        Ok(Buffer::new(Self { len, storage: Storage::Heap(allocation) }))
    }

    #[inline]
    pub fn copy_of(bytes: &[u8], spares: &Arc<Spares>, pool: &Pool) -> Result<Buffer> {
        // SAFETY: the new block has room for `bytes`, and the copies fill it, each its own part.
        unsafe {
            let (buffer, start) = Self::uninitialized(bytes.len(), spares)?;
            if bytes.len() < 2 * COPIED_BYTES || pool.threads() == 1 {
                start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                return Ok(buffer);
            }
            // Each thread copies the rows that it is likely to work on.
            let parts = Split::new(bytes.len(), pool.threads().min(bytes.len() / COPIED_BYTES), CACHE_LINE);
            let start = AtomicPtr::new(start);
            pool.run(parts.parts(), &|part, _| {
                let part = parts.range(part);
                start
                    .load(Relaxed)
                    .add(part.start)
                    .copy_from_nonoverlapping(bytes[part.clone()].as_ptr(), part.len());
            });
            Ok(buffer)
        }
    }

    /// Makes its memory go back to the system, and not among the spares.
    pub fn forgo_reuse(&self) {
        if let Storage::Lent(loan) = &self.storage {
            loan.worth_keeping.store(false, Relaxed);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        match &self.storage {
            Storage::Inline(words) => UnsafeCell::raw_get(words.as_ptr()).cast(),
            Storage::Heap(allocation) => allocation.start(),
            Storage::Lent(loan) => loan.allocation.as_ref().expect("the loan has not ended").start(),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block is initialized, and this borrow keeps its buffer from being uniquely borrowed.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl Loan {
    fn new(len: usize, spares: &Arc<Spares>) -> Option<Self> {
        Some(Self {
            allocation: Some(spares.take(len)?),
            spares: Arc::clone(spares),
            worth_keeping: true.into(),
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let end = if *self.worth_keeping.get_mut() { Spares::put_back } else { Spares::free };
        self.allocation.take().into_iter().for_each(|allocation| end(&self.spares, allocation));
    }
}

/// Memory from the allocator, aligned to a cache line by hand: its own aligned path is several times slower.
pub struct Allocation {
    address: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory.
unsafe impl Send for Allocation {}

impl Allocation {
    #[inline]
    pub fn uninitialized(capacity: usize) -> Option<Self> {
        Self::by(alloc::alloc, capacity)
    }

    #[inline]
    fn by(allocator: unsafe fn(Layout) -> *mut u8, capacity: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(capacity.saturating_add(CACHE_LINE)).ok()?;
        // SAFETY: the layout is not empty.
        Some(Self { address: NonNull::new(unsafe { allocator(layout) })?, layout })
    }

    pub fn capacity(&self) -> usize {
        self.layout.size() - CACHE_LINE
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.address.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE))
    }

    /// Spares its first `len` bytes most of their page faults and TLB misses. It is only a hint, so failure is ignored.
    pub fn prefer_huge_pages(&self, len: usize) {
        if len.min(self.capacity()) < 2 * HUGE_PAGE {
            return;
        }
        #[cfg(target_os = "linux")]
        {
            let skipped = self.start().align_offset(HUGE_PAGE);
            let whole_pages = (len.min(self.capacity()) - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range lies inside the allocation, and this advice does not change its contents.
            unsafe { libc::madvise(self.start().add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE) };
        }
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.address.as_ptr(), self.layout) }
    }
}
