// SPDX-License-Identifier: GPL-2.0

//! A link type, for `rdma link add`.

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

/// The id that makes rdma-core choose its `rxe` provider.
pub(super) const DRIVER_ID: bindings::rdma_driver_id = bindings::RDMA_DRIVER_RXE;

/// A kind of device that users can create.
pub(crate) trait LinkType: Send + Sync + Sized + 'static {
    type Driver: Driver;

    /// The word after `type`. No other module may have registered it.
    const NAME: &'static CStr;

    /// A static of this type's own, since the core passes `newlink` no context.
    fn slot() -> &'static LinkSlot<Self>;

    fn add_link(
        &self,
        registration: &LinkTypeRegistration<Self>,
        name: &CStr,
        netdev: &NetDevice,
    ) -> Result;

    /// No more links can be added, and all are about to be removed.
    fn closing(&self);
}

/// # Invariants
///
/// It points to the type's registration while any of that is registered, and is null otherwise.
pub(crate) struct LinkSlot<T: LinkType>(AtomicPtr<LinkTypeRegistration<T>>);

impl<T: LinkType> LinkSlot<T> {
    pub(crate) const fn new() -> Self {
        Self(atomic_null())
    }

    /// Whether `operations` are those of this link type.
    pub(super) fn has_operations(&self, operations: *const bindings::rdma_link_ops) -> bool {
        let own = self
            .0
            .load(Acquire)
            .wrapping_byte_add(offset_of!(LinkTypeRegistration<T>, ops));
        ptr::addr_eq(own, operations)
    }
}

/// A registered link type. Dropping it sleeps, and removes every device with our driver id.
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
// SAFETY: As above.
unsafe impl<T: LinkType> Sync for LinkTypeRegistration<T> {}

impl<T: LinkType> LinkTypeRegistration<T> {
    pub(crate) fn register(link_type: T) -> impl PinInit<Self, Error> {
        try_pin_init!(&this in Self {
            // First, since `newlink` may come at once.
            link_type,
            client <- Opaque::try_ffi_init(|slot: *mut bindings::ib_client| {
                T::slot().0.cmpxchg(ptr::null_mut(), this.as_ptr(), Release).map_err(|_| EBUSY)?;
                // SAFETY: `slot` is writable and pinned. Nothing fails later, so `drop` unregisters it.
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
        // SAFETY: Unregistering waits for this call, so the slot's registration is alive. The name
        // and the network device are valid during it.
        let (this, name, netdev) = unsafe {
            (
                &*T::slot().0.load(Acquire),
                CStr::from_char_ptr(name),
                NetDevice::from_raw(netdev),
            )
        };
        from_result(|| this.link_type.add_link(this, name, netdev).map(|()| 0))
    }
}

#[pinned_drop]
impl<T: LinkType> PinnedDrop for LinkTypeRegistration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The operations were registered when they were initialised.
        unsafe { bindings::rdma_link_unregister(self.ops.get()) };
        self.link_type.closing();
        // SAFETY: Every device with this id has a `dealloc_driver`, and this type can add no more.
        // Another type removes its own when it is dropped.
        unsafe { bindings::ib_unregister_driver(DRIVER_ID) };
        // SAFETY: The client was registered when it was initialised.
        unsafe { bindings::ib_unregister_client(self.client.get()) };
        T::slot().0.store(ptr::null_mut(), Release);
    }
}
