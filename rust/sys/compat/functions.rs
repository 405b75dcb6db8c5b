// SPDX-License-Identifier: GPL-2.0

//! Single functions and constants that a kernel may lack, or have in another form.

#[cfg(has_checked_page_align)]
pub(in crate::sys) use kernel::page::page_align;
#[cfg(not(has_barrier_ordering))]
pub(crate) use kernel::sync::barrier::smp_mb;
#[cfg(has_rcu_waits)]
pub(crate) use kernel::sync::rcu::{rcu_barrier, synchronize_rcu};
use kernel::{device::Device, faux, prelude::*, sync::LockClassKey};
#[cfg(has_pin_init_scope)]
pub(crate) use pin_init::pin_init_scope;
#[cfg(has_raw_try_init)]
pub(in crate::sys) use pin_init::raw_try_init;

#[cfg(not(has_hrtimer_restart_enum))]
pub(in crate::sys) use crate::sys::bindings::hrtimer_restart_HRTIMER_NORESTART as HRTIMER_NORESTART;

#[cfg(has_hrtimer_restart_enum)]
pub(in crate::sys) const HRTIMER_NORESTART: crate::sys::bindings::hrtimer_restart =
    crate::sys::bindings::hrtimer_restart::HRTIMER_NORESTART;

pub(in crate::sys) const fn this_module() -> &'static ThisModule {
    #[cfg(has_this_module_function)]
    return kernel::module::this_module::<crate::LocalModule>();
    #[cfg(not(has_this_module_function))]
    return &crate::THIS_MODULE;
}

#[cfg(has_barrier_ordering)]
pub(crate) fn smp_mb() {
    kernel::sync::barrier::smp_mb(kernel::sync::atomic::Full);
}

pub(crate) fn faux_device(registration: &faux::Registration) -> &Device {
    #[cfg(has_faux_device)]
    let registration: &faux::Device<_> = registration.as_ref();
    registration.as_ref()
}

/// Does the job of `LockClassKey::as_ptr`, which is not public in every kernel.
pub(in crate::sys) fn raw_lock_class(
    class: &LockClassKey,
) -> *mut crate::sys::bindings::lock_class_key {
    const { assert!(size_of::<LockClassKey>() == size_of::<crate::sys::bindings::lock_class_key>()) };
    core::ptr::from_ref(class).cast_mut().cast()
}

/// Returns the string that `bytes` start with, or an empty one if they contain no NUL.
pub(crate) fn string_until_nul(bytes: &[u8]) -> &CStr {
    let string = core::ffi::CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    // SAFETY: These bytes end with their only NUL. In Linux 6.18, `CStr` is a type of the kernel's
    // own.
    unsafe { CStr::from_bytes_with_nul_unchecked(string.to_bytes_with_nul()) }
}

#[cfg(not(has_checked_page_align))]
pub(in crate::sys) fn page_align(len: usize) -> Option<usize> {
    len.checked_next_multiple_of(kernel::page::PAGE_SIZE)
}

#[cfg(not(has_rcu_waits))]
pub(crate) fn synchronize_rcu() {
    // SAFETY: There is no precondition.
    unsafe { crate::sys::bindings::synchronize_rcu() };
}

#[cfg(not(has_rcu_waits))]
pub(crate) fn rcu_barrier() {
    // SAFETY: There is no precondition.
    unsafe { crate::sys::bindings::rcu_barrier() };
}

/// Initialises `slot` with `init`.
///
/// # Safety
///
/// `slot` is valid, uninitialised memory that does not move until it is dropped. After an error the
/// caller must not drop its contents.
#[cfg(not(has_raw_try_init))]
pub(in crate::sys) unsafe fn raw_try_init<T, E>(
    slot: *mut T,
    init: impl PinInit<T, E>,
) -> Result<(), E> {
    // SAFETY: The safety requirements of this function are those of `__pinned_init`.
    unsafe { init.__pinned_init(slot) }
}

/// Returns an initialiser that first runs `prepare`, and then the initialiser that `prepare`
/// returns.
#[cfg(not(has_pin_init_scope))]
pub(crate) fn pin_init_scope<T, I: PinInit<T, Error>>(
    prepare: impl FnOnce() -> Result<I>,
) -> impl PinInit<T, Error> {
    // SAFETY: If `prepare` fails, the slot is untouched. Otherwise it is left to a `PinInit`, which
    // gives the guarantees that the closure must give.
    unsafe { pin_init::pin_init_from_closure(|slot| raw_try_init(slot, prepare()?)) }
}
