// SPDX-License-Identifier: GPL-2.0

//! The way to a peer.

use kernel::prelude::*;

use crate::{
    driver::{hca::Hca, qp::Qp, roce::IpPath},
    proto::{
        fabric::Load,
        transport::Outbound,
        wire::{Envelope, Routing},
    },
    sys::{
        net::{InterfaceId, NetDevice},
        owner::Use,
        verbs::Address,
    },
};

#[derive(Clone)]
pub(in crate::driver) struct Path {
    pub(in crate::driver) address: Address,
    /// In a fabric, the switches decide for each burst.
    pub(super) ip: Option<IpPath>,
}

/// The headers that a link puts around packets.
#[derive(Clone, Copy)]
pub(in crate::driver) enum Wrapping {
    Ip(Envelope),
    Fabric(Routing),
}

impl Path {
    /// On Ethernet, `netdev` is the one that the source address belongs to.
    pub(in crate::driver) fn new(
        hca: &Hca,
        address: &Address,
        netdev: Option<&NetDevice>,
    ) -> Result<Self> {
        let ip = match (hca.ethernet(), netdev) {
            (Some(ethernet), Some(netdev)) => Some(IpPath::new(ethernet, address, netdev)?),
            (None, None) => None,
            _ => return Err(EINVAL),
        };
        Ok(Self {
            address: *address,
            ip,
        })
    }

    /// On Ethernet, the network device that has the source address.
    pub(in crate::driver) fn interface(&self) -> Option<InterfaceId> {
        self.ip.as_ref().map(|ip| ip.interface.id())
    }

    /// Whether packets in these headers are from its far end.
    #[inline]
    pub(in crate::driver) fn is_source_of(&self, wrapping: &Wrapping) -> bool {
        match (&self.ip, wrapping) {
            (Some(ip), Wrapping::Ip(envelope)) => ip.outward.is_reverse_of(envelope),
            (None, Wrapping::Fabric(routing)) => {
                self.address.destination_lid() == Some(routing.source)
            }
            _ => false,
        }
    }

    /// The queue pair that `run` is for, at its far end in a fabric, and the headers in which that would get
    /// there from `sender`.
    pub(super) fn fabric_peer(
        &self,
        sender: &Qp,
        run: &Outbound<'_>,
    ) -> Option<(Use<Qp>, Wrapping)> {
        let hca = sender.hca();
        let (adapter, port) = (hca.adapter()?, sender.port());
        let routing = adapter.routing(port, &self.address)?;
        let peer = hca.registry.subnet.find_peer(
            adapter.node.port(port),
            &routing,
            run.wire_len(),
            run.header.dest_qp,
        )?;
        Some((peer, Wrapping::Fabric(routing)))
    }
}

impl Wrapping {
    /// Counts packets that `peer` has taken straight from the memory of `sender`.
    pub(in crate::driver) fn count_loan(&self, sender: &Qp, peer: &Qp, load: Load) {
        sender.counters().add_sent(load.packets, load.bytes);
        peer.counters().add_received(load.packets, load.bytes);
        if let (Self::Fabric(routing), Some(adapter)) = (self, sender.hca().adapter()) {
            let from = adapter.node.port(sender.port());
            sender.hca().registry.subnet.count_loan(from, routing, load);
        }
    }
}
