// SPDX-License-Identifier: GPL-2.0

//! Sending through the fabric, straight into the inbox of whoever the switches lead to.

use super::subnet::State;
use crate::{
    driver::{
        hca::Hca,
        link::{
            delivery::{self, Recipient, Target},
            Came, Frames, Run,
        },
        qp::Qp,
    },
    proto::{
        counter::Counter,
        fabric::{Arrival, Load, PortId},
        wire::{
            mad::{Datagram, GENERAL_QP, SUBNET_QP},
            peek, Lid, Routing, ICRC_LEN, MULTICAST_QP,
        },
    },
    sys::{
        net::{Skb, SkbBuilder, Unsent},
        verbs::Address,
    },
};

/// What all packets for one peer have in common.
#[derive(Clone, Copy)]
pub(in crate::driver) struct FabricWay {
    address: Address,
    port: u8,
    management: bool,
}

/// Packets for one task, on their way.
struct Parcel {
    routing: Routing,
    skb: Skb,
    packet_len: usize,
    target: Target,
}

impl FabricWay {
    pub(in crate::driver) fn new(address: Address, sender: &Qp) -> Self {
        Self {
            address,
            port: sender.port(),
            management: sender.number() == SUBNET_QP,
        }
    }

    pub(in crate::driver) fn is_multicast(&self) -> bool {
        self.address
            .destination_lid()
            .is_some_and(Lid::is_multicast)
    }

    /// The headers of its packets just now.
    #[inline]
    pub(in crate::driver) fn routing(&self, hca: &Hca) -> Option<Routing> {
        let mut routing = hca.adapter()?.routing(self.port, &self.address)?;
        routing.management = self.management;
        if self.management && routing.destination == Lid::PERMISSIVE {
            routing.source = Lid::PERMISSIVE;
        }
        Some(routing)
    }

    /// Sends a run of packets. Those that the fabric drops count as sent, as they would on a cable.
    pub(in crate::driver) fn emit(&self, hca: &Hca, frames: &impl Frames) -> Result<(), Unsent> {
        let (adapter, routing) = hca.adapter().zip(self.routing(hca)).ok_or(Unsent::NoWay)?;
        let packet_len = frames.packet_len();
        let skb = frames.skb(|head| SkbBuilder::routed(routing, packet_len, head));
        let parcel = skb
            .and_then(|skb| Parcel::new(routing, skb.finish(), packet_len))
            .ok_or(Unsent::OutOfMemory)?;

        let (subnet, from) = (&hca.registry.subnet, adapter.node.port(self.port));
        let for_agent = match parcel {
            _ if self.management => Some(parcel),
            _ if self.is_multicast() => return parcel.flood(from, &mut subnet.lock()),
            _ => parcel.send(from, &mut subnet.lock())?,
        };
        let Some(parcel) = for_agent else {
            return Ok(());
        };
        if parcel.is_corrupt() {
            parcel.discard(from, &mut subnet.lock());
        } else if let Some(mut datagram) = parcel.datagram() {
            subnet.manage(|fabric, hosts| fabric.post(from, &mut datagram, hosts));
        }
        Ok(())
    }
}

impl Parcel {
    fn new(routing: Routing, skb: Skb, packet_len: usize) -> Option<Self> {
        let target = peek(&skb.bytes(routing.encoded_len())?);
        Some(Self {
            routing,
            skb,
            packet_len,
            target,
        })
    }

    fn run(&self, port: u8, path_bits: u8) -> Run {
        Run {
            bytes: (self.routing.encoded_len(), self.skb.len()),
            packet_len: self.packet_len,
            index: 0,
            came: Came::Fabric { port, path_bits },
            unfinished: false,
        }
    }

    fn load(&self) -> Load {
        let run = self.run(0, 0);
        Load {
            packets: run.packets(),
            bytes: run.len(),
            packet_len: self.packet_len,
        }
    }

    fn datagram(&self) -> Option<Datagram> {
        let packet = self.skb.bytes(self.routing.encoded_len());
        Datagram::parse(
            self.routing,
            &packet.filter(|_| self.load().bytes == Datagram::LEN)?,
        )
    }

