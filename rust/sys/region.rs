// SPDX-License-Identifier: GPL-2.0

//! The memory behind a memory region. Its owner may change it at any moment, so it is reached only
//! by opaque copies and atomics.

use core::ptr::NonNull;

use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{self, Full, Release},
};

use super::bindings;
use crate::proto::{transport::Fault, wire::AtomicOp};

/// Bytes that a key gives access to, by their offset.
pub(crate) struct Region(Backing);

enum Backing {
    User(UserPages),
    /// All of the kernel's linear map, where an offset is an address.
    ///
    /// This is the trust that a kernel client puts in any adapter when it asks for a DMA region:
    /// the addresses that it posts, or lets a peer name, are its own buffers.
    Kernel,
    /// Pages of the linear map that a kernel client has listed, and vouches for likewise.
    Listed(PageList),
}

struct PageList {
    pages: KVVec<u64>,
    /// The size of each is two to this power.
    shift: u32,
    /// The offset of the region's first byte in the first page.
    lead: u64,
}

/// # Invariants
///
/// `umem` is ours, and pins each page whose address is in `pages`, for writing if `writable`.
struct UserPages {
    umem: NonNull<bindings::ib_umem>,
    pages: KVVec<usize>,
    /// The offset of the region's first byte in the first page.
    lead: usize,
    writable: bool,
}

// SAFETY: Any thread may release a umem.
unsafe impl Send for UserPages {}
// SAFETY: Nothing changes through a shared reference but the pages, which are shared anyway.
unsafe impl Sync for UserPages {}

impl Region {
    /// Pins memory of the current process. Dropping the result sleeps.
    ///
    /// # Safety
    ///
    /// `device` is valid, and outlives the result.
    pub(super) unsafe fn pin(
        device: *mut bindings::ib_device,
        address: u64,
        len: u64,
        access: c_int,
    ) -> Result<Self> {
        let (address, len) = (address as usize, len as usize);
        // SAFETY: The caller promises that the device is valid. The rest is checked by the call.
        let umem = unsafe { bindings::softib_umem_get(device, address, len, access) };
        let umem = from_err_ptr(umem)?;
        let mut user = UserPages {
            umem: NonNull::new(umem).ok_or(ENOMEM)?,
            pages: KVVec::new(),
            lead: address % PAGE_SIZE,
            // SAFETY: The umem is valid and ours alone.
            writable: unsafe { (*umem).writable() } != 0,
        };
        // SAFETY: As above.
        let (count, table) = unsafe {
            (
                bindings::softib_umem_num_pages(umem),
                &(*umem).sgt_append.sgt,
            )
        };
        user.pages
            .reserve(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;

        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // SAFETY: The table has that many entries, each a run of whole, adjacent pages.
            let (start, len, next) = unsafe {
                (
                    bindings::softib_sg_virt(entry) as usize,
                    (*entry).length,
                    bindings::sg_next(entry),
                )
            };
            for page in (start..start.saturating_add(len as usize)).step_by(PAGE_SIZE) {
                // INVARIANT: The page is in the umem's table.
                user.pages.push_within_capacity(page).map_err(|_| EINVAL)?;
            }
            entry = next;
        }
        Ok(Self(Backing::User(user)))
    }

    /// # Safety
    ///
    /// A kernel client has asked for a DMA region, and so vouches for the addresses used with it.
    pub(super) unsafe fn kernel() -> Self {
        Self(Backing::Kernel)
    }

    /// A region for fast registration, with room to list that many pages.
    pub(super) fn for_listing(pages: usize) -> Result<Self> {
        let pages = KVVec::with_capacity(pages, GFP_KERNEL)?;
        Ok(Self(Backing::Listed(PageList {
            pages,
            shift: 0,
            lead: 0,
        })))
    }

    /// Empties the list, for pages of `page_size` bytes and a region that starts at `address`.
    pub(super) fn start_list(&mut self, page_size: u32, address: u64) -> Result {
        match &mut self.0 {
            Backing::Listed(list)
                if page_size.is_power_of_two() && page_size as usize >= PAGE_SIZE =>
            {
                list.pages.clear();
                list.shift = page_size.trailing_zeros();
                list.lead = address & !(u64::MAX << list.shift);
                Ok(())
            }
            _ => Err(EINVAL),
        }
    }

