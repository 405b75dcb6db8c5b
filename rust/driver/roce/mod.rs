// SPDX-License-Identifier: GPL-2.0

//! The RoCEv2 link: `rdma link add NAME type rxe netdev NETDEV`.

mod buffers;
mod burst;
mod inbox;
mod outbox;
mod path;
mod receive;

use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

pub(super) use buffers::Buffers;
pub(super) use inbox::{Arrivals, Begun, Reader};
pub(super) use outbox::{Outbox, Transmitter};
pub(super) use path::Path;

use self::inbox::Run;
use super::{hca::Hca, registry::Registry};
use crate::{
    proto::transport::Mtu,
    sys::{
        net::{Listeners, NetDevice},
        random,
        verbs::{Device, Driver, Identity, LinkSlot, LinkType, LinkTypeRegistration},
    },
};

/// Room for the headers and the ICRC of any packet: what `rdma_rxe` leaves, so that both agree.
const OVERHEAD: u32 = 80;

/// The link type.
pub(crate) struct Roce {
    registry: Arc<Registry>,
    listeners: Pin<KBox<Listeners>>,
}

impl Roce {
    pub(crate) fn new(registry: Arc<Registry>) -> Result<Self> {
        Ok(Self {
            registry,
            listeners: KBox::pin_init(Listeners::register(), GFP_KERNEL)?,
        })
    }
}

impl LinkType for Roce {
    type Driver = Hca;

    const NAME: &'static CStr = c"rxe";

    fn slot() -> &'static LinkSlot<Self> {
        static SLOT: LinkSlot<Roce> = LinkSlot::new();
        &SLOT
    }

    fn add_link(
        &self,
        registration: &LinkTypeRegistration<Self>,
        name: &CStr,
        netdev: &NetDevice,
    ) -> Result {
        if netdev.vlan().is_some() {
            pr_err!("a VLAN's addresses belong to the link on its parent: add that link instead\n");
            return Err(EPERM);
        }
        let held = netdev.hold();
        let lease = self
            .listeners
            .listen(&held, self.registry.clone())
            .inspect_err(|&error| {
                if error == EADDRINUSE {
                    pr_err!("UDP port 4791 is in use: \"ss -ulpn\" shows by whom\n");
                }
            })?;
        let guid = guid(netdev);
        let hca = Device::register(registration, Identity { name, guid, netdev }, |device| {
            let hca = Hca::new(self.registry.clone(), device, guid, held, lease)?;
            self.registry.list(hca.clone()).map(|()| hca)
        })?;
        // The network device may have left while there was no device to unregister yet.
        if hca.is_leaving() || !hca.netdev.is_home() {
            hca.remove();
            return Err(ENODEV);
        }
        self.registry.announce(&hca);
        Ok(())
    }

    fn closing(&self) {
        self.registry
            .hcas(&rcu::read_lock())
            .for_each(|hca| hca.leaving());
    }
}

/// The largest MTU whose packets fit through `netdev`.
pub(super) fn port_mtu(netdev: &NetDevice) -> Mtu {
    Mtu::at_most(netdev.mtu().saturating_sub(OVERHEAD))
}

/// The modified EUI-64 of the MAC address. Connection management needs one even without a MAC.
fn guid(netdev: &NetDevice) -> [u8; 8] {
    let [a, b, c, d, e, f] = netdev
        .mac()
        .unwrap_or_else(|| core::array::from_fn(|_| random::byte()));
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}
