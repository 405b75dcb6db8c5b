// SPDX-License-Identifier: GPL-2.0

//! The memory behind an MR. Its owner may change it at any moment, so it is reached only by opaque
//! copies and atomics.
//!
//! Other CPUs see our writes in order, and our reads happen in order, as with an HCA on PCI. So a
//! program that finds the flag of a later RDMA WRITE also finds the data of an earlier one.

mod listed;
mod on_demand;
mod pinned;
mod unmapped;

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Release},
        Arc,
    },
};

pub(super) use listed::MIN_PAGE_SIZE;
pub(crate) use on_demand::{OnDemand, PageIn};

use self::{listed::PageList, pinned::Pinned};
use super::{bindings, compat::HAS_PAGING};

/// The reason why an access to a [`Region`] has failed.
#[derive(Clone, Copy)]
pub(crate) enum RegionError {
    /// The region has no such memory, or the memory is not writable.
    Denied,
    /// A page of an ODP region is not mapped yet.
    Absent,
}

/// The memory of an MR, addressed by offset. Dropping it sleeps.
pub(crate) struct Region {
    backing: Backing,
    /// Set for persistent memory, where each write is flushed from the CPU's caches at once. So a
    /// FLUSH has nothing left to do, however much it covers.
    persistent: bool,
}

enum Backing {
    Pinned(Pinned),
    OnDemand(Arc<OnDemand>),
    /// All of the kernel's linear map, where an offset is an address.
    ///
    /// A kernel client trusts any HCA this far when it asks for a DMA MR: the addresses that it
    /// posts, or lets a peer name, are its own buffers.
    Kernel,
    /// Pages of the linear map that a kernel client has listed for fast registration, and vouches
    /// for.
    Listed(PageList),
}

impl Region {
    /// Creates a region of the current process's memory: pinned, or ODP if `access` asks for that.
    ///
    /// # Safety
    ///
    /// `device` is valid.
    pub(super) unsafe fn user(
        device: *mut bindings::ib_device,
        address: u64,
        len: u64,
        access: c_int,
    ) -> Result<Self> {
        let (address, len) = (address as usize, len as usize);
        let persistent = access as u32 & bindings::IB_ACCESS_FLUSH_PERSISTENT != 0;
        if access as u32 & bindings::IB_ACCESS_ON_DEMAND != 0 {
            let backing = Backing::OnDemand(OnDemand::new(address, len, persistent)?);
            return Ok(Self {
                backing,
                persistent,
            });
        }
        // SAFETY: By the safety requirements `device` is valid.
        let pinned = unsafe { Pinned::new(device, address, len, access) }?;
        if persistent && !pinned.is_persistent() {
            return Err(EINVAL);
        }
        Ok(Self {
            backing: Backing::Pinned(pinned),
            persistent,
        })
    }

    /// Creates a region of the kernel's whole linear map.
    ///
    /// # Safety
    ///
    /// A kernel client has asked for a DMA MR, and so vouches for the addresses used with it.
    pub(super) unsafe fn kernel() -> Self {
        Self {
            backing: Backing::Kernel,
            persistent: false,
        }
    }

    /// Creates a region for fast registration, with room to list `pages` pages.
    pub(super) fn for_fast_reg(pages: usize) -> Result<Self> {
        Ok(Self {
            backing: Backing::Listed(PageList::new(pages)?),
            persistent: false,
        })
    }

    /// Empties the page list, for pages of `page_size` bytes and a region that starts at `address`.
    pub(super) fn start_list(&mut self, page_size: u32, address: u64) -> Result {
        match &mut self.backing {
            Backing::Listed(list) => list.restart(page_size, address),
            _ => Err(EINVAL),
        }
    }

    /// Appends the page at `address` to the page list.
    ///
    /// # Safety
    ///
    /// A kernel client vouches for the page at `address`.
    pub(super) unsafe fn list_page(&mut self, address: u64) -> Result {
        match &mut self.backing {
            Backing::Listed(list) => list.push(address),
            _ => Err(EINVAL),
        }
    }

