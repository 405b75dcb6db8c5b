// SPDX-License-Identifier: GPL-2.0

//! A socket that owns skbs while they are in the stack, and so learns when they have left.
//!
//! Only `sock_wfree` follows a GSO skb into its segments, so a destructor of our own would not do.
//! The socket keeps the kernel's own callbacks too, since skbs may stay in a qdisc after the module
//! has been unloaded.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

use super::{socket::UdpSocket, Family};
use crate::sys::{
    bindings,
    callback::{Callback, CallbackCell},
    compat::smp_mb,
};

/// An unbound socket to which skbs of any namespace are charged. Dropping it sleeps.
///
/// # Invariants
///
/// `entry` is on the wait queue of the socket, and is the first field.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct SendSocket<C: Callback> {
    #[pin]
    entry: Opaque<bindings::wait_queue_entry>,
    account: Account,
    callback: CallbackCell<C>,
}

/// The accounting of the bytes that a [`SendSocket`] has in the stack.
pub(crate) struct Account {
    socket: UdpSocket,
    accepted: Atomic<usize>,
}

// SAFETY: The socket's fields that we use are atomic or have locks, and the callback is
// thread-safe.
unsafe impl<C: Callback> Send for SendSocket<C> {}
// SAFETY: `&Self` reaches only socket fields that are atomic or have locks, and a `Callback` is
// `Sync`.
unsafe impl<C: Callback> Sync for SendSocket<C> {}

impl<C: Callback> SendSocket<C> {
    /// Creates the socket. `callback` runs with interrupts off, possibly within the call that sends
    /// an skb.
    pub(crate) fn new(callback: C) -> Result<Pin<KBox<Self>>> {
        // SAFETY: The initial namespace is never dismantled.
        let socket = unsafe { UdpSocket::new(&raw mut bindings::init_net, Family::Ipv4) }?;
        let sock = socket.sock();
        // SAFETY: The socket is ours, and is an IPv4 socket.
        unsafe {
            bindings::softib_sock_set_sndbuf(sock, 0);
            bindings::softib_sock_clear_mc_loop(sock);
        }
        let this = pin_init!(Self {
            account: Account { socket, accepted: Atomic::new(0) },
            callback: CallbackCell::new(callback),
            // SAFETY: `slot` is writable and pinned, and all that `wake` reads is initialised by
            // now.
            // INVARIANT: `entry` joins the socket's wait queue here.
            entry <- Opaque::ffi_init(|slot| unsafe {
                bindings::softib_sock_add_waiter(sock, slot, Some(Self::wake))
            }),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn callback(&self) -> &C {
        self.callback.get()
    }

    /// # Safety
    ///
    /// Only the wait queue may call this, for the entry of a `Self`.
    unsafe extern "C" fn wake(
        entry: *mut bindings::wait_queue_entry,
        _mode: c_uint,
        _flags: c_int,
        _key: *mut c_void,
    ) -> c_int {
        // SAFETY: The callback is dropped only after `remove_wait_queue`, which waits for the
        // queue's lock.
        let callback = unsafe { &(*entry.cast::<Self>()).callback };
        callback.get().call();
        0
    }
}

#[pinned_drop]
impl<C: Callback> PinnedDrop for SendSocket<C> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant `entry` is on the socket's wait queue.
        unsafe { bindings::softib_sock_remove_waiter(self.account.sock(), self.entry.get()) };
    }
}

impl Account {
    /// Returns the `truesize` of the skbs that are in the stack.
    #[inline]
    pub(crate) fn queued(&self) -> usize {
        // SAFETY: The socket is ours.
        unsafe { bindings::softib_sock_wmem(self.sock()) as usize }
    }

    /// Returns the `truesize` of all skbs that the stack has ever accepted. The sum wraps.
    pub(crate) fn accepted(&self) -> usize {
        self.accepted.load(Relaxed)
    }

    /// Makes the callback run whenever a freed skb leaves fewer than `bytes` queued. Zero turns
    /// that off.
    ///
    /// Returns whether fewer than `bytes` are queued already.
    pub(crate) fn wake_below(&self, bytes: usize) -> bool {
        // The socket counts one byte for itself, and is writable below half of its buffer.
        let sndbuf = match bytes {
            0 => 0,
            _ => bytes.saturating_add(1).saturating_mul(2),
        };
        // SAFETY: The socket is ours.
        unsafe { bindings::softib_sock_set_sndbuf(self.sock(), sndbuf as c_int) };
        // Either the CPU that frees an skb sees the new threshold, or we see that the skb has gone.
        smp_mb();
        self.queued() < bytes
    }

    pub(super) fn sock(&self) -> *mut bindings::sock {
        self.socket.sock()
    }

    pub(super) fn note_accepted(&self, bytes: usize) {
        self.accepted.add(bytes, Relaxed);
    }
}