    /// # Safety
    ///
    /// A kernel client vouches for the page at `address`.
    pub(super) unsafe fn list_page(&mut self, address: u64) -> Result {
        match &mut self.0 {
            Backing::Listed(list) => list.pages.push_within_capacity(address).map_err(|_| ENOMEM),
            _ => Err(EINVAL),
        }
    }

    /// Fills `into` from `offset`.
    pub(crate) fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let to = into.as_mut_ptr();
        self.each_page(offset, into.len(), false, |from, done, len| {
            // SAFETY: `from` is valid for `len` bytes, and `done + len` is within the slice.
            unsafe { bindings::softib_copy(to.add(done).cast(), from.cast(), len) }
        })
    }

    /// Copies `from` to `offset`.
    pub(crate) fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.each_page(offset, from.len(), true, |to, done, len| {
            // SAFETY: `to` is writable for `len` bytes, and `done + len` is within the slice.
            unsafe { bindings::softib_copy(to.cast(), from.as_ptr().add(done).cast(), len) }
        })
    }

    /// Applies `op` to the aligned word at `offset`, and returns what it held.
    pub(crate) fn atomic(&self, offset: u64, op: AtomicOp) -> Result<u64, Fault> {
        let word = self.word(offset)?;
        // SAFETY: The word is aligned and writable.
        let exchange = |old, new| unsafe { atomic::cmpxchg(word, old, new, Full) };
        match op {
            AtomicOp::CompareSwap { compare, swap } => {
                Ok(exchange(compare, swap).unwrap_or_else(|found| found))
            }
            AtomicOp::FetchAdd(addend) => {
                // SAFETY: As above. The reference is to an `Atomic`, which expects outside changes.
                Ok(unsafe { atomic::Atomic::from_ptr(word) }.fetch_add(addend, Full))
            }
        }
    }

    /// Stores the aligned word at `offset` at once, after all earlier writes.
    pub(crate) fn store(&self, offset: u64, value: [u8; 8]) -> Result<(), Fault> {
        let word = self.word(offset)?;
        // SAFETY: The word is aligned and writable.
        unsafe { atomic::atomic_store(word, u64::from_ne_bytes(value), Release) };
        Ok(())
    }

    /// The writable word at `offset`. It is aligned, and so lies within one page.
    fn word(&self, offset: u64) -> Result<*mut u64, Fault> {
        let word = self.locate(offset as usize, true)?.cast::<u64>();
        word.is_aligned().then_some(word).ok_or(Fault)
    }

    /// Calls `visit(address, done, len)` for each piece of `len` bytes that lies within one page.
    fn each_page(
        &self,
        offset: u64,
        len: usize,
        write: bool,
        visit: impl Fn(*mut u8, usize, usize),
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < len {
            let address = self.locate((offset as usize).checked_add(done).ok_or(Fault)?, write)?;
            let in_page = PAGE_SIZE.wrapping_sub(address as usize % PAGE_SIZE);
            let piece = in_page.min(len.wrapping_sub(done));
            visit(address, done, piece);
            done = done.wrapping_add(piece);
        }
        Ok(())
    }

    /// The address of the byte at `offset`, which is valid up to the end of its page.
    fn locate(&self, offset: usize, write: bool) -> Result<*mut u8, Fault> {
        match &self.0 {
            Backing::User(user) if user.writable || !write => {
                let position = offset.checked_add(user.lead).ok_or(Fault)?;
                let page = user.pages.get(position / PAGE_SIZE).ok_or(Fault)?;
                Ok((page | (position % PAGE_SIZE)) as *mut u8)
            }
            Backing::Kernel => linear(offset),
            Backing::Listed(list) => {
                let position = list.lead.checked_add(offset as u64).ok_or(Fault)?;
                let page = list
                    .pages
                    .get((position >> list.shift) as usize)
                    .ok_or(Fault)?;
                linear((page | (position & !(u64::MAX << list.shift))) as usize)
            }
            Backing::User(_) => Err(Fault),
        }
    }
}

/// `address`, if it is in the kernel's linear map.
fn linear(address: usize) -> Result<*mut u8, Fault> {
    let address = address as *mut u8;
    // SAFETY: The check takes any value.
    let mapped = unsafe { bindings::softib_virt_addr_valid(address.cast()) };
    mapped.then_some(address).ok_or(Fault)
}

impl Drop for UserPages {
    fn drop(&mut self) {
        // SAFETY: By the invariant the umem is ours, and its device is still there.
        unsafe { bindings::ib_umem_release(self.umem.as_ptr()) };
    }
}
