// SPDX-License-Identifier: GPL-2.0

//! Routing and sending, through the same firewall and qdisc as any local packet.

use core::{
    net::Ipv6Addr,
    num::NonZeroI32,
    ptr::{self, NonNull},
};

use kernel::{error::from_err_ptr, prelude::*, sync::rcu};

use super::{
    ipv4, ipv6, listener::Namespace, Account, Family, Interface, NetDevice, Skb, UdpSkb, ROCE_PORT,
};
use crate::sys::{
    bindings,
    compat::{ENETUNREACH, ENOBUFS},
    owner::Use,
};

/// The DSCP bits of the traffic class. The other two are for ECN, and play no part in routing.
const DSCP: u8 = 0xfc;
/// The least `needed_headroom` of a tunnel, or of a netdev above one: an Ethernet and an IP header.
const TUNNEL_HEADROOM: u32 = 14 + 20;

/// The header fields of RoCEv2 packets that their route may depend on.
pub(crate) struct Flow {
    pub(crate) source: Ipv6Addr,
    pub(crate) destination: Ipv6Addr,
    pub(crate) source_port: u16,
    pub(crate) flow_label: u32,
    pub(crate) traffic_class: u8,
    /// The priority code point (PCP) of their VLAN tag, if they get one.
    pub(crate) pcp: u8,
}

/// The reason why packets were not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unsent {
    /// No skb could be allocated.
    OutOfMemory,
    /// The link refused the skb. The stack may have passed on part of a GSO skb all the same.
    NoRoom,
    /// There is no route, or the firewall dropped the skb.
    NoRoute,
}

/// Options for sending an skb.
#[derive(Clone, Copy, Default)]
pub(crate) struct SendOptions<'a> {
    /// The CPU by which XPS picks the transmit queue, instead of the current one.
    pub(crate) cpu: Option<u32>,
    /// The socket that the skb is charged to until it has left.
    pub(crate) charge_to: Option<&'a Account>,
    /// A socket in whose name to send, which keeps a multicast packet from being looped back.
    pub(crate) without_loopback: Option<&'a Account>,
}

/// The result of a route lookup.
///
/// # Invariants
///
/// `dst` is a route of `family` in `namespace`. IPv6 and IPsec keep a route's operations in its
/// namespace, so `namespace` is dropped last.
pub(crate) struct IpRoute {
    dst: Dst,
    cookie: u32,
    family: Family,
    /// The flow's PCP, unless an skb's default priority is sure to stand for it.
    pcp: Option<u8>,
    /// The index of the netdev that has the source address.
    source: i32,
    /// The index of the netdev that has the destination address, if the route is local.
    local: Option<NonZeroI32>,
    namespace: Use<Namespace>,
}

/// A counted reference to a `struct dst_entry`.
///
/// # Invariants
///
/// The value owns a reference to the route.
struct Dst(NonNull<bindings::dst_entry>);

/// An skb that needs its [`IpRoute`] no more, so that it can be sent outside the lock of that.
///
/// # Invariants
///
/// `skb` starts with an IP header of `family`, and has a route of that family in `net`. That
/// namespace is usable during `'a`, which lies within an RCU read-side critical section.
pub(crate) struct RoutedSkb<'a> {
    skb: Skb,
    family: Family,
    net: *mut bindings::net,
    options: SendOptions<'a>,
}

// SAFETY: A route's reference count is atomic, and so is the count of a namespace's users.
unsafe impl Send for IpRoute {}

impl IpRoute {
    /// Looks up the route of packets whose source address belongs to `interface`.
    pub(crate) fn find(interface: &Interface, flow: &Flow) -> Result<Self> {
        let rcu = rcu::read_lock();
        let namespace = interface.namespace.get().ok_or(ENODEV)?;
        let source = namespace.netdev(interface.id().index, &rcu).ok_or(ENODEV)?;
        let family = Family::of(&flow.destination);
        // SAFETY: The namespace has a netdev, and so is usable under `rcu`. Each route is passed
        // only to functions of its IP version.
        let (dst, cookie, is_local) = unsafe {
            match family {
                Family::Ipv4 => {
                    let dst = find_ipv4(namespace.net, source, flow)?;
                    let is_local = bindings::softib_rt_is_local(dst.as_raw());
                    (dst, 0, is_local)
                }
                Family::Ipv6 => {
                    let dst = find_ipv6(namespace.net, source, flow)?;
                    let cookie = bindings::softib_rt6_cookie(dst.as_raw());
                    let is_local = bindings::softib_rt6_is_local(dst.as_raw());
                    (dst, cookie, is_local)
                }
            }
        };
        let holder = || source.holder_of(&flow.destination, &rcu);
        Ok(Self {
            dst,
            cookie,
            family,
            pcp: (flow.pcp != 0 || source.vlan().is_some()).then_some(flow.pcp),
            source: source.index(),
            local: is_local
                .then(|| NonZeroI32::new(holder().unwrap_or(source).index()))
                .flatten(),
            namespace,
        })
    }

