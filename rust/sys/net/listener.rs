// SPDX-License-Identifier: GPL-2.0

//! Listening on the RoCEv2 port, in each network namespace that has a link.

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
    sys::{bindings, compat::EAFNOSUPPORT},
};

/// Where the core stores the index of our per-namespace storage, which holds an `Arc<Listener>`.
static STORAGE_ID: Atomic<c_uint> = Atomic::new(0);
static REGISTERED: Atomic<bool> = Atomic::new(false);

type Listener = Mutex<State>;

#[derive(Default)]
struct State {
    leases: usize,
    /// Emptied when the namespace goes, even if leases outlive it.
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

/// Keeps a namespace listening. Dropping it sleeps.
pub(crate) struct Lease(Arc<Listener>);

impl Listeners {
    pub(crate) fn register() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            ops <- Opaque::try_ffi_init(|slot: *mut bindings::pernet_operations| {
                REGISTERED.cmpxchg(false, true, Relaxed).map_err(|_| EBUSY)?;
                let ops = bindings::pernet_operations {
                    init: Some(namespace_created),
                    exit: Some(namespace_dismantled),
                    id: STORAGE_ID.as_ptr(),
                    size: size_of::<Arc<Listener>>(),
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
        netdev: &HeldNetDevice,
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
        let listener = unsafe { &*storage(net) }.clone();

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
        Ok(Lease(listener))
    }
}

#[pinned_drop]
impl PinnedDrop for Listeners {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The operations were registered when they were initialised.
        unsafe { bindings::unregister_pernet_subsys(self.ops.get()) };
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.leases = state.leases.saturating_sub(1);
        if state.leases == 0 {
            state.hooks = Default::default();
        }
    }
}

/// # Safety
///
/// `net` is valid, and [`Listeners`] is registered.
unsafe fn storage(net: *mut bindings::net) -> *mut Arc<Listener> {
    // SAFETY: As the caller promises.
    unsafe { bindings::softib_net_generic(net, STORAGE_ID.load(Relaxed)) }.cast()
}

/// # Safety
///
/// Only the namespace core may call this, as `init`.
unsafe extern "C" fn namespace_created(net: *mut bindings::net) -> c_int {
    from_result(|| {
        let listener = Arc::pin_init(new_mutex!(State::default()), GFP_KERNEL)?;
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
    let listener = unsafe { storage(net).read() };
    listener.lock().hooks = Default::default();
}
