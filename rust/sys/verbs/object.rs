// SPDX-License-Identifier: GPL-2.0

//! The driver's state behind an object of the RDMA core.

use super::Objection;
use kernel::{alloc::Flags, prelude::*};

/// The layout of the allocation that holds the core's structure `C`.
///
/// From a successful create verb until the destroy verb, `state` is a `KBox<T>`.
#[repr(C)]
pub(super) struct Object<C, T> {
    core: C,
    state: *mut T,
}

impl<C, T> Object<C, T> {
    /// Boxes `state` and attaches it to `core`.
    ///
    /// # Safety
    ///
    /// `core` starts an allocation of the size of `Self`, and the caller is its create verb.
    pub(super) unsafe fn attach(core: *mut C, state: T, flags: Flags) -> Result<(), Objection> {
        let state = KBox::new(state, flags).map_err(|_| Objection::Failed(ENOMEM))?;
        // SAFETY: By the safety requirements the allocation has room for a `Self`, and nobody reads
        // `state` before the create verb has set it.
        unsafe { (*core.cast::<Self>()).state = KBox::into_raw(state) };
        Ok(())
    }

    /// Returns the state that is attached to `core`.
    ///
    /// # Safety
    ///
    /// `core` has a `T` attached, and is not destroyed during `'a`.
    pub(super) unsafe fn state<'a>(core: *mut C) -> &'a T {
        // SAFETY: By the safety requirements `state` is a `KBox<T>` that lives throughout `'a`.
        unsafe { &*(*core.cast::<Self>()).state }
    }

    /// Drops the state that is attached to `core`. Returns zero, for the verb to pass on.
    ///
    /// # Safety
    ///
    /// `core` has a `T` attached, and the caller is its destroy verb.
    pub(super) unsafe fn detach(core: *mut C) -> c_int {
        // SAFETY: By the safety requirements `state` is the box from `attach`, and the destroy verb
        // is its last user.
        drop(unsafe { KBox::from_raw((*core.cast::<Self>()).state) });
        0
    }
}
