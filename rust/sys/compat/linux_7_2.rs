// SPDX-License-Identifier: GPL-2.0

//! Linux 7.2: what its `kernel` crate lacks, or has in another form.

use core::{marker::PhantomData, ops::Deref, ptr};

pub(crate) use kernel::sync::barrier::smp_mb;
use kernel::{
    device::Device,
    faux,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        lock::{Backend, Lock},
        poll::PollCondVar,
        LockClassKey,
    },
    types::NotThreadSafe,
};

use crate::sys::bindings;

macro_rules! declare_errors {
    ($($name:ident),*) => {$(
        // SAFETY: An `Error` is one nonzero `i32`, which must be a negated errno, as this is.
        pub(crate) const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
    )*};
}
declare_errors! {
    EADDRINUSE, EAFNOSUPPORT, ENAMETOOLONG, ENETUNREACH, ENOBUFS, ENOTCONN, EOPNOTSUPP,
    EPROTONOSUPPORT
}

// SAFETY: It holds only integers, raw pointers and optional function pointers.
unsafe impl Zeroable for bindings::pernet_operations {}

pub(in crate::sys) type DeviceLimit = i32;

pub(in crate::sys) const HRTIMER_NORESTART: bindings::hrtimer_restart =
    bindings::hrtimer_restart_HRTIMER_NORESTART;

pub(in crate::sys) const fn this_module() -> &'static ThisModule {
    &crate::THIS_MODULE
}

macro_rules! configfs_attrs {
    ($($description:tt)*) => {{
        use $crate::THIS_MODULE;
        kernel::configfs_attrs! { $($description)* }
    }};
}
pub(crate) use configfs_attrs;

pub(crate) fn faux_device(registration: &faux::Registration) -> &Device {
    registration.as_ref()
}

/// # Safety
///
/// As for `PinInit::__pinned_init`.
pub(in crate::sys) unsafe fn raw_try_init<T, E>(
    slot: *mut T,
    init: impl PinInit<T, E>,
) -> Result<(), E> {
    // SAFETY: The caller promises what this needs.
    unsafe { init.__pinned_init(slot) }
}

pub(crate) fn synchronize_rcu() {
    // SAFETY: There is no precondition.
    unsafe { bindings::synchronize_rcu() };
}

pub(crate) fn rcu_barrier() {
    // SAFETY: There is no precondition.
    unsafe { bindings::rcu_barrier() };
}

/// Unlike that of later kernels, it sleeps when it is dropped.
pub(crate) struct PollCondVarBox(Pin<KBox<PollCondVar>>);

impl PollCondVarBox {
    pub(crate) fn new(name: &'static CStr, key: Pin<&'static LockClassKey>) -> Result<Self> {
        KBox::pin_init(PollCondVar::new(name, key), GFP_KERNEL).map(Self)
    }
}

impl Deref for PollCondVarBox {
    type Target = PollCondVar;

    fn deref(&self) -> &PollCondVar {
        &self.0
    }
}

/// Restores the flags that it found, so it must be dropped before any older one.
pub(crate) struct InterruptsOff(c_ulong, NotThreadSafe);

pub(crate) fn local_interrupt_disable() -> InterruptsOff {
    // SAFETY: There is no precondition.
    InterruptsOff(unsafe { bindings::softib_local_irq_save() }, NotThreadSafe)
}

impl Drop for InterruptsOff {
    fn drop(&mut self) {
        // SAFETY: The flags are this CPU's, since the value cannot leave its thread.
        unsafe { bindings::softib_local_irq_restore(self.0) };
    }
}

/// Its guards nest like [`InterruptsOff`].
pub(crate) type SpinLockIrq<T> = Lock<T, IrqBackend>;

macro_rules! new_spinlock_irq {
    ($inner:expr) => {
        $crate::sys::compat::SpinLockIrq::new(
            $inner,
            kernel::optional_name!(),
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_spinlock_irq;

/// `spin_lock_irqsave`.
pub(crate) struct IrqBackend;

// SAFETY: A `spinlock_t` ensures mutual exclusion. `relock` is the default, which locks likewise.
unsafe impl Backend for IrqBackend {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The caller promises that `ptr` is writable, and that `name` and `key` stay valid.
        unsafe { bindings::__spin_lock_init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::softib_spin_lock_irqsave(ptr) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::softib_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller promises to hold the lock, whose taking gave these flags.
        unsafe { bindings::softib_spin_unlock_irqrestore(ptr, *flags) }
    }

    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::spin_assert_is_held(ptr) }
    }
}

static SUBSYSTEM_DATA: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// This kernel takes a `Subsystem` for a `Group`, and so may look for its data at a wrong offset.
/// That does no harm to a type without bytes.
///
/// # Invariants
///
/// At most one exists, and it owns the `KBox<T>` in `SUBSYSTEM_DATA`.
pub(crate) struct SubsystemData<T>(PhantomData<T>);

impl<T> SubsystemData<T> {
    pub(crate) fn new(data: T) -> Result<Self> {
        let mut data = KBox::new(data, GFP_KERNEL)?;
        SUBSYSTEM_DATA
            .cmpxchg(ptr::null_mut(), (&raw mut *data).cast(), Full)
            .map_err(|_| EBUSY)?;
        // INVARIANT: The place was vacant, and nothing else owns the box.
        core::mem::forget(data);
        Ok(Self(PhantomData))
    }

    pub(crate) fn get(&self) -> &T {
        // SAFETY: By the invariant it is a `T`, which lives as long as we do.
        unsafe { &*SUBSYSTEM_DATA.load(Acquire).cast() }
    }
}

impl<T> Drop for SubsystemData<T> {
    fn drop(&mut self) {
        let data = SUBSYSTEM_DATA.xchg(ptr::null_mut(), Full);
        // SAFETY: By the invariant it is our box.
        drop(unsafe { KBox::<T>::from_raw(data.cast()) });
    }
}
