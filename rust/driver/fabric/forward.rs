// SPDX-License-Identifier: GPL-2.0

//! Forwards trains through the fabric. A train crosses all switches in one call, and ends in the
//! inbox of the destination QP.

use super::subnet::State;
use crate::{
    driver::link::{Host, Ingress, Recipient, RxTrain, Target, Train},
    proto::{
        fabric::{Arrival, PortId, TrainSize},
        reason::Reason,
        wire::{
            mad::{Datagram, QP0, QP1},
            peek, RouteHeaders, ICRC_LEN, MULTICAST_QP,
        },
    },
    sys::net::{Skb, Unsent},
};

/// A train in an skb, with its LRH and GRH. All its packets are for one task.
pub(super) struct RoutedTrain {
    route_headers: RouteHeaders,
    skb: Skb,
    packet_len: usize,
    target: Target,
}

impl RoutedTrain {
    /// Puts `train` into an skb. Returns `None` if there is no memory.
    pub(super) fn new(route_headers: RouteHeaders, train: &Train<'_>) -> Option<Self> {
        let packet_len = train.packet_len;
        let skb = train
            .skb(route_headers.encode(packet_len, &mut [0; RouteHeaders::MAX_LEN]))?
            .finish();
        let target = peek(&skb.bytes(route_headers.encoded_len())?);
        Some(Self {
            route_headers,
            skb,
            packet_len,
            target,
        })
    }

    fn rx_train(&self, port: u8, path_bits: u8) -> RxTrain {
        RxTrain {
            bytes: (self.route_headers.encoded_len(), self.skb.len()),
            packet_len: self.packet_len,
            index: 0,
            ingress: Ingress {
                port,
                path_bits,
                vlan: None,
                is_wire: false,
            },
            unfinished: false,
        }
    }

    fn size(&self) -> TrainSize {
        let rx_train = self.rx_train(0, 0);
        TrainSize {
            packets: rx_train.packets(),
            bytes: rx_train.len(),
            packet_len: self.packet_len,
        }
    }

    pub(super) fn datagram(&self) -> Option<Datagram> {
        let packet = self.skb.bytes(self.route_headers.encoded_len());
        Datagram::parse(
            self.route_headers,
            &packet.filter(|_| self.size().bytes == Datagram::LEN)?,
        )
    }

    /// Forwards a unicast train by the switches' LFTs, and delivers it. A MAD for the embedded SM
    /// or for a stub is handed back instead.
    ///
    /// The path is walked twice: to find the receiver and check its room, and then to count the
    /// packets at each port.
    pub(super) fn send(
        self,
        (sender, from): (&impl Host, PortId),
        State { fabric, hosts }: &mut State,
    ) -> Result<Option<Self>, Unsent> {
        let arrival = fabric.route(from, &self.route_headers, TrainSize::probe(self.packet_len));
        let is_for_sm = |port| {
            self.datagram()
                .is_some_and(|datagram| fabric.is_for_sm(port, &datagram.mad))
        };
        let receiver = match arrival {
            Ok(Arrival { port, .. }) if self.target.0 == QP1 && is_for_sm(port) => {
                return Ok(Some(self))
            }
            Ok(Arrival {
                host: Some(at),
                path_bits,
                ..
            }) => hosts.get(at).map(|hca| (hca, at.number, path_bits)),
            Ok(_) if self.datagram().is_some() => return Ok(Some(self)),
            _ => None,
        };
        if receiver.is_some_and(|(hca, port, _)| !hca.has_room(port, Recipient::Task(self.target)))
        {
            fabric.count_xmit_wait(from);
            return Err(Unsent::NoRoom);
        }
        let _ = fabric.route(from, &self.route_headers, self.size());
        if let Some((hca, port, path_bits)) = receiver {
            self.deliver(hca, port, path_bits);
        } else {
            let reason = arrival.err().unwrap_or(Reason::ReachedStub);
            sender.report_drop(reason, &self.skb, &self.rx_train(from.number, 0));
            self.skb.discard();
        }
        Ok(None)
    }

    pub(super) fn is_corrupt(&self) -> bool {
        self.skb.bytes(self.skb.len().saturating_sub(ICRC_LEN)) != Some([0; ICRC_LEN])
    }

    /// Forwards a corrupt MAD to the first node that would read it, which counts the error.
    pub(super) fn discard(self, from: PortId, State { fabric, hosts }: &mut State) -> Option<()> {
        let arrival = fabric.route(from, &self.route_headers, self.size()).ok()?;
        match arrival.host {
            Some(at) => self.deliver(hosts.get(at)?, at.number, arrival.path_bits),
            None => fabric.port_mut(arrival.port)?.count_corruption(),
        }
        Some(())
    }

    /// Forwards a multicast train by the switches' MFTs. Either all members get it, or the sender
    /// has to wait.
    pub(super) fn flood(
        self,
        from: PortId,
        State { fabric, hosts }: &mut State,
    ) -> Result<(), Unsent> {
        let grh = self
            .route_headers
            .grh
            .filter(|_| self.target.0 == MULTICAST_QP);
        let group = grh.ok_or(Unsent::NoRoute)?.dgid;
        let mut has_room = true;
        fabric.flood(
            from,
            &self.route_headers,
            TrainSize::probe(self.packet_len),
            |at| {
                has_room &= hosts
                    .get(at)
                    .is_none_or(|hca| hca.has_room(at.number, Recipient::Group(group)));
            },
        );
        if !has_room {
            fabric.count_xmit_wait(from);
            return Err(Unsent::NoRoom);
        }
        fabric.flood(from, &self.route_headers, self.size(), |at| {
            if let Some(hca) = hosts.get(at) {
                let rx_train = self.rx_train(at.number, 0);
                hca.counters()
                    .of(at.number)
                    .add_received(rx_train.packets(), rx_train.len());
                match self.skb.try_clone() {
                    Some(clone) => hca.deliver(Recipient::Group(group), clone, rx_train),
                    None => hca.report_drop(Reason::NoRoom, &self.skb, &rx_train),
                }
            }
        });
        Ok(())
    }

    fn deliver(self, hca: &dyn Host, port: u8, path_bits: u8) {
        let (rx_train, counters) = (self.rx_train(port, path_bits), hca.counters().of(port));
        counters.add_received(rx_train.packets(), rx_train.len());
        // QP0 accepts only VL15, and VL15 goes only to QP0.
        if self.route_headers.is_vl15() == (self.target.0 == QP0) {
            return hca.deliver(Recipient::Task(self.target), self.skb, rx_train);
        }
        hca.report_drop(Reason::NoSuchQp, &self.skb, &rx_train);
        self.skb.discard();
    }
}

/// Queues a MAD that the fabric has carried to `port` for its QP0 or QP1, if the inbox has room.
pub(super) fn deliver_mad(
    hca: &dyn Host,
    port: u8,
    path_bits: u8,
    datagram: &Datagram,
) -> Option<()> {
    let train = RoutedTrain::new(
        datagram.route_headers,
        &Train::single(0, &datagram.encode()),
    )?;
    hca.has_room(port, Recipient::Task(train.target))
        .then(|| train.deliver(hca, port, path_bits))
}
