// SPDX-License-Identifier: GPL-2.0

//! The network stack.

mod charge;
mod datagram;
mod device;
mod fragment;
mod hook;
mod interface;
mod listener;
mod multicast;
mod pieces;
mod queue;
mod route;
mod send_socket;
mod skb;
mod socket;

pub(crate) use charge::{Charge, MemoryAccount};
pub(crate) use datagram::{DatagramSocket, LocalPort};
pub(super) use device::NO_VLAN;
pub(crate) use device::{HeldNetDevice, NetDevice};
pub(crate) use fragment::{Chunk, Fragment};
pub(crate) use hook::Receiver;
pub(crate) use interface::{Interface, InterfaceId, NamespaceId};
pub(crate) use listener::{Lease, Listeners};
pub(crate) use multicast::Membership;
pub(crate) use pieces::SkbReader;
pub(crate) use queue::SkbQueue;
pub(crate) use route::{Flow, IpRoute, RoutedSkb, SendOptions, Unsent};
pub(crate) use send_socket::{Account, SendSocket};
pub(crate) use skb::{show_drop, Skb, SkbBuilder, UdpSkb};

use core::net::Ipv6Addr;

use super::bindings;

/// The UDP port that RoCEv2 packets go to.
const ROCE_PORT: u16 = bindings::ROCE_V2_UDP_DPORT as u16;

/// The version of IP. An IPv4 address is always given in its IPv4-mapped form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub(crate) fn of(address: &Ipv6Addr) -> Self {
        address.to_ipv4_mapped().map_or(Self::Ipv6, |_| Self::Ipv4)
    }
}

/// Returns the IPv4 address in the last four bytes of `address`, in network byte order.
fn ipv4(address: &Ipv6Addr) -> bindings::__be32 {
    (address.to_bits() as u32).to_be()
}

fn ipv6(address: &Ipv6Addr) -> bindings::in6_addr {
    bindings::in6_addr {
        in6_u: bindings::in6_addr__bindgen_ty_1 {
            u6_addr8: address.octets(),
        },
    }
}
