// SPDX-License-Identifier: GPL-2.0

//! Takes packets out of an inbox, and checks their ICRC and their source address.

use kernel::prelude::*;

use super::{Inbox, Qp};
use crate::{
    driver::{
        link::{Ingress, Link, Path, RxTrain},
        traffic::TrafficCount,
    },
    proto::{
        reason::Reason,
        transport::{context::PacketSource, Frames, Inbound, UdLink, UdOrigin},
        wire::{Body, Encapsulation, Header, Packet, ICRC_LEN, READ_REQUEST_LEN},
    },
    sys::{
        crc::KernelCrc,
        lock::BhGuard,
        net::{show_drop, Skb, SkbReader},
    },
};

const READ_PACKET_LEN: usize = READ_REQUEST_LEN + ICRC_LEN;
/// How many packets of the inbox are searched for a repeated READ. That is several windows, and
/// bounds the cost of a flood.
const LOOK_AHEAD: usize = 1024;

impl Frames for SkbReader {
    #[inline]
    fn piece(&self, offset: usize) -> &[u8] {
        self.piece(offset)
    }
}

/// The transport's view of an inbox during one step.
pub(super) struct InboxReader<'a> {
    inbox: &'a Inbox,
    /// The train that the task has taken from the inbox, and may not have finished.
    current: Option<(SkbReader, Encapsulation, RxTrain)>,
    received: &'a mut TrafficCount,
    /// The path of a connected QP, whose far end is the only source that is accepted, unless the QP
    /// may migrate.
    path: Option<&'a Path>,
    qp: &'a Qp,
    scratch: Option<BhGuard<'a, KVec<u8>>>,
    origin: Option<UdOrigin>,
    /// The train that a sender in this kernel offers for a direct copy. It comes after everything
    /// that is queued.
    direct_copy: Option<&'a Inbound<'a>>,
    taken: Taken,
    is_stalled: bool,
}

/// What the transport has taken last, for `put_back`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    /// Packets of the current train, from this offset and this index in their skb.
    Queued(usize, u16),
    DirectCopy,
}

/// Returns a function that checks the ICRC of each packet of `train` in turn. The packets have
/// `len` bytes. Only those from a netdev have a real ICRC. Any other has zeros there, unless a
/// fault rule has corrupted it.
#[inline(always)]
fn icrc_verifier(
    encapsulation: &Encapsulation,
    train: &RxTrain,
    len: usize,
) -> impl FnMut(&[u8]) -> bool {
    let mut icrc = train
        .ingress
        .is_wire
        .then(|| encapsulation.icrc(len))
        .flatten();
    let (mut crc, mut next) = (KernelCrc::default(), train.index);
    move |packet| {
        let index = next;
        next = next.wrapping_add(1);
        // GRO merges packets whose IPv4 identification counts up, and also those where it
        // stays the same, and does not say which it was.
        match &mut icrc {
            Some(icrc) => {
                icrc.verifies(index, packet, &mut crc)
                    || (index != 0 && icrc.verifies(0, packet, &mut crc))
            }
            None => packet.last_chunk() == Some(&[0; ICRC_LEN]),
        }
    }
}

impl<'a> InboxReader<'a> {
    pub(super) fn new(
        inbox: &'a Inbox,
        received: &'a mut TrafficCount,
        path: Option<&'a Path>,
        qp: &'a Qp,
        direct_copy: Option<&'a Inbound<'a>>,
    ) -> Self {
        Self {
            inbox,
            current: None,
            received,
            path,
            qp,
            scratch: None,
            origin: None,
            direct_copy,
            taken: Taken::Queued(0, 0),
            is_stalled: false,
        }
    }

    pub(super) fn has_taken_direct_copy(&self) -> bool {
        self.taken == Taken::DirectCopy
    }

    /// Returns whether a packet was left for another step, because the scratch space was taken.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Ends the step. What is left of the current train goes back to the front of the inbox.
    #[inline]
    pub(super) fn finish(&mut self) {
        let Some((skb, _, train)) = self.current.take() else {
            return;
        };
        if train.len() != 0 {
            self.received.subtract(train.packets(), train.len());
            self.inbox.put_back(skb.into_skb(), train);
        }
    }

    /// Parses the next packets of the current train.
    #[inline]
    fn packets(&mut self) -> Option<Result<Inbound<'_>, Reason>> {
        let Some((skb, encapsulation, train)) = self.current.as_mut() else {
            return Some(Err(Reason::Malformed));
        };
        let (offset, first) = (train.bytes.0, train.index);
        let len = train.packet_len.min(train.len());
        let mut packet = skb.piece(offset).get(..len);
        if packet.is_none() {
            self.scratch = self
                .scratch
                .take()
                .or_else(|| self.qp.hca.registry.buffers.scratch());
            self.is_stalled = self.scratch.is_none();
            let copy = self.scratch.as_mut()?.get_mut(..len);
            packet = copy.and_then(|copy| skb.copy(offset, copy).map(|()| &*copy));
        }
        self.taken = Taken::Queued(offset, first);

