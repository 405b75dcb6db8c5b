// SPDX-License-Identifier: GPL-2.0

//! The way to a peer.

use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

use crate::{
    driver::hca::Hca,
    proto::wire::{Envelope, Gid},
    sys::{net::NetDevice, verbs::Address},
};

#[derive(Clone, Copy)]
pub(in crate::driver) struct Path {
    pub(in crate::driver) address: Address,
    pub(super) exit: Exit,
    /// Headers with the two addresses, to compare those of arrivals with.
    pub(super) outward: Envelope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    /// Through the network device with this index: the HCA's own, or one that is stacked on it.
    Interface(i32),
    /// To the HCA with this id, in the same namespace, which IP would not reach by a wire either.
    Local { hca: u32, vlan: Option<u16> },
}

impl Path {
    /// `netdev` is the one that the source address belongs to.
    pub(in crate::driver) fn new(hca: &Hca, address: &Address, netdev: &NetDevice) -> Result<Self> {
        // A stacked device that was moved to another namespace needs a link of its own there.
        if !hca.netdev.is_neighbour(netdev) {
            return Err(ENETUNREACH);
        }
        let exit = match local_owner(hca, address.destination()) {
            Some(hca) => Exit::Local {
                hca,
                vlan: netdev.vlan(),
            },
            None => Exit::Interface(netdev.index()),
        };
        Ok(Self {
            address: *address,
            exit,
            outward: Envelope::new(&address.addressing(0, 0)),
        })
    }

    pub(in crate::driver) fn is_local(&self) -> bool {
        matches!(self.exit, Exit::Local { .. })
    }

    pub(in crate::driver) fn is_reverse_of(&self, other: &Self) -> bool {
        self.outward.is_reverse_of(&other.outward)
    }

    /// The HCA that it leads to from `hca`, if that is on this host.
    pub(in crate::driver) fn local_peer<'a>(
        &self,
        hca: &'a Hca,
        rcu: &'a rcu::Guard,
    ) -> Option<&'a Hca> {
        self.exit.local_peer(hca, rcu)
    }
}

impl Exit {
    pub(super) fn local_peer<'a>(self, from: &'a Hca, rcu: &'a rcu::Guard) -> Option<&'a Hca> {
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

/// The id of the HCA that has `gid` in the namespace of `hca`.
fn local_owner(hca: &Hca, gid: &Gid) -> Option<u32> {
    if hca.device.owns(gid) {
        return Some(hca.id);
    }
    // A link-local address means something only on its own link.
    if gid.is_unicast_link_local() {
        return None;
    }
    let rcu = rcu::read_lock();
    let is_owner = |other: &&Arc<Hca>| {
        other.id != hca.id && hca.netdev.is_neighbour(&other.netdev) && other.device.owns(gid)
    };
    let owner = hca.registry.hcas(&rcu).find(is_owner);
    owner.map(|owner| owner.id)
}
