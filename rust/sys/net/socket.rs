// SPDX-License-Identifier: GPL-2.0

//! A socket that only holds a UDP port.

use core::ptr;

use kernel::{error::to_result, prelude::*};

use crate::{
    proto::wire::Network,
    sys::{bindings, compat::ENOBUFS},
};

/// Keeps others from binding the port. It is never read, and queues next to nothing.
///
/// # Invariants
///
/// We own the socket, and its namespace has not been dismantled.
pub(super) struct PortHolder(*mut bindings::socket);

impl PortHolder {
    /// # Safety
    ///
    /// `net` is alive, and the result is dropped no later than in its `pernet_operations::exit`.
    pub(super) unsafe fn bind(
        net: *mut bindings::net,
        network: Network,
        port: u16,
    ) -> Result<Self> {
        let family = match network {
            Network::Ipv4 => bindings::AF_INET,
            Network::Ipv6 => bindings::AF_INET6,
        };
        let (kind, protocol) = (
            bindings::sock_type_SOCK_DGRAM as c_int,
            bindings::SOFTIB_IPPROTO_UDP as c_int,
        );
        let mut socket = ptr::null_mut();
        // SAFETY: The caller promises that the namespace is alive.
        let created = unsafe {
            bindings::sock_create_kern(net, family as c_int, kind, protocol, &mut socket)
        };
        // That is how it reports a lack of memory for the inode, and for the rest.
        to_result(created).map_err(|error| {
            if [ENFILE, ENOBUFS].contains(&error) {
                ENOMEM
            } else {
                error
            }
        })?;
        // INVARIANT: We have just created it.
        let holder = Self(socket);

        // With a wildcard address, a `sockaddr_in` is a prefix of this.
        let mut address = bindings::sockaddr_in6 {
            sin6_family: family as u16,
            sin6_port: port.to_be(),
            ..pin_init::zeroed()
        };
        // SAFETY: The socket is ours and of that family, and the address has the stated size.
        unsafe {
            bindings::softib_sock_set_rcvbuf(socket, 0);
            if network == Network::Ipv6 {
                to_result(bindings::softib_sock_set_v6only(socket))?;
            }
            to_result(bindings::kernel_bind(
                socket,
                (&raw mut address).cast(),
                size_of_val(&address) as c_int,
            ))?;
        }
        Ok(holder)
    }
}

impl Drop for PortHolder {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the socket is ours and its namespace is still there.
        unsafe { bindings::sock_release(self.0) };
    }
}