        let parsed = packet.ok_or(Reason::Malformed).and_then(|packet| {
            let verifies = icrc_verifier(encapsulation, train, len);
            Inbound::parse(packet, &*skb, offset..train.bytes.1, verifies)
        });
        let strange = self
            .path
            .is_some_and(|path| !encapsulation.answers(&path.outward));
        let mut inbound = match parsed {
            Ok(mut inbound) if self.qp.failover.is_engaged() => {
                let (port, pkey) = (train.ingress.port, inbound.header.pkey);
                inbound.via = self.qp.via(encapsulation, port, pkey, !strange);
                inbound
            }
            Ok(inbound) if !strange => inbound,
            refused => {
                train.advance(1);
                return Some(refused.and(Err(Reason::WrongSource)));
            }
        };
        train.advance(inbound.packets as u16);
        inbound.is_marked = encapsulation.is_marked();
        if matches!(inbound.header.body, Body::Datagram { .. }) {
            let Ingress {
                port,
                path_bits,
                vlan,
                ..
            } = train.ingress;
            let link = UdLink {
                port,
                path_bits,
                vlan,
                ..UdLink::NONE
            };
            inbound.origin = Some(self.origin.insert(UdOrigin::new(
                &encapsulation.segment(first, len),
                len,
                link,
            )));
        }
        Some(Ok(inbound))
    }

    /// Returns whether the first packet of `train` is a valid READ request from the peer, whose
    /// header `is_wanted`.
    fn starts_with_read(
        &self,
        skb: &Skb,
        train: &RxTrain,
        is_wanted: impl Fn(&Header) -> bool,
    ) -> bool {
        let is_read = |packet: &[u8; READ_PACKET_LEN]| {
            Packet::parse(&packet[..READ_REQUEST_LEN]).is_ok_and(|Packet { header, .. }| {
                matches!(header.body, Body::Read(_)) && is_wanted(&header)
            })
        };
        let is_sound = |packet: [u8; READ_PACKET_LEN]| {
            self.qp
                .hca
                .link
                .encapsulation(skb)
                .is_some_and(|encapsulation| {
                    self.path
                        .is_some_and(|path| encapsulation.answers(&path.outward))
                        && icrc_verifier(&encapsulation, train, READ_PACKET_LEN)(&packet)
                })
        };
        train.packet_len.min(train.len()) == READ_PACKET_LEN
            && skb
                .bytes(train.bytes.0)
                .filter(is_read)
                .is_some_and(is_sound)
    }
}

impl PacketSource for InboxReader<'_> {
    #[inline]
    fn take(&mut self) -> Option<Result<Inbound<'_>, Reason>> {
        if self.has_taken_direct_copy() {
            return None;
        }
        if self
            .current
            .as_ref()
            .is_none_or(|(_, _, train)| train.len() == 0)
        {
            self.current = None;
            let Some((skb, train)) = self.inbox.pop() else {
                let direct_copy = self.direct_copy?;
                self.taken = Taken::DirectCopy;
                return Some(Ok(*direct_copy));
            };
            self.received.add(train.packets(), train.len());
            self.current = self
                .qp
                .hca
                .link
                .encapsulation(&skb)
                .map(|encapsulation| (SkbReader::new(skb), encapsulation, train));
        }
        self.packets()
    }

    #[cold]
    fn discard(&mut self) {
        let skb = match &self.current {
            _ if self.has_taken_direct_copy() => return show_drop(&[]),
            Some((skb, _, train)) if train.len() != 0 => skb.try_clone(),
            _ => self.current.take().map(|(skb, ..)| skb.into_skb()),
        };
        if let Some(skb) = skb {
            skb.discard();
        }
    }

    fn put_back(&mut self) {
        match (self.taken, &mut self.current) {
            (Taken::Queued(offset, index), Some((_, _, train))) => {
                (train.bytes.0, train.index) = (offset, index)
            }
            _ => self.taken = Taken::Queued(0, 0),
        }
    }

    fn has_read(&self, is_wanted: impl Fn(&Header) -> bool) -> bool {
        let mut budget = LOOK_AHEAD;
        let mut holds_read = |skb: &Skb, mut train: RxTrain| {
            // In a train of longer packets, only the last can be short enough for a READ request.
            if train.packet_len != READ_PACKET_LEN {
                train.advance(train.packets().saturating_sub(1) as u16);
            }
            while train.len() != 0 && budget != 0 {
                if self.starts_with_read(skb, &train, &is_wanted) {
                    return true;
                }
                train.advance(1);
                budget = budget.saturating_sub(1);
            }
            false
        };
        let current = self.current.as_ref();
        current.is_some_and(|(skb, _, train)| holds_read(skb, *train))
            || self.inbox.any(LOOK_AHEAD, holds_read)
    }
}
