// SPDX-License-Identifier: GPL-2.0

//! Taking RoCEv2 packets from the stack, after the firewall has seen them.
//!
//! A tunnel socket would split every aggregate, and a `UDP_GRO` socket would put all CPUs through
//! one queue. A netfilter hook does neither.

use core::ptr::NonNull;

use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};

use super::{socket::PortHolder, NetDevice, Skb};
use crate::{
    proto::wire::{Envelope, Network, ROCE_PORT},
    sys::bindings,
};

/// Takes packets, in a softirq.
pub(crate) trait Receiver: Send + Sync {
    /// `skb` is for UDP port 4791 of this host, came in through `netdev`, and may be an aggregate.
    fn receive(&self, netdev: &NetDevice, skb: Skb);
}

/// The hook for one version of IP in one namespace. Dropping it sleeps.
///
/// # Invariants
///
/// `ops` is registered in `net`, which has not been dismantled, and its `priv` points to `receiver`.
#[pin_data(PinnedDrop)]
pub(super) struct Hook {
    net: *mut bindings::net,
    port: PortHolder,
    receiver: Arc<dyn Receiver>,
    #[pin]
    ops: Opaque<bindings::nf_hook_ops>,
}

// SAFETY: Any thread may unregister a hook and release a socket.
unsafe impl Send for Hook {}

impl Hook {
    /// # Safety
    ///
    /// `net` is alive, and the result is dropped no later than in its `pernet_operations::exit`.
    pub(super) unsafe fn register(
        net: *mut bindings::net,
        network: Network,
        receiver: Arc<dyn Receiver>,
    ) -> Result<Pin<KBox<Self>>> {
        let hook = try_pin_init!(&this in Self {
            net,
            // SAFETY: The caller makes the same promise.
            port: unsafe { PortHolder::bind(*net, network, ROCE_PORT) }?,
            receiver,
            ops <- Opaque::try_ffi_init(|slot: *mut bindings::nf_hook_ops| {
                // SAFETY: `slot` is writable and pinned, zeros are valid for it, and `receiver` is
                // initialised by now. INVARIANT: It is registered on success.
                to_result(unsafe {
                    slot.write_bytes(0, 1);
                    (*slot).hook = Some(intercept);
                    (*slot).priv_ = (&raw mut (*this.as_ptr()).receiver).cast();
                    (*slot).pf = match network {
                        Network::Ipv4 => bindings::SOFTIB_NFPROTO_IPV4,
                        Network::Ipv6 => bindings::SOFTIB_NFPROTO_IPV6,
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
        // SAFETY: By the invariant it is registered there. The grace period outlasts running calls.
        unsafe {
            bindings::nf_unregister_net_hook(self.net, self.ops.get());
            bindings::synchronize_net();
        }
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
    // SAFETY: The buffer is never null, starts with its IP header here, and is ours until we give
    // a verdict. It is dropped as an `Skb` only if that verdict is "stolen".
    let skb = core::mem::ManuallyDrop::new(unsafe { Skb::from_raw(NonNull::new_unchecked(raw)) });
    let udp = Envelope::udp_offset(skb.head());
    let ports = udp.and_then(|udp| skb.bytes(udp));
    if ports.is_none_or(|[_, _, high, low]| u16::from_be_bytes([high, low]) != ROCE_PORT) {
        return bindings::SOFTIB_NF_ACCEPT;
    }

    // SAFETY: The state, its device and our hook all live during the call, and the buffer is ours.
    unsafe {
        // UDP would have enforced the IPsec policy. The protocol families equal netfilter's.
        if !bindings::softib_xfrm_allows(raw, (*state).pf.into()) {
            return bindings::SOFTIB_NF_DROP;
        }
        // The buffer may be queued for long, and must not keep anything else alive.
        bindings::softib_skb_detach(raw);
        let receiver = &*receiver.cast::<Arc<dyn Receiver>>();
        receiver.receive(
            NetDevice::from_raw((*state).in_),
            core::mem::ManuallyDrop::into_inner(skb),
        );
    }
    bindings::SOFTIB_NF_STOLEN
}
