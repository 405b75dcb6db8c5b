// SPDX-License-Identifier: GPL-2.0

//! Listening on the RoCEv2 port, in each network namespace that has a link.

use core::ops::Deref;

use kernel::{
    error::{from_result, to_result},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc, Mutex,
    },
    types::{Opaque, ScopeGuard},
};

use super::{hook::Hook, HeldNetDevice, Receiver};
use crate::{
    proto::wire::Network,
    sys::{
        bindings,
        compat::EAFNOSUPPORT,
        owner::{Handle, Owner, Use},
    },
};

/// Where the core stores the index of our per-namespace storage, which holds an `Owner<Listener>`.
static STORAGE_ID: Atomic<c_uint> = Atomic::new(0);
static REGISTERED: Atomic<bool> = Atomic::new(false);

type Listener = Mutex<State>;

#[derive(Default)]
struct State {
    leases: usize,
    hooks: [Option<Pin<KBox<Hook>>>; 2],
}

/// Our part of every network namespace. Only one can exist, and dropping it sleeps.
#[pin_data(PinnedDrop)]
pub(crate) struct Listeners {
    #[pin]
    ops: Opaque<bindings::pernet_operations>,
}

// SAFETY: Only the namespace core touches `ops`, under its own lock.
unsafe impl Send for Listeners {}
// SAFETY: As above.
unsafe impl Sync for Listeners {}

/// A held network device, whose namespace listens meanwhile. Dropping it sleeps.
///
/// # Invariants
///
/// `listener` is that of the namespace where we took hold of `netdev`.
pub(crate) struct Lease {
    listener: Handle<Listener>,
    netdev: HeldNetDevice,
}

/// Makes the dismantling of a namespace wait before it reaches IP, which registered ahead of us.
///
/// A held device does that only if it is deleted, and not if it moves to another namespace.
pub(super) struct Respite {
    _listener: Use<Listener>,
}

impl Listeners {
    pub(crate) fn register() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            ops <- Opaque::try_ffi_init(|slot: *mut bindings::pernet_operations| {
                REGISTERED.cmpxchg(false, true, Relaxed).map_err(|_| EBUSY)?;
                let ops = bindings::pernet_operations {
                    init: Some(namespace_created),
                    exit: Some(namespace_dismantled),
                    id: STORAGE_ID.as_ptr(),
                    size: size_of::<Owner<Listener>>(),
                    ..pin_init::zeroed()
                };
                // SAFETY: `slot` is writable and pinned, and `drop` unregisters it.
                to_result(unsafe {
                    slot.write(ops);
                    bindings::register_pernet_subsys(slot)
                })
            }),
        })
    }

    /// Listens in the namespace of `netdev`. The first lease there chooses the receiver.
    pub(crate) fn listen(
        &self,
        netdev: HeldNetDevice,
        receiver: Arc<dyn Receiver>,
    ) -> Result<Lease> {
        let net = {
            let rcu = rcu::read_lock();
            // SAFETY: The namespace is allocated under `rcu`.
            unsafe { bindings::softib_maybe_get_net(netdev.home(&rcu).ok_or(ENODEV)?) }
        };
        if net.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: We own the reference that was taken above.
        let _reference = ScopeGuard::new(|| unsafe { bindings::softib_put_net(net) });
        // SAFETY: The namespace is alive and we are registered, so the storage is initialised.
        let listener = unsafe { &*storage(net) };

        let mut state = listener.lock();
        if state.leases == 0 {
            // SAFETY: The namespace is alive, and `namespace_dismantled` drops what is left here.
            let register = |network| match unsafe { Hook::register(net, network, receiver.clone()) }
            {
                // The kernel was booted with `ipv6.disable=1`.
                Err(error) if error == EAFNOSUPPORT => Ok(None),
                result => result.map(Some),
            };
            state.hooks = [register(Network::Ipv4)?, register(Network::Ipv6)?];
        }
        state.leases = state.leases.saturating_add(1);
        drop(state);
        // INVARIANT: `net` is that namespace.
        Ok(Lease {
            listener: listener.handle(),
            netdev,
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Listeners {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The operations were registered when they were initialised.
        unsafe { bindings::unregister_pernet_subsys(self.ops.get()) };
    }
}

impl Lease {
    /// Fails once the namespace is being dismantled.
    pub(super) fn respite(&self) -> Option<Respite> {
        self.listener.get().map(|_listener| Respite { _listener })
    }
}

impl Deref for Lease {
    type Target = HeldNetDevice;

    fn deref(&self) -> &HeldNetDevice {
        &self.netdev
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The hooks have gone with the namespace, if that went first.
        let Some(listener) = self.listener.get() else {
            return;
        };
        let mut state = listener.lock();
        state.leases = state.leases.saturating_sub(1);
        if state.leases == 0 {
            state.hooks = Default::default();
        }
    }
}

/// # Safety
///
/// `net` is valid, and [`Listeners`] is registered.
unsafe fn storage(net: *mut bindings::net) -> *mut Owner<Listener> {
    // SAFETY: As the caller promises.
    unsafe { bindings::softib_net_generic(net, STORAGE_ID.load(Relaxed)) }.cast()
}

/// # Safety
///
/// Only the namespace core may call this, as `init`.
unsafe extern "C" fn namespace_created(net: *mut bindings::net) -> c_int {
    from_result(|| {
        let listener = Owner::new(|_| new_mutex!(State::default()))?;
        // SAFETY: The core has just allocated the storage, of the size that we asked for.
        unsafe { storage(net).write(listener) };
        Ok(0)
    })
}

/// # Safety
///
/// Only the namespace core may call this, as `exit`.
unsafe extern "C" fn namespace_dismantled(net: *mut bindings::net) {
    // SAFETY: `namespace_created` initialised the storage, and this is its last use.
    unsafe { storage(net).drop_in_place() };
}
