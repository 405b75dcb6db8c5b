// SPDX-License-Identifier: GPL-2.0

//! Direct copies between two QPs in this kernel.
//!
//! The sender runs a step of the peer's responder, or for a READ response of its completer, which
//! copies straight from the sender's MR into the peer's. The sender holds the lock of its own side,
//! so it only tries the peer's lock. The peer's step makes no direct copy of its own and runs no
//! other task. Its ACK is handed back to the sender, and so needs no skb.
//!
//! A capture is shown the packets for which the copy stands. A fault rule that counts packets, at
//! either end, needs real ones, and so do the pacer and a QP that may migrate.

use super::{context::StepContext, Qp, Role, Side};
use crate::{
    driver::{link::Path, mr::MrAccessor, traffic::TrafficCount},
    proto::{
        fabric::TrainSize,
        time::Instant,
        transport::{Inbound, Outbound},
        wire::{Aeth, Body, Encapsulation, Header, Syndrome},
    },
};

/// The input and output of a step that may take part in a direct copy.
#[derive(Default)]
pub(super) struct DirectCopy<'a> {
    /// The train that is offered. It becomes `None` once the step has consumed it.
    pub(super) train: Option<Inbound<'a>>,
    pub(super) copy_source: Option<CopySource<'a>>,
    /// In the peer's step, the ACKs for the source. In the source's step, the ACKs that its direct
    /// copies have brought back.
    pub(super) acks: Acks,
}

/// The QP that offers a direct copy, and within whose step the peer's step runs.
pub(super) struct CopySource<'a> {
    qp: &'a Qp,
    path: &'a Path,
    train: &'a Outbound<'a>,
    headers: &'a Encapsulation,
    pub(super) memory: MrAccessor<'a>,
    /// When the source's step began, which spares the peer a look at the clock.
    pub(super) now: Instant,
}

/// The ACKs that direct copies have brought back. ACKs are cumulative, so only the latest is kept.
#[derive(Default)]
pub(super) struct Acks {
    pub(super) latest: Option<Header>,
    pub(super) traffic: TrafficCount,
}

impl Acks {
    fn add(&mut self, later: Self) {
        self.latest = later.latest.or(self.latest);
        self.traffic.merge(later.traffic);
    }
}

fn size_of_train(train: &Outbound<'_>) -> TrainSize {
    TrainSize {
        packets: train.packets as usize,
        bytes: train.total_len(),
        packet_len: train.longest_len(),
    }
}

