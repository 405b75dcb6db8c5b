// SPDX-License-Identifier: GPL-2.0

//! Taking RoCEv2 packets from the stack, after the firewall has seen them.
//!
//! A tunnel socket splits every GSO skb, and a `UDP_GRO` socket would put all CPUs through one
//! queue. A netfilter hook does neither, but it cannot be sure to come last. So the hook takes the
//! packets that the stack has finished with, and leaves the others to a tunnel socket.
//!
//! GRO gathers a port's UDP packets only if its socket asks for that, so the tunnel socket does.

use core::{mem::ManuallyDrop, ptr::NonNull};

use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};

use super::{socket::UdpSocket, Family, NamespaceId, NetDevice, Skb, ROCE_PORT};
use crate::sys::bindings;

/// The consumer of packets for the RoCEv2 UDP port.
pub(crate) trait Receiver: Send + Sync {
    /// Receives an skb for UDP port 4791 of this host, in a softirq.
    ///
    /// `skb` came in through `netdev`, and may be a GSO skb that holds several packets.
    fn receive(&self, netdev: &NetDevice, skb: Skb);

    /// Drops every [`IpRoute`](super::IpRoute) of a namespace that is being dismantled.
    ///
    /// The dismantling waits for those routes, and no new one can be found in that namespace.
    fn release_routes(&self, namespace: NamespaceId);
}

/// The netfilter hook and the tunnel socket for one IP version in one namespace. Dropping it
/// sleeps.
///
/// # Invariants
///
/// `ops` is registered in `net`, which has not been dismantled. Its `priv` and the socket's user
/// data point to `receiver`.
#[pin_data(PinnedDrop)]
pub(super) struct Hook {
    net: *mut bindings::net,
    _socket: UdpSocket,
    _grace: GracePeriod,
    receiver: Arc<dyn Receiver>,
    #[pin]
    ops: Opaque<bindings::nf_hook_ops>,
}

/// A field whose drop waits for running calls of the hook and the socket, which are dropped first.
struct GracePeriod;

// SAFETY: Any thread may unregister a hook and release a socket.
unsafe impl Send for Hook {}

impl Hook {
    /// # Safety
    ///
    /// `net` is alive, and the result is dropped no later than in its `pernet_operations::exit`.
    pub(super) unsafe fn register(
        net: *mut bindings::net,
        family: Family,
        receiver: Arc<dyn Receiver>,
    ) -> Result<Pin<KBox<Self>>> {
        // SAFETY: By the safety requirements `net` is alive, and the hook that owns the socket is
        // dropped no later than in the namespace's `exit`.
        let socket = unsafe { UdpSocket::new(net, family) }?;
        let sock = socket.sock();
        let hook = try_pin_init!(&this in Self {
            net,
            receiver,
            _grace: GracePeriod,
            _socket: {
                // SAFETY: The socket is ours and not yet bound. `receiver` is initialised and
                // pinned, and is dropped a grace period after the socket, also if the rest of this
                // fails.
                unsafe {
                    let receiver = &raw mut (*this.as_ptr()).receiver;
                    bindings::softib_sock_set_encap(sock, Some(decapsulate), receiver.cast());
                }
                socket.bind(ROCE_PORT)?;
                // SAFETY: The socket is ours. It is a tunnel socket that is bound to all addresses,
                // so GRO may list it, and its release takes it off that list.
                unsafe { bindings::softib_sock_enable_gro(sock) };
                socket
            },
            ops <- Opaque::try_ffi_init(|slot: *mut bindings::nf_hook_ops| {
                // SAFETY: `slot` is writable and pinned, zeros are valid for it, and `receiver` is
                // already initialised.
                // INVARIANT: `ops` is registered on success.
                to_result(unsafe {
                    slot.write_bytes(0, 1);
                    (*slot).hook = Some(intercept);
                    (*slot).priv_ = (&raw mut (*this.as_ptr()).receiver).cast();
                    (*slot).pf = match family {
                        Family::Ipv4 => bindings::SOFTIB_NFPROTO_IPV4,
                        Family::Ipv6 => bindings::SOFTIB_NFPROTO_IPV6,
                    } as u8;
                    (*slot).hooknum = bindings::SOFTIB_NF_LOCAL_IN;
                    (*slot).priority = bindings::NF_IP_PRI_LAST;
                    bindings::nf_register_net_hook(*net, slot)
                })
            }),
        });
        KBox::pin_init(hook, GFP_KERNEL)
    }
}

