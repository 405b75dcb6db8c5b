// SPDX-License-Identifier: GPL-2.0

//! Routing and sending, through the same firewall and qdisc as any local packet.

use core::ptr::{self, NonNull};

use kernel::{error::from_err_ptr, prelude::*, sync::rcu};

use super::{ipv4, ipv6, listener::Respite, HeldNetDevice, Lease, Skb, UdpSkb};
use crate::{
    proto::wire::{Addressing, Network, ROCE_PORT},
    sys::{
        bindings,
        compat::{ENETUNREACH, ENOBUFS},
    },
};

/// The low bits of the traffic class signal congestion, and play no part in routing.
const DSCP: u8 = 0xfc;

/// Why the stack dropped a packet before it could leave.
#[derive(PartialEq, Eq)]
pub(crate) enum Unsent {
    NoRoom,
    /// For want of a route, or by the firewall.
    NoWay,
}

/// The result of a route lookup.
///
/// # Invariants
///
/// It owns a reference to `dst`, a route of `network` in the namespace of `_respite`. IPv6 and IPsec
/// keep a route's operations in its namespace, so that must outlast it.
pub(crate) struct Route {
    dst: NonNull<bindings::dst_entry>,
    cookie: u32,
    network: Network,
    _respite: Respite,
}

// SAFETY: A route's reference count is atomic, and so is the count of respites.
unsafe impl Send for Route {}

impl Route {
    /// Looks up the way out through the interface `index`, in the namespace of `netdev`.
    pub(crate) fn find(netdev: &Lease, index: i32, addressing: &Addressing) -> Result<Self> {
        let rcu = rcu::read_lock();
        let (net, respite) = netdev.home(&rcu).zip(netdev.respite()).ok_or(ENODEV)?;
        let common = bindings::flowi_common {
            flowic_oif: index,
            flowic_proto: bindings::SOFTIB_IPPROTO_UDP as u8,
            ..pin_init::zeroed()
        };
        let uli = bindings::flowi_uli {
            ports: bindings::flowi_uli__bindgen_ty_1 {
                dport: ROCE_PORT.to_be(),
                sport: addressing.source_port.to_be(),
            },
        };
        let network = Network::of(&addressing.destination);
        let dst: *mut bindings::dst_entry = match network {
            Network::Ipv4 => {
                let mut flow = bindings::flowi4 {
                    __fl_common: bindings::flowi_common {
                        flowic_dscp: addressing.traffic_class & DSCP,
                        ..common
                    },
                    saddr: ipv4(&addressing.source),
                    daddr: ipv4(&addressing.destination),
                    uli,
                };
                // SAFETY: The namespace is usable under `rcu`, and the socket is optional. An
                // `rtable` starts with its `dst_entry`.
                unsafe { bindings::ip_route_output_flow(net, &mut flow, ptr::null()) }.cast()
            }
            Network::Ipv6 => {
                let mut flow = bindings::flowi6 {
                    __fl_common: common,
                    saddr: ipv6(&addressing.source),
                    daddr: ipv6(&addressing.destination),
                    flowlabel: ((u32::from(addressing.traffic_class) << 20)
                        | (addressing.flow_label & 0xf_ffff))
                        .to_be(),
                    uli,
                    mp_hash: 0,
                };
                // SAFETY: The namespace is usable under `rcu`, and the other two are optional.
                unsafe { bindings::ip6_dst_lookup_flow(net, ptr::null(), &mut flow, ptr::null()) }
            }
        };
        let dst = NonNull::new(from_err_ptr(dst)?).ok_or(ENETUNREACH)?;
        let cookie = match network {
            Network::Ipv4 => 0,
            // SAFETY: It is a valid IPv6 route.
            Network::Ipv6 => unsafe { bindings::softib_rt6_cookie(dst.as_ptr()) },
        };
        // INVARIANT: The lookup gave us a reference.
        Ok(Self {
            dst,
            cookie,
            network,
            _respite: respite,
        })
    }

    /// Whether a new lookup would give the same route.
    pub(crate) fn is_current(&self, _: &rcu::Guard) -> bool {
        // SAFETY: We hold a reference, and are an RCU reader.
        unsafe { bindings::softib_dst_is_current(self.dst.as_ptr(), self.cookie) }
    }

    /// Sends `skb`.
    pub(crate) fn send(
        &self,
        netdev: &HeldNetDevice,
        skb: UdpSkb,
        rcu: &rcu::Guard,
    ) -> Result<(), Unsent> {
        let skb = Skb::from(skb);
        let version = skb.head().first().map(|first| first >> 4);
        let output = match (self.network, version) {
            (Network::Ipv4, Some(4)) => bindings::ip_local_out,
            (Network::Ipv6, Some(6)) => bindings::ip6_local_out,
            _ => return Err(Unsent::NoWay),
        };
        let net = netdev.home(rcu).ok_or(Unsent::NoWay)?;
        let raw = skb.into_raw();
        // SAFETY: We own the buffer, which starts with an IP header of the route's version, and the
        // stack takes it over. The namespace is usable under `rcu`, and the socket is optional.
        let result = unsafe {
            bindings::softib_skb_dst_set_clone(raw, self.dst.as_ptr());
            output(net, ptr::null_mut(), raw)
        };
        let no_room = [
            bindings::SOFTIB_NET_XMIT_DROP as c_int,
            ENOBUFS.to_errno(),
            ENOMEM.to_errno(),
        ];
        match result {
            _ if no_room.contains(&result) => Err(Unsent::NoRoom),
            ..0 => Err(Unsent::NoWay),
            _ => Ok(()),
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own a reference.
        unsafe { bindings::dst_release(self.dst.as_ptr()) };
    }
}