impl StepContext<'_> {
    /// Hands `train` to its destination QP with no skb, if that is possible and pays. Returns
    /// whether the peer has taken it.
    #[inline]
    pub(super) fn deliver_directly(&mut self, train: &Outbound<'_>) -> bool {
        // A single packet is cheaper to encode, since it then shares an skb and an ACK with others.
        if train.packets == 1 {
            return self.ack_copy_source(train);
        }
        // Whatever makes one attempt fail would most likely stop the step's next one too.
        self.may_copy_directly = self.may_copy_directly && self.offer_direct_copy(train).is_some();
        self.may_copy_directly
    }

    /// Offers `train` to its destination QP, if that is in this kernel. Returns `None` unless the
    /// peer has taken the train. Even so, the peer's step may have brought back an ACK.
    fn offer_direct_copy(&mut self, train: &Outbound<'_>) -> Option<()> {
        let (qp, path) = (self.qp, self.path?);
        let peer = qp.hca.registry.qps.find(train.header.dest_qp)?;
        if qp.pacing.is_active() || qp.needs_packets() || peer.needs_packets() {
            return None;
        }
        let headers = &self.transmitter.reach(path, &peer, train)?;
        let source = CopySource {
            qp,
            path,
            train,
            headers,
            memory: qp.view(self.role),
            now: self.now,
        };
        let mut direct_copy = DirectCopy {
            train: Some(Inbound::direct(train)),
            copy_source: Some(source),
            acks: Acks::default(),
        };
        let size = size_of_train(train);
        direct_copy.run(&peer, self.role == Role::Responder, headers, size);
        self.acks.add(direct_copy.acks);
        direct_copy
            .train
            .is_none()
            .then(|| self.transmitter.count_direct_copy(&peer, size))
    }

    /// Hands `packet` straight to the source of a direct copy, if it is an ACK for that QP. Returns
    /// whether it was.
    #[inline]
    fn ack_copy_source(&mut self, packet: &Outbound<'_>) -> bool {
        let (
            Some(source),
            Some(path),
            Body::Ack(Aeth {
                syndrome: Syndrome::Ack,
                ..
            }),
        ) = (&self.copy_source, self.path, &packet.header.body)
        else {
            return false;
        };
        let is_for_source = packet.header.dest_qp == source.qp.initial.number
            && self
                .transmitter
                .reach(path, source.qp, packet)
                .is_some_and(|headers| headers.answers(&source.path.outward));
        if is_for_source {
            let size = size_of_train(packet);
            self.transmitter.count_direct_copy(source.qp, size);
            self.acks.latest = Some(packet.header);
            self.acks.traffic.add(size.packets, size.bytes);
        }
        is_for_source
    }

    /// In the peer's step, shows the captures the source's train if it `is_taken`, and then the
    /// ACK. Any other answer is still in the outbox, and so is captured after its cause too.
    #[inline]
    pub(super) fn show_direct_copy(&mut self, is_taken: bool) {
        let Some(source) = &mut self.copy_source else {
            return;
        };
        if !source.qp.hca.taps.is_capturing() && !self.qp.hca.taps.is_capturing() {
            return;
        }
        let (far, near) = (source.qp.tapped(), self.qp.tapped());
        if is_taken {
            far.show_direct_copy(near, source.headers, source.train, &mut source.memory);
        }
        if let Some((ack, headers)) = self.acks.latest.zip(self.transmitter.encapsulation()) {
            near.show_direct_copy(
                far,
                &headers,
                &Outbound::without_payload(ack),
                &mut source.memory,
            );
        }
    }
}

impl DirectCopy<'_> {
    /// Returns the packets that are offered. They are paid from the source's budget, or the peer
    /// would schedule its tasklet after each long train, and find nothing to do.
    #[inline]
    pub(super) fn packets(&self) -> usize {
        self.train
            .as_ref()
            .map_or(0, |train| train.packets as usize)
    }

    /// Runs a step of the peer's completer for a response, or else of its responder, unless the
    /// lock is taken.
    #[inline]
    fn run(&mut self, peer: &Qp, is_response: bool, headers: &Encapsulation, size: TrainSize) {
        if is_response {
            if let Some(mut side) = peer
                .send_side
                .try_lock()
                .filter(|side| side.expects(headers))
            {
                if peer.complete(&mut side, self) {
                    peer.schedule(Role::Completer);
                }
                self.count_if_taken(&mut side.received, size);
                if side.has_requests() {
                    peer.schedule(Role::Requester);
                }
            }
        } else if let Some(mut side) = peer
            .recv_side
            .try_lock()
            .filter(|side| side.expects(headers))
        {
            if peer.respond(&mut side, self) {
                peer.schedule(Role::Responder);
            }
            self.count_if_taken(&mut side.received, size);
        }
    }

    fn count_if_taken(&self, received: &mut TrafficCount, size: TrainSize) {
        if self.train.is_none() {
            received.add(size.packets, size.bytes);
        }
    }
}

impl Qp {
    /// Returns whether the QP must send and receive real packets.
    #[inline]
    fn needs_packets(&self) -> bool {
        self.hca.taps.needs_packets() || self.failover.is_engaged()
    }
}

impl<T, Timing> Side<T, Timing> {
    /// Returns whether this side is connected to the source of packets with these headers.
    fn expects(&self, headers: &Encapsulation) -> bool {
        self.path
            .as_ref()
            .is_some_and(|own| headers.answers(&own.outward))
    }
}