    /// Makes [`Self::was_unmapped`] work, if the region is pinned and the kernel has MMU notifiers.
    /// The caller must be the process that has created the region.
    pub(crate) fn watch_unmapping(&mut self) -> Result {
        match &mut self.backing {
            Backing::Pinned(pinned) if HAS_PAGING => pinned.watch_unmapping(),
            _ => Ok(()),
        }
    }

    /// Returns whether the process is known to have unmapped any of the `len` bytes at `offset`.
    /// Interrupts must be on.
    pub(crate) fn was_unmapped(&self, offset: u64, len: usize) -> bool {
        let Backing::Pinned(pinned) = &self.backing else {
            return false;
        };
        pinned
            .unmapped
            .as_ref()
            .is_some_and(|unmapped| unmapped.touches(offset as usize, len))
    }

    pub(crate) fn is_persistent(&self) -> bool {
        self.persistent
    }

    /// Returns whether the region uses ODP, so that its pages can be absent. An access then takes a
    /// lock, and needs interrupts on.
    pub(crate) fn is_on_demand(&self) -> bool {
        matches!(self.backing, Backing::OnDemand(_))
    }

    /// Returns the region's page table, if it uses ODP.
    pub(crate) fn on_demand(&self) -> Option<&Arc<OnDemand>> {
        match &self.backing {
            Backing::OnDemand(pages) => Some(pages),
            _ => None,
        }
    }

