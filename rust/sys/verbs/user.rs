// SPDX-License-Identifier: GPL-2.0

//! The user-space side of a verb: the driver-specific response, and memory to `mmap`.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{
    error::{from_result, to_result},
    mm::virt::VmaNew,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    transmute::{AsBytes, FromBytes},
    types::Opaque,
    uaccess::UserSlice,
};

use super::Objection;
use crate::sys::{bindings, shared::SharedMemory};

/// The `struct ib_udata` of a verb that came from user space.
///
/// # Invariants
///
/// `data` is the `driver_udata` of a verb that is running.
pub(crate) struct UserCall<'a> {
    data: NonNull<bindings::ib_udata>,
    mmap_entries: MmapEntries,
    verb: PhantomData<&'a ()>,
}

/// The mmap entries of one object. They must be dropped before their `struct ib_ucontext` is.
pub(super) type MmapEntries = KVec<MmapEntry>;

/// A `struct rdma_user_mmap_entry` that lets user space map memory. Dropping it removes the entry.
///
/// # Invariants
///
/// The pointer is to an [`Entry`] that was inserted, and has not been removed.
pub(super) struct MmapEntry(*mut bindings::rdma_user_mmap_entry);

// SAFETY: Any thread may remove an entry.
unsafe impl Send for MmapEntry {}

#[repr(C)]
struct Entry {
    raw: Opaque<bindings::rdma_user_mmap_entry>,
    memory: Arc<SharedMemory>,
}

impl UserCall<'_> {
    /// Wraps the user data of a verb. Returns `None` for a kernel client.
    ///
    /// # Safety
    ///
    /// `data` is null, or the user data of a verb that runs for the result's lifetime.
    pub(super) unsafe fn new(data: *mut bindings::ib_udata) -> Option<Self> {
        NonNull::new(data).map(|data| Self {
            data,
            mmap_entries: KVec::new(),
            verb: PhantomData,
        })
    }

    /// Lets the calling process map `memory`, until the verb's object is destroyed or resized.
    /// Returns the offset to pass to `mmap`.
    pub(crate) fn insert_mmap_entry(&mut self, memory: Arc<SharedMemory>) -> Result<u64> {
        let len = memory.len();
        let raw = Opaque::zeroed();
        let entry = KBox::new(Entry { raw, memory }, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: By the invariant the verb is running, so it has a context. The entry is zeroed.
        to_result(unsafe {
            let context = bindings::softib_udata_context(self.data.as_ptr());
            bindings::rdma_user_mmap_entry_insert(context, entry.raw.get(), len)
        })?;
        // INVARIANT: The entry has been inserted. From here on the core frees it, through
        // `mmap_free`.
        let inserted = MmapEntry(KBox::into_raw(entry).cast());
        // SAFETY: `inserted` keeps the entry alive.
        let offset = (unsafe { (*inserted.0).start_pgoff } as u64) << kernel::page::PAGE_SHIFT;
        self.mmap_entries.push(inserted, GFP_KERNEL_ACCOUNT)?;
        Ok(offset)
    }

    /// Copies the driver-specific part of the response to user space.
    pub(crate) fn respond<T: AsBytes>(&mut self, response: &T) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: By the invariant `data` is valid, and the pointer and length are a slice's.
        to_result(unsafe {
            bindings::softib_respond_udata(self.data.as_ptr(), bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Copies the start of the driver-specific part of the command from user space.
    pub(crate) fn command<T: FromBytes>(&self) -> Result<T> {
        // SAFETY: By the invariant `data` is valid.
        let data = unsafe { self.data.as_ref() };
        UserSlice::new(UserPtr::from_ptr(data.inbuf.cast_mut()), data.inlen)
            .reader()
            .read()
    }

    /// Runs a verb that may resize an object. If the verb makes new mmap entries, they replace the
    /// old ones in `mmap_entries`.
    pub(super) fn resize<E>(
        mut call: Option<Self>,
        mmap_entries: &Mutex<MmapEntries>,
        verb: impl FnOnce(Option<&mut Self>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut mmap_entries = mmap_entries.lock();
        verb(call.as_mut())?;
        let new = Self::into_mmap_entries(call);
        if !new.is_empty() {
            *mmap_entries = new;
        }
        Ok(())
    }

    pub(super) fn into_resizable_mmap_entries(
        call: Option<Self>,
    ) -> Result<Pin<KBox<Mutex<MmapEntries>>>, Objection> {
        let entries = new_mutex!(Self::into_mmap_entries(call));
        KBox::pin_init(entries, GFP_KERNEL_ACCOUNT).map_err(Objection::Failed)
    }

    pub(super) fn into_mmap_entries(call: Option<Self>) -> MmapEntries {
        call.map(|call| call.mmap_entries).unwrap_or_default()
    }
}

impl Drop for MmapEntry {
    fn drop(&mut self) {
        // SAFETY: By the invariant the entry is inserted, and an `MmapEntry` is dropped before its
        // user context.
        unsafe { bindings::rdma_user_mmap_entry_remove(self.0) };
    }
}

/// Implements `alloc_ucontext`. The driver keeps no state for a user context.
pub(super) extern "C" fn alloc_ucontext(
    _context: *mut bindings::ib_ucontext,
    _data: *mut bindings::ib_udata,
) -> c_int {
    0
}

/// Implements `dealloc_ucontext` and `disassociate_ucontext`.
///
/// The presence of the latter lets a device be removed while it is open. Mappings are left in
/// place, so that a program that polls its CQ sees its WRs flushed.
pub(super) extern "C" fn end_ucontext(_context: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// Only the RDMA core may call this, as `mmap`.
pub(super) unsafe extern "C" fn mmap(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: `context` and `vma` are valid during the call.
        let entry = NonNull::new(unsafe { bindings::rdma_user_mmap_entry_get(context, vma) })
            .ok_or(EINVAL)?;
        // SAFETY: Every mmap entry of our contexts is an `Entry`, and we hold a reference to this
        // one. The VMA is still being set up.
        let result = unsafe {
            (*entry.cast::<Entry>().as_ptr())
                .memory
                .map(VmaNew::from_raw(vma))
        };
        // SAFETY: `rdma_user_mmap_entry_get` gave us this reference above.
        unsafe { bindings::rdma_user_mmap_entry_put(entry.as_ptr()) };
        result.map(|()| 0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `mmap_free`.
pub(super) unsafe extern "C" fn mmap_free(entry: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: The entry starts a box that `insert_mmap_entry` gave up, and its last reference has
    // gone.
    drop(unsafe { KBox::from_raw(entry.cast::<Entry>()) });
}