    /// Carries it to its port. A MAD for the embedded manager, or for a node without software, is handed back.
    fn send(
        self,
        from: PortId,
        State { fabric, hosts }: &mut State,
    ) -> Result<Option<Self>, Unsent> {
        let arrival = fabric.route(from, &self.routing, Load::probe(self.packet_len));
        let is_mail = |port| {
            self.datagram()
                .is_some_and(|datagram| fabric.is_mail(port, &datagram.mad))
        };
        let receiver = match arrival {
            Some(Arrival { port, .. }) if self.target.0 == GENERAL_QP && is_mail(port) => {
                return Ok(Some(self))
            }
            Some(Arrival {
                host: Some(at),
                path_bits,
                ..
            }) => hosts.get(at).map(|hca| (hca, at.number, path_bits)),
            Some(_) if self.datagram().is_some() => return Ok(Some(self)),
            _ => None,
        };
        if receiver.is_some_and(|(hca, port, _)| !delivery::has_room(hca, port, self.target)) {
            fabric.hold_back(from);
            return Err(Unsent::NoRoom);
        }
        fabric.route(from, &self.routing, self.load());
        if let Some((hca, port, path_bits)) = receiver {
            self.deliver(hca, port, path_bits);
        }
        Ok(None)
    }

    fn is_corrupt(&self) -> bool {
        self.skb.bytes(self.skb.len().saturating_sub(ICRC_LEN)) != Some([0; ICRC_LEN])
    }

    /// Carries a corrupt MAD to the first node that would read it, where it is counted.
    fn discard(self, from: PortId, State { fabric, hosts }: &mut State) -> Option<()> {
        let arrival = fabric.route(from, &self.routing, self.load())?;
        match arrival.host {
            Some(at) => self.deliver(hosts.get(at)?, at.number, arrival.path_bits),
            None => fabric.port_mut(arrival.port)?.count_corruption(),
        }
        Some(())
    }

    /// Carries it to all members of its group, or to none yet.
    fn flood(self, from: PortId, State { fabric, hosts }: &mut State) -> Result<(), Unsent> {
        let global = self
            .routing
            .global
            .filter(|_| self.target.0 == MULTICAST_QP);
        let group = global.ok_or(Unsent::NoWay)?.destination;
        let mut has_room = true;
        fabric.flood(from, &self.routing, Load::probe(self.packet_len), |at| {
            has_room &= hosts
                .get(at)
                .is_none_or(|hca| delivery::group_has_room(hca, at.number, group));
        });
        if !has_room {
            fabric.hold_back(from);
            return Err(Unsent::NoRoom);
        }
        fabric.flood(from, &self.routing, self.load(), |at| {
            if let Some(hca) = hosts.get(at) {
                let run = self.run(at.number, 0);
                hca.counters
                    .of(at.number)
                    .add_received(run.packets(), run.len());
                match self.skb.try_clone() {
                    Some(clone) => delivery::deliver(hca, Recipient::Group(group), clone, run),
                    None => hca
                        .counters
                        .of(at.number)
                        .add(Counter::ReceiveOverflow, run.packets()),
                }
            }
        });
        Ok(())
    }

    fn deliver(self, hca: &Hca, port: u8, path_bits: u8) {
        let (run, counters) = (self.run(port, path_bits), hca.counters.of(port));
        counters.add_received(run.packets(), run.len());
        // Anybody can address queue pair 0, but only another has its lane.
        match self.routing.management == (self.target.0 == SUBNET_QP) {
            true => delivery::deliver(hca, Recipient::Task(self.target), self.skb, run),
            false => counters.add(Counter::Misdirected, run.packets()),
        }
    }
}

/// Queues a MAD that the fabric has carried to `port`, if there is room.
pub(super) fn deliver_mad(hca: &Hca, port: u8, path_bits: u8, datagram: &Datagram) -> Option<()> {
    let skb = SkbBuilder::routed(datagram.routing, Datagram::LEN, &datagram.encode())?;
    let parcel = Parcel::new(datagram.routing, skb.finish(), Datagram::LEN)?;
    delivery::has_room(hca, port, parcel.target).then(|| parcel.deliver(hca, port, path_bits))
}