    /// Returns whether a new lookup would give the same route.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: We hold a reference, and are an RCU reader.
        unsafe { bindings::softib_dst_is_current(self.dst.as_raw(), self.cookie) }
    }

    /// Returns whether the stack would deliver to this host.
    pub(crate) fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// Returns the netdev that has the destination address of a local route, if the netdevs at both
    /// ends are up.
    #[inline]
    pub(crate) fn local_netdev<'a>(&self, rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        let source = self.active(self.source, rcu)?;
        match self.local?.get() {
            index if index == self.source => Some(source),
            index => self.active(index, rcu),
        }
    }

    /// Returns whether the segments of a GSO skb may all get the same IPv4 identification.
    ///
    /// A NIC that segments for a tunnel by `NETIF_F_GSO_PARTIAL` copies the inner headers
    /// unchanged.
    #[inline]
    pub(crate) fn may_repeat_ids(&self) -> bool {
        let _rcu = rcu::read_lock();
        self.family == Family::Ipv4
            // SAFETY: We hold a reference, and are an RCU reader.
            && unsafe { bindings::softib_dst_headroom(self.dst.as_raw()) } >= TUNNEL_HEADROOM
    }

    /// Returns whether packets for `destination` can leave without waiting for neighbour
    /// resolution.
    pub(crate) fn has_neighbour(&self, destination: &Ipv6Addr) -> bool {
        let rcu = rcu::read_lock();
        let octets = destination.octets();
        let address = match self.family {
            Family::Ipv4 => octets[12..].as_ptr(),
            Family::Ipv6 => octets.as_ptr(),
        };
        // SAFETY: The namespace has a netdev, and so is usable under `rcu`. The address is of the
        // route's IP version, and we release the reference that the lookup takes.
        self.active(self.source, &rcu).is_some_and(|_| unsafe {
            let neighbour = bindings::softib_dst_neigh_lookup(self.dst.as_raw(), address.cast());
            !neighbour.is_null() && bindings::softib_neigh_is_valid_and_release(neighbour)
        })
    }

    /// Readies `skb` for this route, unless the netdev of its source address is down.
    #[inline]
    pub(crate) fn attach<'a>(
        &self,
        skb: UdpSkb,
        options: SendOptions<'a>,
        rcu: &'a rcu::Guard,
    ) -> Result<RoutedSkb<'a>, Unsent> {
        let skb = Skb::from(skb);
        let version = skb.head().first().map(|first| first >> 4);
        let ((Family::Ipv4, Some(4)) | (Family::Ipv6, Some(6))) = (self.family, version) else {
            return Err(Unsent::NoRoute);
        };
        let source = self.active(self.source, rcu).ok_or(Unsent::NoRoute)?;
        let raw = skb.as_raw();
        // SAFETY: We own the skb, which has no route or socket yet. The CPU number is in range. The
        // socket is alive, and one that is released lasts until its skbs have been freed.
        unsafe {
            bindings::softib_skb_dst_set_clone(raw, self.dst.as_raw());
            if let Some(pcp) = self.pcp {
                bindings::softib_skb_set_priority(raw, source.priority_for(pcp, rcu));
            }
            if let Some(cpu) = options.cpu.filter(|&cpu| cpu < kernel::cpu::nr_cpu_ids()) {
                bindings::softib_skb_set_sender_cpu(raw, cpu);
            }
            if let Some(account) = options.charge_to {
                bindings::skb_set_owner_w(raw, account.sock());
            }
        }
        // INVARIANT: The namespace has a netdev, and so is usable under `rcu`.
        Ok(RoutedSkb {
            skb,
            family: self.family,
            net: self.namespace.net,
            options,
        })
    }

    #[inline]
    fn active<'a>(&self, index: i32, rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        let netdev = self.namespace.netdev(index, rcu);
        netdev.filter(|netdev| netdev.is_active())
    }
}

fn flowi_common(oif: i32, flow: &Flow) -> (bindings::flowi_common, bindings::flowi_uli) {
    let common = bindings::flowi_common {
        flowic_oif: oif,
        flowic_proto: bindings::SOFTIB_IPPROTO_UDP as u8,
        ..pin_init::zeroed()
    };
    let ports = bindings::flowi_uli__bindgen_ty_1 {
        dport: ROCE_PORT.to_be(),
        sport: flow.source_port.to_be(),
    };
    (common, bindings::flowi_uli { ports })
}

