// SPDX-License-Identifier: GPL-2.0

//! Memory that user space may map and change at any moment. No reference ever points into it.

use core::ptr::NonNull;

use kernel::{
    alloc::allocator::Vmalloc,
    error::to_result,
    mm::virt::VmaNew,
    page::{page_align, PAGE_SIZE},
    prelude::*,
    sync::atomic::{atomic_load, atomic_store, Acquire, Release},
};

use super::bindings;

/// The pages that are mapped under one page-table lock.
const MAP_BATCH: usize = 32;

/// Zeroed pages, charged to the cgroup of their creator. A mapping keeps the pages alive by itself.
///
/// # Invariants
///
/// `start` is a `vmalloc` area that we own, of `len` bytes, a multiple of the page size.
pub(crate) struct SharedMemory {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: Every access is atomic or an opaque copy, since the contents may change under us anyway.
unsafe impl Send for SharedMemory {}
// SAFETY: As above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Allocates at least `len` bytes.
    pub(crate) fn new(len: usize) -> Result<Self> {
        let len = page_align(len).filter(|&len| len != 0).ok_or(EINVAL)?;
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
        // SAFETY: There is no precondition.
        let start = NonNull::new(unsafe { bindings::softib_vmalloc(len, flags) }).ok_or(ENOMEM)?;
        // INVARIANT: We have just allocated it.
        Ok(Self {
            start: start.cast(),
            len,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Copies out the bytes at `offset`, if they are within bounds.
    pub(crate) fn read(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let from = self.at(offset, into.len())?;
        // SAFETY: Both are valid for that length, and no slice points into this memory.
        unsafe { bindings::softib_copy(into.as_mut_ptr().cast(), from.cast(), into.len()) };
        Some(())
    }

    /// Copies bytes to `offset`, if they are within bounds.
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Option<()> {
        let to = self.at(offset, from.len())?;
        // SAFETY: Both are valid for that length, and no slice points into this memory.
        unsafe { bindings::softib_copy(to.cast(), from.as_ptr().cast(), from.len()) };
        Some(())
    }

    /// Copies `len` bytes from `from` in `source` to `offset`, if they are within bounds.
    pub(crate) fn copy_from(
        &self,
        offset: usize,
        source: &Self,
        from: usize,
        len: usize,
    ) -> Option<()> {
        let (to, from) = (self.at(offset, len)?, source.at(from, len)?);
        if core::ptr::eq(self, source) {
            return None;
        }
        // SAFETY: Both are valid for that length, and they are different allocations.
        unsafe { bindings::softib_copy(to.cast(), from.cast(), len) };
        Some(())
    }

    /// Reads the word at `OFFSET`, before anything that its writer published with it.
    pub(crate) fn load<const OFFSET: usize>(&self) -> u32 {
        // SAFETY: The word is valid and aligned, and the kernel's atomics tolerate any other access.
        unsafe { atomic_load(self.word::<OFFSET>(), Acquire) }
    }

    /// Writes the word at `OFFSET`, after all our earlier accesses.
    pub(crate) fn store<const OFFSET: usize>(&self, value: u32) {
        // SAFETY: The word is valid and aligned, and the kernel's atomics tolerate any other access.
        unsafe { atomic_store(self.word::<OFFSET>(), value, Release) }
    }

    /// Maps as many of the pages as `vma` has room for.
    pub(super) fn map(&self, vma: &VmaNew) -> Result {
        vma.set_dontexpand();
        let vma = vma.set_mixedmap();
        let len = self.len.min(vma.end().wrapping_sub(vma.start()));
        let mut pages = [core::ptr::null_mut(); MAP_BATCH];
        for first in (0..len).step_by(MAP_BATCH * PAGE_SIZE) {
            let mut count = 0usize;
            for (page, offset) in pages.iter_mut().zip((first..len).step_by(PAGE_SIZE)) {
                // SAFETY: The offset is within our `vmalloc` area, which outlives the borrowed page.
                *page = unsafe { Vmalloc::to_page(self.start.add(offset)) }.as_ptr();
                count = count.wrapping_add(1);
            }
            let address = vma.start().wrapping_add(first);
            // SAFETY: The area is locked and takes single pages, and the array has `count` of them.
            to_result(unsafe {
                bindings::vm_insert_pages(vma.as_ptr(), address, pages.as_mut_ptr(), &mut count)
            })?;
        }
        Ok(())
    }

    fn at(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.len).then(|| self.start.as_ptr().wrapping_add(offset))
    }

    /// An aligned word of the first page, which always exists.
    fn word<const OFFSET: usize>(&self) -> *mut u32 {
        const { assert!(OFFSET % 4 == 0 && OFFSET < PAGE_SIZE) };
        self.start.as_ptr().wrapping_add(OFFSET).cast()
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the area is ours to free.
        unsafe { bindings::kvfree(self.start.as_ptr().cast()) };
    }
}
