// SPDX-License-Identifier: GPL-2.0

//! Link types for `rdma link add`: `struct rdma_link_ops`.

use core::{mem::offset_of, ptr};

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::atomic::{Acquire, Release},
    types::Opaque,
};

use super::{agents::Client, Driver};
use crate::sys::{
    bindings,
    compat::{atomic_null, AtomicPtr},
    net::NetDevice,
};

/// A type of device that users can create with `rdma link add`.
pub(crate) trait LinkType: Send + Sync + Sized + 'static {
    /// The driver of this type's devices.
    type Driver: Driver;

    /// The name that follows `type` in `rdma link add`. No other module may have registered it.
    const NAME: &'static CStr;

    /// Returns a static that only this type uses, since the core passes `newlink` no context.
    fn slot() -> &'static LinkSlot<Self>;

    /// Creates and registers the device `name` for `netdev` (`newlink`).
    fn add_link(
        &self,
        registration: &LinkTypeRegistration<Self>,
        name: &CStr,
        netdev: &NetDevice,
    ) -> Result;

    /// Called when no more links can be added, just before all of them are removed.
    fn closing(&self);
}

/// The static through which a link type's callbacks find its registration.
///
/// # Invariants
///
/// The pointer is to the type's registration while its client or its operations are registered, and
/// is null otherwise.
pub(crate) struct LinkSlot<T: LinkType>(AtomicPtr<LinkTypeRegistration<T>>);

impl<T: LinkType> LinkSlot<T> {
    pub(crate) const fn new() -> Self {
        Self(atomic_null())
    }

    /// Returns whether `operations` belong to this link type.
    pub(super) fn has_operations(&self, operations: *const bindings::rdma_link_ops) -> bool {
        let own = self
            .0
            .load(Acquire)
            .wrapping_byte_add(offset_of!(LinkTypeRegistration<T>, ops));
        ptr::addr_eq(own, operations)
    }
}

/// A registered link type. Dropping it sleeps, and unregisters every device with its driver's ID.
#[pin_data(PinnedDrop)]
pub(crate) struct LinkTypeRegistration<T: LinkType> {
    link_type: T,
    #[pin]
    client: Opaque<bindings::ib_client>,
    #[pin]
    ops: Opaque<bindings::rdma_link_ops>,
}

// SAFETY: Only the core touches `client` and `ops`, under its own locks, and `T` is thread-safe.
unsafe impl<T: LinkType> Send for LinkTypeRegistration<T> {}
// SAFETY: `&Self` gives only a `&T`, which is `Sync`, and a raw pointer to `ops` for the core.
unsafe impl<T: LinkType> Sync for LinkTypeRegistration<T> {}

impl<T: LinkType> LinkTypeRegistration<T> {
    /// Registers the link type and its `struct ib_client`. Fails with `EBUSY` if `T` is registered
    /// already.
    pub(crate) fn register(link_type: T) -> impl PinInit<Self, Error> {
        try_pin_init!(&this in Self {
            // Initialised first, since `newlink` may be called at once.
            link_type,
            client <- Opaque::try_ffi_init(|slot: *mut bindings::ib_client| {
                T::slot().0.cmpxchg(ptr::null_mut(), this.as_ptr(), Release).map_err(|_| EBUSY)?;
                // SAFETY: `slot` is writable and pinned. Nothing fails later, so `drop` unregisters
                // it.
                let registered = unsafe {
                    slot.write(Client::<T>::describe());
                    bindings::ib_register_client(slot)
                };
                to_result(registered).inspect_err(|_| T::slot().0.store(ptr::null_mut(), Release))
            }),
            ops <- Opaque::ffi_init(|slot: *mut bindings::rdma_link_ops| {
                let ops = bindings::rdma_link_ops {
                    type_: T::NAME.as_char_ptr(),
                    newlink: Some(Self::add),
                    // SAFETY: The rest are raw and optional pointers, for which zeros are valid.
                    ..unsafe { core::mem::zeroed() }
                };
                // SAFETY: `slot` is writable and pinned, and `drop` unregisters it.
                unsafe {
                    slot.write(ops);
                    bindings::rdma_link_register(slot);
                }
            }),
        })
    }

    pub(crate) fn link_type(&self) -> &T {
        &self.link_type
    }

    pub(super) fn as_raw(&self) -> *mut bindings::rdma_link_ops {
        self.ops.get()
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `newlink`.
    unsafe extern "C" fn add(name: *const c_char, netdev: *mut bindings::net_device) -> c_int {
        // SAFETY: `rdma_link_unregister` waits for this call, so the slot's registration is alive.
        let this = unsafe { &*T::slot().0.load(Acquire) };
        // SAFETY: `name` and `netdev` are valid during the call.
        let (name, netdev) = unsafe { (CStr::from_char_ptr(name), NetDevice::from_raw(netdev)) };
        from_result(|| this.link_type.add_link(this, name, netdev).map(|()| 0))
    }
}

#[pinned_drop]
impl<T: LinkType> PinnedDrop for LinkTypeRegistration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The operations were registered when they were initialised.
        unsafe { bindings::rdma_link_unregister(self.ops.get()) };
        self.link_type.closing();
        // SAFETY: Every device with this ID has a `dealloc_driver`, and this type can add no more.
        // Another link type unregisters its own devices when it is dropped.
        unsafe { bindings::ib_unregister_driver(T::Driver::ID) };
        // SAFETY: The client was registered when it was initialised.
        unsafe { bindings::ib_unregister_client(self.client.get()) };
        T::slot().0.store(ptr::null_mut(), Release);
    }
}