/// Finds the route that `ping` would take, but prefers one through `source`, since an HCA sends
/// only through its own port.
///
/// # Safety
///
/// The caller is an RCU reader, and `net` is usable and is the namespace of `source`.
unsafe fn find_ipv4(net: *mut bindings::net, source: &NetDevice, flow: &Flow) -> Result<Dst> {
    let flowi = |oif| {
        let (common, uli) = flowi_common(oif, flow);
        bindings::flowi4 {
            __fl_common: bindings::flowi_common {
                flowic_dscp: flow.traffic_class & DSCP,
                ..common
            },
            saddr: ipv4(&flow.source),
            daddr: ipv4(&flow.destination),
            uli,
        }
    };
    // SAFETY: The namespace is usable, and the socket is optional. An `rtable` starts with its
    // `dst_entry`, and the lookup gives us a reference.
    let look_up = |oif| unsafe {
        Dst::from_raw(bindings::ip_route_output_flow(net, &mut flowi(oif), ptr::null()).cast())
    };
    if flow.destination.to_canonical().is_multicast() {
        return look_up(source.index());
    }
    // A lookup that is bound to a netdev misses the addresses of other netdevs, and assumes that
    // any destination is on-link. So try an unbound one first.
    // SAFETY: The device is valid, and the caller is an RCU reader.
    let unbound = look_up(unsafe { bindings::softib_vrf_index(source.as_raw()) });
    // SAFETY: The route is of IPv4, the namespace is usable, and the caller is an RCU reader.
    let suits = |dst: &Dst| unsafe {
        bindings::softib_dst_dev(dst.as_raw()) == source.as_raw()
            || bindings::softib_rt_is_local(dst.as_raw())
            || !bindings::softib_fib_has_route(net, &mut flowi(source.index()))
    };
    match unbound {
        Ok(dst) if suits(&dst) => Ok(dst),
        _ => look_up(source.index()),
    }
}

/// Finds the IPv6 route for `flow`.
///
/// Given a source address, IPv6 treats the netdev as a mere preference, unless the destination's
/// scope is the link.
///
/// # Safety
///
/// The caller is an RCU reader, and `net` is usable.
unsafe fn find_ipv6(net: *mut bindings::net, source: &NetDevice, flow: &Flow) -> Result<Dst> {
    let (common, uli) = flowi_common(source.index(), flow);
    let label = (u32::from(flow.traffic_class) << 20) | (flow.flow_label & 0xf_ffff);
    let mut flowi = bindings::flowi6 {
        __fl_common: common,
        saddr: ipv6(&flow.source),
        daddr: ipv6(&flow.destination),
        flowlabel: label.to_be(),
        uli,
        mp_hash: 0,
    };
    // SAFETY: The namespace is usable, and the lookup gives us a reference.
    unsafe { Dst::from_raw(bindings::softib_ip6_lookup(net, &mut flowi)) }
}

impl RoutedSkb<'_> {
    /// Hands the skb to `ip_local_out` or `ip6_local_out`.
    #[inline]
    pub(crate) fn send(self) -> Result<(), Unsent> {
        let output = match self.family {
            Family::Ipv4 => bindings::ip_local_out,
            Family::Ipv6 => bindings::ip6_local_out,
        };
        let footprint = self.skb.footprint();
        let sock = self
            .options
            .without_loopback
            .map_or(ptr::null_mut(), Account::sock);
        // SAFETY: By the invariant the skb suits the function, which takes it over, and the
        // namespace is usable. The socket is null or alive.
        let result = unsafe { output(self.net, sock, self.skb.into_raw()) };
        let no_room = [
            bindings::SOFTIB_NET_XMIT_DROP as c_int,
            ENOBUFS.to_errno(),
            ENOMEM.to_errno(),
        ];
        match result {
            _ if no_room.contains(&result) => Err(Unsent::NoRoom),
            ..0 => Err(Unsent::NoRoute),
            _ => {
                if let Some(account) = self.options.charge_to {
                    account.note_accepted(footprint);
                }
                Ok(())
            }
        }
    }
}

impl Dst {
    /// # Safety
    ///
    /// `raw` is null, an error, or a reference that the caller gives up.
    unsafe fn from_raw(raw: *mut bindings::dst_entry) -> Result<Self> {
        NonNull::new(from_err_ptr(raw)?)
            .map(Self)
            .ok_or(ENETUNREACH)
    }

    fn as_raw(&self) -> *mut bindings::dst_entry {
        self.0.as_ptr()
    }
}

impl Drop for Dst {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own a reference.
        unsafe { bindings::dst_release(self.as_raw()) };
    }
}
