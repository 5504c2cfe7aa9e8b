use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::slice;

use quadrel_graph::{Buffer, Error, Result};

/// A vector that straddles two cache lines costs two loads.
pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// The memory behind a buffer. It is written only while its buffer is unique, and is initialized before
/// anything outside a plan can see it.
pub struct Block {
    len: usize,
    storage: Storage,
}

enum Storage {
    /// Small tensors live beside their reference count, which saves an allocation.
    Inline(UnsafeCell<[u64; CACHE_LINE / 8]>),
    /// Aligned by hand: the allocator's own aligned path is several times slower.
    Heap { allocation: NonNull<u8>, layout: Layout, start: *mut u8 },
}

// SAFETY: a block owns its memory, and is written only through a unique buffer.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    #[inline]
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        match buffer.storage() {
            Some(block) => Ok(block),
            None => Err(Error::DeviceMismatch),
        }
    }

    /// # Safety
    /// Every byte must be written before [`bytes`](Self::bytes) is called.
    #[inline]
    pub unsafe fn uninitialized(len: usize) -> Result<Self> {
        Self::allocate(len, alloc::alloc)
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        Self::allocate(len, alloc::alloc_zeroed)
    }

    #[inline]
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the new block has room for `bytes`, and the copy fills it.
        unsafe {
            let block = Self::uninitialized(bytes.len())?;
            block.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(block)
        }
    }

    #[inline]
    fn allocate(len: usize, allocator: unsafe fn(Layout) -> *mut u8) -> Result<Self> {
        if len <= CACHE_LINE {
            return Ok(Self { len, storage: Storage::Inline(UnsafeCell::default()) });
        }
        let out_of_memory = || Error::OutOfMemory { requested: len };
        let layout = Layout::array::<u8>(len.saturating_add(CACHE_LINE)).map_err(|_| out_of_memory())?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { allocator(layout) }).ok_or_else(out_of_memory)?;
        let start = allocation.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        if len >= 2 * HUGE_PAGE {
            prefer_huge_pages(start, len);
        }
        Ok(Self { len, storage: Storage::Heap { allocation, layout, start } })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        match &self.storage {
            Storage::Inline(words) => words.get().cast(),
            Storage::Heap { start, .. } => *start,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block is initialized, and this borrow keeps its buffer from being uniquely borrowed.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if let Storage::Heap { allocation, layout, .. } = self.storage {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(allocation.as_ptr(), layout) }
        }
    }
}

/// Spares a large block most of its page faults and TLB misses. It is only a hint, so failure is ignored.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn prefer_huge_pages(start: *mut u8, len: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = start.align_offset(HUGE_PAGE);
        let whole_pages = (len - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies inside the block, and this advice does not change its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE) };
    }
}
