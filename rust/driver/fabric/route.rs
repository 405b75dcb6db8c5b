// SPDX-License-Identifier: GPL-2.0

//! A route through the fabric.

use super::{forward::RoutedTrain, FabricPorts};
use crate::{
    driver::link::{Directory, Endpoint, Host, Route, Train},
    proto::{
        fabric::{PortId, TrainSize},
        wire::{Encapsulation, Lid, RouteHeaders},
    },
    sys::net::{SendOptions, Unsent},
};

/// What all packets from one port to one address have in common. The switches decide the rest for
/// each train.
#[derive(Clone, Copy)]
pub(crate) struct FabricRoute {
    /// The LRH and GRH, with only the source path bits in the SLID.
    pub(super) headers: RouteHeaders,
    pub(super) port: u8,
}

impl FabricRoute {
    /// Returns the link of `host`, the port's place in the fabric, and the headers with their SLID:
    /// the port's present LID with the path bits, or the permissive LID for an SMP to that LID.
    #[inline]
    fn start<'a>(&self, host: &'a impl Host) -> Option<(&'a FabricPorts, PortId, RouteHeaders)> {
        let link = host.link_as::<FabricPorts>()?;
        let slid = match self.headers.is_vl15() && self.headers.dlid == Lid::PERMISSIVE {
            true => Lid::PERMISSIVE,
            false => link.lid_with(self.port, self.headers.slid),
        };
        Some((
            link,
            link.node.port(self.port),
            RouteHeaders {
                slid,
                ..self.headers
            },
        ))
    }
}

impl Route for FabricRoute {
    fn fork(&self) -> Self {
        *self
    }

    fn is_multicast(&self) -> bool {
        self.headers.dlid.is_multicast()
    }

    #[inline]
    fn encapsulation(&self, host: &impl Host) -> Option<Encapsulation> {
        self.start(host)
            .map(|(.., headers)| Encapsulation::Fabric(headers))
    }

    /// Sends a train into the fabric. Packets that the fabric drops count as sent, as they would on
    /// a cable.
    fn transmit<D: Directory>(
        &self,
        _directory: &D,
        host: &D::Host,
        train: &Train<'_>,
        _options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        let (FabricPorts { subnet, .. }, from, headers) =
            self.start(host).ok_or(Unsent::NoRoute)?;
        let train = RoutedTrain::new(headers, train).ok_or(Unsent::OutOfMemory)?;
        let for_agent = match train {
            _ if headers.is_vl15() => Some(train),
            _ if self.is_multicast() => return train.flood(from, &mut subnet.lock()),
            _ => train.send((host, from), &mut subnet.lock())?,
        };
        let Some(train) = for_agent else {
            return Ok(());
        };
        if train.is_corrupt() {
            train.discard(from, &mut subnet.lock());
        } else if let Some(mut datagram) = train.datagram() {
            subnet.manage(|fabric, hosts| fabric.post(from, &mut datagram, hosts));
        }
        Ok(())
    }

    fn reaches(&self, host: &impl Host, peer: &impl Endpoint, _pkey: u16, len: usize) -> bool {
        let (Some((link, from, headers)), Some(far)) =
            (self.start(host), peer.host().link_as::<FabricPorts>())
        else {
            return false;
        };
        let arrival = link
            .subnet
            .lock()
            .fabric
            .route(from, &headers, TrainSize::probe(len));
        arrival
            .ok()
            .and_then(|arrival| arrival.host)
            .is_some_and(|at| (at.host, at.number) == (far.node.0, peer.port()))
    }

    fn count_direct_copy(&self, host: &impl Host, size: TrainSize) {
        if let Some((link, from, headers)) = self.start(host) {
            let _ = link.subnet.lock().fabric.route(from, &headers, size);
        }
    }
}
