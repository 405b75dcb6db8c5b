// SPDX-License-Identifier: GPL-2.0

//! The way to a peer's IP address.

use kernel::{prelude::*, sync::rcu};

use super::{receive, Ethernet};
use crate::{
    driver::{hca::Hca, link::Frames},
    proto::wire::{Addressing, Envelope, Gid, Icrc},
    sys::{
        compat::ENETUNREACH,
        crc::KernelCrc,
        net::{NetDevice, Route, SkbBuilder, Unsent},
        verbs::Address,
    },
};

/// What is known of a path once it has been set.
#[derive(Clone, Copy)]
pub(in crate::driver) struct IpPath {
    pub(in crate::driver) exit: Exit,
    /// Headers with the two addresses, to compare those of arrivals with.
    pub(in crate::driver) outward: Envelope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::driver) enum Exit {
    /// Through the network device with this index: the HCA's own, or one that is stacked on it.
    Interface(i32),
    /// To the HCA with this id, in the same namespace, which IP would not reach by a wire either.
    Local { hca: u32, vlan: Option<u16> },
}

/// What all packets for one peer have in common.
pub(in crate::driver) struct IpWay {
    exit: Exit,
    addressing: Addressing,
    envelope: Envelope,
    route: Option<Route>,
}

impl IpPath {
    /// `netdev` is the one that the source address belongs to.
    pub(in crate::driver) fn new(
        hca: &Hca,
        ethernet: &Ethernet,
        address: &Address,
        netdev: &NetDevice,
    ) -> Result<Self> {
        // A stacked device that was moved to another namespace needs a link of its own there.
        if !ethernet.netdev.is_neighbour(netdev) {
            return Err(ENETUNREACH);
        }
        let exit = match local_owner(hca, ethernet, address.destination()) {
            Some(hca) => Exit::Local {
                hca,
                vlan: netdev.vlan(),
            },
            None => Exit::Interface(netdev.index()),
        };
        Ok(Self {
            exit,
            outward: Envelope::new(&address.addressing(0, 0)),
        })
    }

    pub(in crate::driver) fn is_local(&self) -> bool {
        matches!(self.exit, Exit::Local { .. })
    }
}

impl Exit {
    /// The HCA that it leads to from `from`, if that is on this host.
    pub(in crate::driver) fn local_peer<'a>(
        self,
        from: &'a Hca,
        rcu: &'a rcu::Guard,
    ) -> Option<&'a Hca> {
        match self {
            Self::Local { hca: id, .. } => from
                .registry
                .hcas(rcu)
                .map(|hca| &**hca)
                .find(|hca| hca.id == id),
            Self::Interface(_) => None,
        }
    }
}

impl IpWay {
    pub(in crate::driver) fn new(exit: Exit, addressing: Addressing) -> Self {
        Self {
            exit,
            addressing,
            envelope: Envelope::new(&addressing),
            route: None,
        }
    }

    pub(in crate::driver) fn is(&self, exit: Exit, addressing: &Addressing) -> bool {
        self.exit == exit && self.addressing == *addressing
    }

    pub(in crate::driver) fn is_multicast(&self) -> bool {
        self.addressing.destination.to_canonical().is_multicast()
    }

    pub(in crate::driver) fn is_wire(&self) -> bool {
        matches!(self.exit, Exit::Interface(_))
    }

    /// The same way, without its hold on a route.
    pub(in crate::driver) fn fork(&self) -> Self {
        Self {
            route: None,
            ..*self
        }
    }

    /// The headers for `len` bytes of a burst, from the packet at `index` on.
    #[inline]
    pub(in crate::driver) fn envelope(&self, index: u16, len: usize) -> Envelope {
        self.envelope.segment(index, len)
    }

    /// Gives their ICRCs to packets of `len` bytes, from index `first` of a burst on, if they need any.
    #[inline]
    pub(in crate::driver) fn seal(&self, first: u16, len: usize, frames: &mut [u8]) {
        if self.is_wire() {
            Icrc::new(&self.envelope, len).seal(first, frames, &mut KernelCrc::default());
        }
    }

    /// Hands a run of packets to the network, or to a local HCA.
    #[inline]
    pub(in crate::driver) fn emit(
        &mut self,
        hca: &Hca,
        frames: &impl Frames,
    ) -> Result<(), Unsent> {
        let envelope = self.envelope(frames.indices().start, frames.len());
        let skb = frames.skb(|head| SkbBuilder::udp(envelope, head));
        let skb = skb
            .and_then(|skb| skb.finish(frames.packet_len() as u16))
            .ok_or(Unsent::NoRoom)?;
        let rcu = rcu::read_lock();
        match self.exit {
            Exit::Local { vlan, .. } => {
                if let Some(peer) = self.exit.local_peer(hca, &rcu) {
                    receive::from_host(peer, vlan, skb.into());
                }
                Ok(())
            }
            Exit::Interface(index) => {
                let netdev = &hca.ethernet().ok_or(Unsent::NoWay)?.netdev;
                if !self
                    .route
                    .as_ref()
                    .is_some_and(|route| route.is_current(&rcu))
                {
                    self.route = Route::find(netdev, index, &self.addressing).ok();
                }
                self.route
                    .as_ref()
                    .ok_or(Unsent::NoWay)?
                    .send(netdev, skb, &rcu)
            }
        }
    }
}

/// The id of the HCA that has `gid` in the namespace of `hca`.
fn local_owner(hca: &Hca, ethernet: &Ethernet, gid: &Gid) -> Option<u32> {
    if hca.device.owns(gid) {
        return Some(hca.id);
    }
    // A link-local address means something only on its own link.
    if gid.is_unicast_link_local() {
        return None;
    }
    let rcu = rcu::read_lock();
    let is_near = |other: &Hca| {
        other
            .ethernet()
            .is_some_and(|other| ethernet.netdev.is_neighbour(&other.netdev))
    };
    let mut others = hca.registry.hcas(&rcu).filter(|other| other.id != hca.id);
    others
        .find(|other| is_near(other) && other.device.owns(gid))
        .map(|owner| owner.id)
}