    /// Fills `into` from `offset`.
    #[inline]
    pub(crate) fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), RegionError> {
        let to = into.as_mut_ptr();
        self.each_piece(offset, into.len(), false, |from, done, len| {
            // SAFETY: `from` is valid for `len` bytes, and `done + len` is within the slice.
            unsafe { bindings::softib_ordered_read(to.add(done).cast(), from.cast(), len) };
            Ok(())
        })
    }

    /// Fills `len` bytes at `offset` with the slices that `next` returns, each no longer than the
    /// length that is passed to it.
    #[inline]
    pub(crate) fn write<'a>(
        &self,
        offset: u64,
        len: usize,
        mut next: impl FnMut(usize) -> Option<&'a [u8]>,
    ) -> Result<(), RegionError> {
        self.each_piece(offset, len, true, |mut to, _, mut room| {
            while room != 0 {
                let from = next(room).ok_or(RegionError::Denied)?;
                room = room.checked_sub(from.len()).ok_or(RegionError::Denied)?;
                // SAFETY: `to` was writable for `room` bytes, and the slice is no longer than that.
                unsafe {
                    bindings::softib_ordered_write(to.cast(), from.as_ptr().cast(), from.len())
                };
                to = to.wrapping_add(from.len());
            }
            Ok(())
        })
    }

    /// Copies `len` bytes from `from` in `source` to `offset`. The outer error is the source's, and
    /// the inner one the destination's.
    ///
    /// The copy is denied if both regions are [on demand](Self::is_on_demand), since their locks
    /// would nest.
    pub(crate) fn copy_from(
        &self,
        offset: u64,
        source: &Self,
        from: u64,
        len: usize,
    ) -> Result<Result<(), RegionError>, RegionError> {
        if self.is_on_demand() && source.is_on_demand() {
            return Err(RegionError::Denied);
        }
        let mut placed = Ok(());
        let read = source.each_piece(from, len, false, |from, done, len| {
            placed = self.each_piece(
                offset.saturating_add(done as u64),
                len,
                true,
                |to, done, len| {
                    let from = from.wrapping_add(done);
                    // MRs seldom overlap, and on some CPUs `memcpy` is the faster of the two.
                    let copy = match to.addr().abs_diff(from.addr()) < len {
                        true => bindings::softib_ordered_move,
                        false => bindings::softib_ordered_copy,
                    };
                    // SAFETY: `to` and `from` are valid for `len` bytes, which lie within the
                    // source's piece. Both are in the linear map, so their addresses show any overlap.
                    unsafe { copy(to.cast(), from.cast(), len) };
                    Ok(())
                },
            );
            placed
        });
        match placed {
            Ok(()) => read.map(Ok),
            Err(_) => Ok(placed),
        }
    }

    /// Replaces the aligned word at `offset` by `new` if it is `old`, and returns its previous
    /// value.
    pub(crate) fn compare_swap(&self, offset: u64, old: u64, new: u64) -> Result<u64, RegionError> {
        self.with_word(offset, |word| {
            word.cmpxchg(old, new, Full).unwrap_or_else(|found| found)
        })
    }

    /// Adds to the aligned word at `offset`, and returns its previous value.
    pub(crate) fn fetch_add(&self, offset: u64, addend: u64) -> Result<u64, RegionError> {
        self.with_word(offset, |word| word.fetch_add(addend, Full))
    }

    /// Stores the aligned word at `offset` atomically, after all earlier writes.
    pub(crate) fn store(&self, offset: u64, value: [u8; 8]) -> Result<(), RegionError> {
        let value = u64::from_ne_bytes(value);
        self.with_word(offset, |word| word.store(value, Release))
    }

    /// Calls `change` on the word at `offset`, which must be writable and aligned, and so lies
    /// within one page.
    fn with_word<R: Default>(
        &self,
        offset: u64,
        change: impl Fn(&Atomic<u64>) -> R,
    ) -> Result<R, RegionError> {
        let mut result = R::default();
        self.each_piece(offset, size_of::<u64>(), true, |address, _, _| {
            let word = Some(address.cast::<u64>()).filter(|word| word.is_aligned());
            // SAFETY: The word is aligned and writable, and an `Atomic` expects outside changes.
            result = change(unsafe { Atomic::from_ptr(word.ok_or(RegionError::Denied)?) });
            Ok(())
        })?;
        Ok(result)
    }

    /// Calls `visit(address, done, len)` for each piece of `len` bytes that is contiguous in the
    /// linear map.
    #[inline]
    fn each_piece(
        &self,
        offset: u64,
        len: usize,
        write: bool,
        mut visit: impl FnMut(*mut u8, usize, usize) -> Result<(), RegionError>,
    ) -> Result<(), RegionError> {
        let mut done = 0;
        while done < len {
            let offset = (offset as usize)
                .checked_add(done)
                .ok_or(RegionError::Denied)?;
            let left = len.wrapping_sub(done);
            let locked;
            let extent = match &self.backing {
                Backing::Pinned(pinned) => pinned.locate(offset, left, write),
                Backing::Kernel => Some(offset).filter(is_linear).map(rest_of(PAGE_SIZE)),
                Backing::Listed(list) => {
                    let address = list.locate(offset).filter(is_linear);
                    address.map(rest_of(list.block_size()))
                }
                Backing::OnDemand(pages) => {
                    locked = pages.lock();
                    Some(rest_of(PAGE_SIZE)(pages.locate(&locked, offset, write)?))
                }
            };
            let (address, contiguous) = extent.ok_or(RegionError::Denied)?;
            let piece = contiguous.min(left);
            visit(address as *mut u8, done, piece)?;
            if write && self.persistent {
                // SAFETY: The piece is mapped.
                unsafe { bindings::softib_write_back(address as *mut c_void, piece) };
            }
            done = done.wrapping_add(piece);
        }
        Ok(())
    }
}

/// Returns a function that pairs an address with the number of bytes left in its block.
/// `block_size` is a power of two.
#[inline]
fn rest_of(block_size: usize) -> impl Fn(usize) -> (usize, usize) {
    let mask = block_size.wrapping_sub(1);
    move |address| (address, block_size.wrapping_sub(address & mask))
}

/// Returns whether `address` is in the kernel's linear map.
fn is_linear(address: &usize) -> bool {
    // SAFETY: `virt_addr_valid` accepts any value.
    unsafe { bindings::softib_virt_addr_valid(*address as *const c_void) }
}

/// Returns whether the page at the linear address `page` is persistent memory.
fn is_persistent(page: usize) -> bool {
    let kinds = [
        bindings::IORES_DESC_PERSISTENT_MEMORY,
        bindings::IORES_DESC_PERSISTENT_MEMORY_LEGACY,
    ];
    // SAFETY: Both calls only compute with the address.
    kinds.into_iter().any(|kind| unsafe {
        let start = bindings::softib_virt_to_phys(page as *mut c_void);
        bindings::region_intersects(
            start,
            PAGE_SIZE,
            bindings::IORESOURCE_MEM as usize,
            kind as usize,
        ) == bindings::REGION_INTERSECTS as c_int
    })
}
