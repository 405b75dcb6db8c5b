// SPDX-License-Identifier: GPL-2.0

//! Kernel UDP sockets.

use core::ptr;

use kernel::{error::to_result, prelude::*};

use super::Family;
use crate::sys::{bindings, compat::ENOBUFS};

/// A kernel UDP socket. Dropping it sleeps.
///
/// # Invariants
///
/// We own the socket, whose IP version is `family`, and its namespace has not been dismantled.
pub(super) struct UdpSocket {
    pub(super) socket: *mut bindings::socket,
    family: Family,
}

pub(super) fn address_family(family: Family) -> u32 {
    match family {
        Family::Ipv4 => bindings::AF_INET,
        Family::Ipv6 => bindings::AF_INET6,
    }
}

impl UdpSocket {
    /// # Safety
    ///
    /// `net` is alive, and the result is dropped no later than in its `pernet_operations::exit`.
    pub(super) unsafe fn new(net: *mut bindings::net, family: Family) -> Result<Self> {
        let (kind, protocol) = (
            bindings::sock_type_SOCK_DGRAM as c_int,
            bindings::SOFTIB_IPPROTO_UDP as c_int,
        );
        let mut socket = ptr::null_mut();
        // SAFETY: By the safety requirements `net` is alive.
        let created = unsafe {
            bindings::sock_create_kern(
                net,
                address_family(family) as c_int,
                kind,
                protocol,
                &mut socket,
            )
        };
        // `sock_create_kern` reports a lack of memory as `ENFILE` for the inode, and as `ENOBUFS`
        // for the rest.
        to_result(created).map_err(|error| {
            if [ENFILE, ENOBUFS].contains(&error) {
                ENOMEM
            } else {
                error
            }
        })?;
        // INVARIANT: We have just created the socket.
        Ok(Self { socket, family })
    }

    pub(super) fn sock(&self) -> *mut bindings::sock {
        // SAFETY: By the invariant, the socket is ours.
        unsafe { bindings::softib_socket_sk(self.socket) }
    }

    /// Binds the socket to `port` on all addresses of its IP version.
    pub(super) fn bind(&self, port: u16) -> Result {
        // With a wildcard address, a `sockaddr_in` is a prefix of this `sockaddr_in6`.
        let mut address = bindings::sockaddr_in6 {
            sin6_family: address_family(self.family) as u16,
            sin6_port: port.to_be(),
            ..pin_init::zeroed()
        };
        // SAFETY: The socket is ours and of that family, and the address has the stated size.
        unsafe {
            if self.family == Family::Ipv6 {
                to_result(bindings::softib_sock_set_v6only(self.sock()))?;
            }
            to_result(bindings::kernel_bind(
                self.socket,
                (&raw mut address).cast(),
                size_of_val(&address) as c_int,
            ))
        }
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the socket is ours and its namespace is still there.
        unsafe { bindings::sock_release(self.socket) };
    }
}
