// SPDX-License-Identifier: GPL-2.0

//! A train on its way through the fabric.

use super::credits::Credit;
use crate::{
    driver::link::{Host, Ingress, Recipient, RxTrain, Target, Train},
    proto::{
        fabric::{
            timed::{Cargo, Source},
            Load, PortId, TrainSize,
        },
        reason::Reason,
        time::Instant,
        wire::{
            mad::{Datagram, QP0},
            peek, Gid, RouteHeaders, BTH_LEN, ICRC_LEN, MULTICAST_QP,
        },
    },
    sys::net::Skb,
};

/// A train in an skb that starts with an LRH. All its packets are for one task.
pub(super) struct RoutedTrain {
    pub(super) headers: RouteHeaders,
    skb: Skb,
    /// The offset of the first packet in the skb.
    start: usize,
    size: TrainSize,
    pkey: u16,
    pub(super) target: Target,
}

/// Where a train has come from.
pub(super) struct Trail {
    /// The HCA port that has sent the train, if that is in this kernel.
    pub(super) sender: Option<PortId>,
    pub(super) source: Source,
    /// The credits of the last cable, which the train holds until it leaves the next.
    pub(super) credit: Option<Credit>,
    /// The last outbound queue and VL, unless a route has changed since the train set out.
    pub(super) came_by: Option<(PortId, u8)>,
    /// [`Forwarding::routes`](super::forward::Forwarding::routes) at the train's first queue.
    pub(super) routes: Option<u32>,
    /// When the train came off the last cable.
    pub(super) arrived: Option<Instant>,
    /// The queues that the train has passed.
    pub(super) hops: u8,
}

/// A train that a cable holds.
pub(super) struct Parcel {
    pub(super) train: RoutedTrain,
    pub(super) trail: Trail,
}

impl RoutedTrain {
    /// Puts `train` into an skb. Returns `None` if there is no memory.
    #[inline]
    pub(super) fn new(headers: RouteHeaders, train: &Train<'_>) -> Option<Self> {
        let (start, packet_len) = (headers.encoded_len(), train.packet_len);
        let skb = train
            .skb(headers.encode(packet_len, &mut [0; RouteHeaders::MAX_LEN]))?
            .finish();
        let bth: [u8; BTH_LEN] = skb.bytes(start)?;
        Some(Self {
            headers,
            skb,
            start,
            size: TrainSize {
                packets: train.indices.len(),
                bytes: train.len(),
                packet_len,
            },
            pkey: u16::from_be_bytes([bth[2], bth[3]]),
            target: peek(&bth),
        })
    }

    pub(super) fn of_mad(datagram: &Datagram) -> Option<Self> {
        Self::new(
            datagram.route_headers,
            &Train::single(0, &datagram.encode()),
        )
    }

    #[inline]
    pub(super) fn load(&self) -> Load<'_> {
        Load {
            headers: &self.headers,
            pkey: Some(self.pkey),
            size: self.size,
        }
    }

    /// Returns a load that finds the train's way and counts nothing.
    #[inline]
    pub(super) fn probe(&self) -> Load<'_> {
        Load {
            size: TrainSize::probe(self.size.packet_len),
            ..self.load()
        }
    }

    pub(super) fn try_clone(&self) -> Option<Self> {
        Some(Self {
            skb: self.skb.try_clone()?,
            ..*self
        })
    }

    /// Returns the first packet from its BTH to its ICRC, which is empty once all have been skipped.
    pub(super) fn first_packet(&self) -> &[u8] {
        let piece = self.skb.piece(self.start);
        let len = self.size.packet_len.min(self.size.bytes);
        piece.get(..len).unwrap_or(piece)
    }

    /// Removes the first `packets`.
    pub(super) fn skip(&mut self, packets: usize) {
        let size = &mut self.size;
        let bytes = size.packet_len.saturating_mul(packets).min(size.bytes);
        (size.packets, size.bytes) = (
            size.packets.saturating_sub(packets),
            size.bytes.saturating_sub(bytes),
        );
        self.start = self.start.saturating_add(bytes);
    }

    /// Returns the MAD that the train consists of, unless a fault rule has corrupted it.
    pub(super) fn datagram(&self) -> Option<Datagram> {
        let packet = (self.size.bytes == Datagram::LEN).then(|| self.skb.bytes(self.start))??;
        Datagram::parse(self.headers, &packet).filter(|_| !self.is_corrupt())
    }

    pub(super) fn is_corrupt(&self) -> bool {
        self.skb.bytes(self.end().saturating_sub(ICRC_LEN)) != Some([0; ICRC_LEN])
    }

    /// Returns the MGID, if the train is a valid one for a multicast group.
    pub(super) fn group(&self) -> Option<Gid> {
        Some(
            self.headers
                .grh
                .filter(|_| self.target.0 == MULTICAST_QP)?
                .dgid,
        )
    }

    /// Hands the train to `recipient` at a port of `hca`.
    #[inline]
    pub(super) fn deliver(self, hca: &dyn Host, recipient: Recipient, port: u8, path_bits: u8) {
        hca.counters()
            .of(port)
            .add_received(self.size.packets, self.size.bytes);
        // QP0 accepts only VL15, and VL15 goes only to QP0.
        if self.headers.is_vl15() != (self.target.0 == QP0) {
            self.report_drop(hca, port, Reason::NoSuchQp);
            return self.discard();
        }
        let rx_train = self.rx_train(port, path_bits);
        hca.deliver(recipient, self.skb, rx_train);
    }

    /// Counts and records that a port of `hca` drops the train, or a copy of it.
    #[cold]
    pub(super) fn report_drop(&self, hca: &dyn Host, port: u8, reason: Reason) {
        hca.report_drop(reason, &self.skb, &self.rx_train(port, 0));
    }

    /// Frees the train as a drop.
    #[cold]
    pub(super) fn discard(self) {
        self.skb.discard();
    }

    #[inline]
    fn end(&self) -> usize {
        self.start.saturating_add(self.size.bytes)
    }

    #[inline]
    fn rx_train(&self, port: u8, path_bits: u8) -> RxTrain {
        RxTrain {
            bytes: (self.start, self.end()),
            packet_len: self.size.packet_len,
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
}

impl Trail {
    /// Begins the trail of a train from a source that has no credits.
    #[inline]
    pub(super) fn new(sender: Option<PortId>, source: u64) -> Self {
        Self {
            sender,
            source: Source {
                id: source,
                has_credits: false,
            },
            credit: None,
            came_by: None,
            routes: None,
            arrived: None,
            hops: 0,
        }
    }

    /// Returns the trail of a copy of the train.
    pub(super) fn duplicate(&self) -> Self {
        Self {
            credit: self.credit.as_ref().and_then(Credit::duplicate),
            ..*self
        }
    }
}

impl Cargo for Parcel {
    fn load(&self) -> Load<'_> {
        self.train.load()
    }

    fn split(&mut self, packets: usize) -> Option<Self> {
        let mut train = self.train.try_clone()?;
        self.train.skip(packets);
        (train.size.packets, train.size.bytes) =
            (packets, train.size.packet_len.saturating_mul(packets));
        let credit = self
            .trail
            .credit
            .as_mut()
            .map(|credit| credit.split(train.load().wire_bytes()));
        Some(Self {
            train,
            trail: Trail {
                credit,
                ..self.trail
            },
        })
    }
}
