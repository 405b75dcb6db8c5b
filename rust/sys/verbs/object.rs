// SPDX-License-Identifier: GPL-2.0

//! The driver's state behind an object of the RDMA core.

use kernel::{alloc::Flags, prelude::*};

/// The allocation that holds the core's `C`. From a successful create verb until the destroy verb,
/// `state` is a `KBox<T>`.
#[repr(C)]
pub(super) struct Object<C, T> {
    core: C,
    state: *mut T,
}

impl<C, T> Object<C, T> {
    /// # Safety
    ///
    /// `core` starts an allocation of our size, in its create verb.
    pub(super) unsafe fn attach(core: *mut C, state: T, flags: Flags) -> Result<c_int> {
        let state = KBox::into_raw(KBox::new(state, flags)?);
        // SAFETY: As the caller promises.
        unsafe { (*core.cast::<Self>()).state = state };
        Ok(0)
    }

    /// # Safety
    ///
    /// `core` has a `T` attached, and is not destroyed during `'a`.
    pub(super) unsafe fn state<'a>(core: *mut C) -> &'a T {
        // SAFETY: As the caller promises.
        unsafe { &*(*core.cast::<Self>()).state }
    }

    /// # Safety
    ///
    /// `core` has a `T` attached, and this is its destroy verb.
    pub(super) unsafe fn detach(core: *mut C) -> c_int {
        // SAFETY: As the caller promises.
        drop(unsafe { KBox::from_raw((*core.cast::<Self>()).state) });
        0
    }
}
