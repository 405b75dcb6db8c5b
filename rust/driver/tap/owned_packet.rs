// SPDX-License-Identifier: GPL-2.0

//! A packet that has been copied out of its train, for the taps.

use core::cell::Cell;

use kernel::prelude::*;

use super::{capture::TappedPacket, Tapped, TappedQp};
use crate::{
    driver::{
        any_link::AnyRoute,
        link::{Ingress, Link, Recipient, Route, RxTrain, Train},
    },
    proto::{
        inject::Site,
        reason::Reason,
        wire::{is_first_or_middle, Encapsulation, RouteHeaders, MULTICAST_QP},
    },
    sys::{
        crc::KernelCrc,
        net::{SendOptions, Skb, SkbBuilder},
    },
};

/// A copy of one packet, with its route or recipient. It can be sent on at any time, with no lock
/// of its QP.
pub(super) struct OwnedPacket {
    /// The packet, from its BTH to its ICRC.
    pub(super) bytes: KVec<u8>,
    encapsulation: Encapsulation,
    port: u8,
    direction: Direction,
    /// The captures have seen the packet arrive.
    has_arrived: Cell<bool>,
}

enum Direction {
    Out {
        route: AnyRoute,
        sender: u32,
        cpu: Option<u32>,
        index: u16,
    },
    In(Recipient, Ingress),
}

impl OwnedPacket {
    /// Copies a `packet` that `sender` transmits on the queue of `cpu`, as part of a train with
    /// these `headers`. Returns `None` if there is no memory.
    pub(super) fn leaving(
        sender: TappedQp<'_>,
        route: &AnyRoute,
        cpu: Option<u32>,
        headers: &Encapsulation,
        packet: &Train<'_>,
    ) -> Option<Self> {
        let (mut bytes, index) = (KVec::new(), packet.indices.start);
        bytes.extend_from_slice(packet.bytes()?, GFP_NOWAIT).ok()?;
        Some(Self {
            bytes,
            encapsulation: headers.segment(index, packet.len()),
            port: sender.port,
            has_arrived: Cell::new(false),
            direction: Direction::Out {
                route: route.fork(),
                sender: sender.number,
                cpu,
                index,
            },
        })
    }

    /// Copies the first packet of a received `train`. Returns `None` if there is no memory.
    pub(super) fn arriving(
        hca: &dyn Tapped,
        recipient: Recipient,
        skb: &Skb,
        train: &RxTrain,
    ) -> Option<Self> {
        let len = train.packet_len.min(train.len());
        let mut bytes = KVec::from_elem(0, len, GFP_NOWAIT).ok()?;
        skb.copy(train.bytes.0, &mut bytes)?;
        let headers = hca.link().encapsulation(skb)?;
        // GRO also merges packets whose IPv4 identification stays the same.
        let keeps_id = train.ingress.is_wire
            && train.index != 0
            && headers
                .icrc(len)
                .is_some_and(|mut icrc| icrc.verifies(0, &bytes, &mut KernelCrc::default()));
        Some(Self {
            bytes,
            encapsulation: headers.segment(if keeps_id { 0 } else { train.index }, len),
            port: train.ingress.port,
            has_arrived: Cell::new(false),
            direction: Direction::In(recipient, train.ingress),
        })
    }

    pub(super) fn site(&self) -> Site {
        match self.direction {
            Direction::Out { .. } => Site::Sent,
            Direction::In(..) => Site::Received,
        }
    }

    /// Returns the number of the QP at our end: the sender or the destination.
    pub(super) fn qp(&self) -> u32 {
        match self.direction {
            Direction::Out { sender: number, .. }
            | Direction::In(Recipient::Task((number, _)) | Recipient::Nobody(number), _) => number,
            Direction::In(Recipient::Group(_), _) => MULTICAST_QP,
        }
    }

    /// Returns whether the packet leaves or reaches our QP `number`.
    pub(super) fn concerns(&self, hca: &dyn Tapped, number: u32) -> bool {
        match self.direction {
            Direction::In(Recipient::Group(group), _) => hca.is_member(number, group),
            _ => self.qp() == number,
        }
    }

    pub(super) fn is_wire(&self) -> bool {
        match &self.direction {
            Direction::Out { route, .. } => route.is_wire(),
            Direction::In(_, ingress) => ingress.is_wire,
        }
    }

    /// Shows a received packet to the captures, unless they have seen it. That waits until no rule
    /// can drop it any more, or until one is about to hold or change it.
    pub(super) fn show_arrival(&self, hca: &dyn Tapped) {
        if self.site() == Site::Received && !self.has_arrived.replace(true) {
            self.show(hca, false);
        }
    }

    /// Shows the packet to the captures.
    pub(super) fn show(&self, hca: &dyn Tapped, is_dropped: bool) {
        let packet = TappedPacket {
            received: matches!(self.direction, Direction::In(..)),
            is_wire: self.is_wire(),
            is_dropped,
            port: self.port,
            encapsulation: self.encapsulation,
            bytes: &self.bytes,
        };
        hca.taps()
            .capture(hca, &packet, |number| self.concerns(hca, number));
    }

    /// Sends or delivers a copy of the packet, which is lost if it finds no room.
    pub(super) fn forward(&self, hca: &dyn Tapped) {
        if hca.link().is_cut_off() {
            return;
        }
        match self.site() {
            Site::Sent => self.show(hca, false),
            _ => self.show_arrival(hca),
        }
        match &self.direction {
            Direction::Out {
                route, cpu, index, ..
            } => {
                // The route is looked up again, since a held packet that kept one would delay the
                // removal of its namespace.
                let mut route = route.fork();
                route.refresh();
                let options = SendOptions {
                    cpu: *cpu,
                    ..SendOptions::default()
                };
                let packet = Train::single(*index, &self.bytes);
                if hca.transmit(self.port, &route, &packet, options).is_err() {
                    self.report_drop(hca, Reason::CannotSend);
                }
            }
            &Direction::In(recipient, ingress) => match self.wrap(ingress) {
                Some((skb, train)) => hca.hand_over(recipient, skb, train),
                None => self.report_drop(hca, Reason::NoRoom),
            },
        }
    }

    /// Drops the packet as if the link had lost it, so an outgoing packet still counts as sent.
    pub(super) fn lose(self, hca: &dyn Tapped) {
        if self.site() == Site::Sent {
            hca.counters().of(self.port).add_sent(1, self.bytes.len());
        }
        self.show(hca, true);
        self.report_drop(hca, Reason::INJECTED);
    }

    fn report_drop(&self, hca: &dyn Tapped, reason: Reason) {
        hca.drop_packet(reason, self.port, &self.bytes);
    }

    fn wrap(&self, ingress: Ingress) -> Option<(Skb, RxTrain)> {
        let len = self.bytes.len();
        let mut encoded = [0; RouteHeaders::MAX_LEN];
        let headers = self.encapsulation.encode(len, &mut encoded);
        let skb = SkbBuilder::new(headers, &self.bytes)?.finish();
        let train = RxTrain {
            bytes: (skb.len().saturating_sub(len), skb.len()),
            packet_len: len,
            index: 0,
            ingress,
            unfinished: self.bytes.first_chunk().is_some_and(is_first_or_middle),
        };
        Some((skb, train))
    }
}
