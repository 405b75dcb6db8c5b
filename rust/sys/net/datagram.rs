// SPDX-License-Identifier: GPL-2.0

//! A bound UDP socket, which a worker uses as a program would.

use core::net::{SocketAddr, SocketAddrV6};

use kernel::{error::to_result, prelude::*, types::Opaque};

use super::{
    socket::{address_family, UdpSocket},
    Family, NamespaceId,
};
use crate::sys::{bindings, callback::Callback};

/// A UDP port of one IP version in one network namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LocalPort {
    namespace: NamespaceId,
    family: Family,
    pub(crate) number: u16,
}

/// A socket that keeps its namespace alive. Every method sleeps, and so does dropping it.
///
/// # Invariants
///
/// `entry` is on the wait queue of the socket, and is the first field.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct DatagramSocket<C: Callback> {
    #[pin]
    entry: Opaque<bindings::wait_queue_entry>,
    socket: UdpSocket,
    // In an `Opaque`, since the wait queue may still read it while our destructor has `&mut Self`.
    #[pin]
    callback: Opaque<C>,
}

// SAFETY: Any thread may use or release a socket, and the callback is thread-safe.
unsafe impl<C: Callback> Send for DatagramSocket<C> {}
// SAFETY: Several threads may send and receive on a UDP socket at once, and a `Callback` is `Sync`.
unsafe impl<C: Callback> Sync for DatagramSocket<C> {}

/// Room for a `struct sockaddr_storage`, of which UDP uses a `sockaddr_in` or a `sockaddr_in6`.
#[repr(C, align(8))]
struct RawAddress([u8; 128]);

impl LocalPort {
    /// Names the port `number` in the calling process's namespace, for talking to `peer`.
    pub(crate) fn towards(peer: SocketAddr, number: u16) -> Self {
        Self {
            // SAFETY: A process keeps its namespace alive.
            namespace: unsafe { NamespaceId::of(bindings::softib_current_net()) },
            family: if peer.is_ipv4() {
                Family::Ipv4
            } else {
                Family::Ipv6
            },
            number,
        }
    }
}

impl RawAddress {
    fn new(address: SocketAddr) -> Self {
        let mut raw = [0; 128];
        let family = match address {
            SocketAddr::V4(address) => {
                raw[4..8].copy_from_slice(&address.ip().octets());
                Family::Ipv4
            }
            SocketAddr::V6(address) => {
                raw[8..24].copy_from_slice(&address.ip().octets());
                raw[24..28].copy_from_slice(&address.scope_id().to_ne_bytes());
                Family::Ipv6
            }
        };
        raw[..2].copy_from_slice(&(address_family(family) as u16).to_ne_bytes());
        raw[2..4].copy_from_slice(&address.port().to_be_bytes());
        Self(raw)
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.0
            .get(offset..)
            .and_then(<[u8]>::first_chunk)
            .copied()
            .unwrap_or([0; N])
    }

    fn address(&self) -> SocketAddr {
        let port = u16::from_be_bytes(self.field(2));
        match u16::from_ne_bytes(self.field(0)).into() {
            bindings::AF_INET => (self.field::<4>(4), port).into(),
            _ => SocketAddrV6::new(
                self.field::<16>(8).into(),
                port,
                0,
                u32::from_ne_bytes(self.field(24)),
            )
            .into(),
        }
    }
}

impl<C: Callback> DatagramSocket<C> {
    /// Binds a socket with a receive buffer of `bytes` to the number of `port`, in the calling
    /// process's namespace. `callback` runs with interrupts off whenever a datagram has come.
    pub(crate) fn bind(port: LocalPort, bytes: i32, callback: C) -> Result<Pin<KBox<Self>>> {
        // SAFETY: The process keeps its namespace alive until the socket holds a reference to that,
        // so the namespace's `exit` comes after the socket has been dropped.
        let socket = unsafe {
            let socket = UdpSocket::new(bindings::softib_current_net(), port.family)?;
            bindings::softib_sock_hold_net(socket.sock());
            bindings::softib_sock_set_rcvbuf(socket.sock(), bytes);
            socket
        };
        socket.bind(port.number)?;
        let sock = socket.sock();
        let this = pin_init!(Self {
            socket,
            callback: Opaque::new(callback),
            // SAFETY: `slot` is writable and pinned, and all that `wake` reads is initialised by now.
            // INVARIANT: `entry` joins the socket's wait queue here.
            entry <- Opaque::ffi_init(|slot| unsafe {
                bindings::softib_sock_add_waiter(sock, slot, Some(Self::wake))
            }),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Sends a datagram. Fails with `EAGAIN` while the socket's send buffer is full.
    pub(crate) fn send_to(&self, to: SocketAddr, datagram: &[u8]) -> Result {
        let mut to = RawAddress::new(to);
        // SAFETY: The socket is ours, and the address and the datagram have the stated sizes.
        to_result(unsafe {
            bindings::softib_sock_send_to(
                self.socket.socket,
                (&raw mut to).cast(),
                size_of::<bindings::sockaddr_in6>() as c_int,
                datagram.as_ptr().cast(),
                datagram.len(),
            )
        })
    }

    /// Takes the next datagram if there is one, and returns as much of it as fits `buffer`, with its
    /// source.
    pub(crate) fn receive_from<'a>(&self, buffer: &'a mut [u8]) -> Option<(&'a [u8], SocketAddr)> {
        let mut from = RawAddress([0; 128]);
        // SAFETY: The socket is ours, `from` has room for any address, and `buffer` has the stated
        // size.
        let len = unsafe {
            bindings::softib_sock_receive_from(
                self.socket.socket,
                (&raw mut from).cast(),
                buffer.as_mut_ptr().cast(),
                buffer.len(),
            )
        };
        Some((buffer.get(..usize::try_from(len).ok()?)?, from.address()))
    }

    /// # Safety
    ///
    /// Only the wait queue may call this, for the entry of a `Self`.
    unsafe extern "C" fn wake(
        entry: *mut bindings::wait_queue_entry,
        _mode: c_uint,
        _flags: c_int,
        key: *mut c_void,
    ) -> c_int {
        // SAFETY: The key of a socket's wait queue is a mask of poll events. The callback is dropped
        // only after `remove_wait_queue`, which waits for the queue's lock.
        unsafe {
            if bindings::softib_wake_is_for_input(key) {
                (*Opaque::cast_into(&raw const (*entry.cast::<Self>()).callback)).call();
            }
        }
        0
    }
}

#[pinned_drop]
impl<C: Callback> PinnedDrop for DatagramSocket<C> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant `entry` is on the socket's wait queue.
        unsafe { bindings::softib_sock_remove_waiter(self.socket.sock(), self.entry.get()) };
        // SAFETY: The callback is initialised, and no longer runs.
        unsafe { self.callback.get().drop_in_place() };
    }
}