#[pinned_drop]
impl PinnedDrop for Hook {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant `ops` is registered in `net`.
        unsafe { bindings::nf_unregister_net_hook(self.net, self.ops.get()) };
    }
}

impl Drop for GracePeriod {
    fn drop(&mut self) {
        // SAFETY: There is no precondition.
        unsafe { bindings::synchronize_net() };
    }
}

/// # Safety
///
/// Only netfilter may call this, at `LOCAL_IN`, for a registered [`Hook`].
unsafe extern "C" fn intercept(
    receiver: *mut c_void,
    raw: *mut bindings::sk_buff,
    state: *const bindings::nf_hook_state,
) -> c_uint {
    // SAFETY: The skb is never null, starts with its IP header here, and is ours until we give a
    // verdict. It is dropped as an `Skb` only if that verdict is `NF_STOLEN`.
    let skb = ManuallyDrop::new(unsafe { Skb::from_raw(NonNull::new_unchecked(raw)) });
    let udp = skb.udp_offset();
    let ports = udp.and_then(|udp| skb.bytes(udp));
    if ports.is_none_or(|[_, _, high, low]| u16::from_be_bytes([high, low]) != ROCE_PORT) {
        return bindings::SOFTIB_NF_ACCEPT;
    }

    // SAFETY: `state` and our hook live during the call, and the skb is ours and has been routed.
    unsafe {
        // Other hooks of our priority may follow. Conntrack's hook confirms a new flow, and the
        // hook of an ipvlan in l3s mode moves the packet to the namespace of its route.
        if bindings::softib_skb_ct_is_unconfirmed(raw)
            || bindings::softib_skb_dst_net(raw) != (*state).net
        {
            return bindings::SOFTIB_NF_ACCEPT;
        }
        // UDP would have enforced the IPsec policy. The protocol families equal netfilter's.
        if !bindings::softib_xfrm_allows(raw, (*state).pf.into()) {
            return bindings::SOFTIB_NF_DROP;
        }
        pass_on(receiver, ManuallyDrop::into_inner(skb));
    }
    bindings::SOFTIB_NF_STOLEN
}

/// # Safety
///
/// Only UDP may call this, as `encap_rcv` of the socket of a [`Hook`].
unsafe extern "C" fn decapsulate(sock: *mut bindings::sock, raw: *mut bindings::sk_buff) -> c_int {
    // SAFETY: The skb is never null and is ours, and its IP header precedes its data.
    let (skb, udp) = unsafe {
        let udp = bindings::softib_skb_push_network_header(raw);
        (Skb::from_raw(NonNull::new_unchecked(raw)), udp as usize)
    };
    // RoCEv2 allows no extension headers.
    if skb.udp_offset() == Some(udp) {
        // SAFETY: The user data is the hook's receiver, and UDP calls us while it receives the skb.
        unsafe { pass_on(bindings::softib_sock_user_data(sock), skb) };
    }
    0
}

/// Detaches `skb` from the stack, and hands it to the receiver with its ingress netdev.
///
/// # Safety
///
/// `receiver` points to the `receiver` of a [`Hook`], and the stack is delivering `skb` to that
/// hook under the RCU read lock.
#[inline]
unsafe fn pass_on(receiver: *mut c_void, skb: Skb) {
    let raw = skb.as_raw();
    // SAFETY: The receiver outlasts the RCU section, and so do the netdevs, which are both
    // registered.
    unsafe {
        let mut netdev = bindings::softib_skb_dev(raw);
        // A VRF replaces `skb->dev` with itself, so look up the real ingress netdev.
        let member = match skb.head() {
            [0x40..=0x4f, ..] => bindings::softib_inet_sdif(raw),
            _ => bindings::softib_inet6_sdif(raw),
        };
        if member != 0 {
            netdev = bindings::dev_get_by_index_rcu(bindings::softib_dev_net_rcu(netdev), member);
        }
        // The skb may be queued for a long time, and must not keep anything else alive.
        bindings::softib_skb_detach(raw);
        if let Some(netdev) = NetDevice::from_nullable(netdev) {
            (*receiver.cast::<Arc<dyn Receiver>>()).receive(netdev, skb);
        }
    }
}
