// SPDX-License-Identifier: GPL-2.0

//! Sending: packets are collected into a burst, which leaves as one GSO buffer.

use core::ops::Range;

use kernel::sync::rcu;

use super::{path::Exit, receive, Path};
use crate::{
    driver::hca::Hca,
    proto::{
        counter::Counter,
        transport::{
            world::{Memory, SendError},
            Fault, Instant, Outbound,
        },
        wire::{Addressing, Envelope},
    },
    sys::{
        crc::KernelCrc,
        net::{Chunk, Fragment, Route, Skb, SkbBuilder, Unsent},
    },
};

/// What fits one IP packet of either version, and one default GSO buffer with a link header.
const MAX_BURST_LEN: usize = 65_536 - 128;
/// Below every kernel's `UDP_MAX_SEGMENTS`.
const MAX_BURST_PACKETS: u16 = 64;
const MAX_FRAGMENTS: usize = 4;

/// How soon to try again when there was no room.
const BACKOFF_NS: u64 = 1_000_000;
/// A burst that makes no progress for this long counts as lost. A dead link can look like a full
/// one, and the transport has to notice it.
const PATIENCE_NS: u64 = 200_000_000;

/// Packets of one length, of which the last may be shorter.
struct Burst {
    exit: Exit,
    addressing: Addressing,
    envelope: Envelope,
    fragments: [Option<Fragment>; MAX_FRAGMENTS],
    packet_len: usize,
    packets: u16,
    len: usize,
    /// The packets before this one have left.
    sent: u16,
    /// Since when the stack has had no room for the next packet.
    refused_since: Option<Instant>,
}

/// What one half of a queue pair keeps between steps in order to send.
#[derive(Default)]
pub(in crate::driver) struct Outbox {
    /// A burst that the stack refused, which has to go before anything else.
    held: Option<Burst>,
    route: Option<(Exit, Addressing, Route)>,
}

/// An [`Outbox`] during one step.
pub(in crate::driver) struct Transmitter<'a> {
    hca: &'a Hca,
    outbox: &'a mut Outbox,
    now: Instant,
    open: Option<Burst>,
    chunk: Option<Chunk>,
    starved: bool,
}

impl Burst {
    fn new(exit: Exit, addressing: Addressing, packet_len: usize) -> Self {
        Self {
            exit,
            addressing,
            envelope: Envelope::new(&addressing),
            fragments: [const { None }; MAX_FRAGMENTS],
            packet_len,
            packets: 0,
            len: 0,
            sent: 0,
            refused_since: None,
        }
    }

    /// Whether a packet of `len` bytes may follow, in the same chunk or in a new one.
    fn takes(&self, len: usize) -> bool {
        self.len == self.offset_of(self.packets)
            && len <= self.packet_len
            && self.packets < MAX_BURST_PACKETS
            && self.len.saturating_add(len) <= MAX_BURST_LEN
            && self.fragments.iter().filter(|slot| slot.is_none()).count() >= 2
    }

    fn offset_of(&self, packet: u16) -> usize {
        self.packet_len.saturating_mul(packet.into())
    }

    /// Takes over the packets that were written to `chunk`.
    fn adopt(&mut self, chunk: &mut Chunk) {
        if let Some(free) = self.fragments.iter_mut().find(|slot| slot.is_none()) {
            *free = chunk.share();
        }
    }

    /// The bytes that a run of packets takes.
    fn span(&self, packets: &Range<u16>) -> Range<usize> {
        self.offset_of(packets.start)..self.offset_of(packets.end).min(self.len)
    }

    /// A buffer that refers to a run of the packets.
    fn skb(&self, packets: &Range<u16>) -> Option<Skb> {
        let mut span = self.span(packets);
        let mut skb = SkbBuilder::new(self.envelope.segment(packets.start, span.len()))?;
        for fragment in self.fragments.iter().flatten() {
            let within = span.start..span.end.min(fragment.len());
            if !within.is_empty() {
                skb.append(fragment, within)?;
            }
            span =
                span.start.saturating_sub(fragment.len())..span.end.saturating_sub(fragment.len());
        }
        skb.finish(self.packet_len as u16)
    }
}

impl Outbox {
    /// Hands a run of packets to the network, or to a local HCA.
    fn emit(&mut self, hca: &Hca, burst: &Burst, packets: &Range<u16>) -> Result<(), Unsent> {
        let skb = burst.skb(packets).ok_or(Unsent::NoRoom)?;
        match burst.exit {
            Exit::Local { hca: id, vlan } => {
                if let Some(peer) = hca
                    .registry
                    .hcas(&rcu::read_lock())
                    .find(|peer| peer.id == id)
                {
                    receive::from_host(peer, vlan, skb);
                }
            }
            Exit::Interface(index) => {
                let usable = |(exit, addressing, route): &(Exit, Addressing, Route)| {
                    *exit == burst.exit && *addressing == burst.addressing && route.is_current()
                };
                if !self.route.as_ref().is_some_and(usable) {
                    let route = Route::find(&hca.netdev, index, &burst.addressing);
                    self.route = route
                        .ok()
                        .map(|route| (burst.exit, burst.addressing, route));
                }
                let (_, _, route) = self.route.as_ref().ok_or(Unsent::NoWay)?;
                route.send(&hca.netdev, skb)?;
            }
        }
        hca.counters.add(Counter::SentPackets, packets.len());
        if burst.addressing.destination.to_canonical().is_multicast() {
            hca.counters.add(Counter::SentMulticast, packets.len());
        }
        hca.counters
            .add(Counter::SentBytes, burst.span(packets).len());
        Ok(())
    }

    /// Sends as much of `burst` as the stack has room for, and holds the rest.
    fn dispatch(&mut self, hca: &Hca, mut burst: Burst, now: Instant) {
        while burst.sent < burst.packets {
            // Once refused it goes packet by packet, since a small queue may never take it whole.
            let end = burst
                .refused_since
                .map_or(burst.packets, |_| burst.sent.saturating_add(1));
            if let Err(unsent) = self.emit(hca, &burst, &(burst.sent..end)) {
                let since = *burst.refused_since.get_or_insert(now);
                if unsent == Unsent::NoRoom && now < since.after(PATIENCE_NS) {
                    hca.counters.add(Counter::SendsDeferred, 1);
                    self.held = Some(burst);
                } else {
                    // The transport finds them lost, as if that had happened further on.
                    hca.counters
                        .add(Counter::SendErrors, (burst.sent..burst.packets).len());
                }
                return;
            }
            burst.sent = end;
            burst.refused_since = burst.refused_since.map(|_| now);
        }
    }
}

impl<'a> Transmitter<'a> {
    /// Starts a step, by sending what was held.
    pub(in crate::driver) fn new(hca: &'a Hca, outbox: &'a mut Outbox, now: Instant) -> Self {
        if let Some(burst) = outbox.held.take() {
            outbox.dispatch(hca, burst, now);
        }
        Self {
            hca,
            outbox,
            now,
            open: None,
            chunk: None,
            starved: false,
        }
    }

    pub(in crate::driver) fn is_congested(&self) -> bool {
        self.outbox.held.is_some()
    }

    /// Adds a packet from queue pair `source_qp` to the burst.
    pub(in crate::driver) fn send(
        &mut self,
        path: &Path,
        source_qp: u32,
        packet: &Outbound<'_>,
        memory: &mut impl Memory,
    ) -> Result<(), SendError> {
        let len = packet.wire_len();
        // A datagram goes alone: it has a path of its own, and must not be repeated if the stack
        // refuses part of a burst.
        if packet.handle.is_some() || self.open.as_ref().is_some_and(|burst| !burst.takes(len)) {
            self.flush();
        }
        if self.is_congested() {
            return Err(SendError::Busy);
        }
        self.make_room(len);
        let chunk = self.chunk.as_mut().ok_or(SendError::Busy)?;
        let burst = self.open.get_or_insert_with(|| {
            Burst::new(
                path.exit,
                path.address.addressing(source_qp, packet.header.dest_qp),
                len,
            )
        });

        let written = chunk.append(len, |frame| {
            packet.encode(frame, memory)?;
            if matches!(burst.exit, Exit::Interface(_)) {
                burst
                    .envelope
                    .segment(burst.packets, len)
                    .seal::<KernelCrc>(frame);
            }
            Ok(())
        });
        written
            .ok_or(SendError::Busy)?
            .map_err(|fault: Fault| SendError::from(fault))?;
        burst.packets = burst.packets.saturating_add(1);
        burst.len = burst.len.saturating_add(len);
        Ok(())
    }

    /// Ends the step. Returns when to run again, if something has to wait for room.
    pub(in crate::driver) fn finish(mut self) -> Option<Instant> {
        self.flush();
        if let Some(chunk) = self.chunk.take() {
            self.hca.registry.buffers.give_back(chunk);
        }
        (self.starved || self.is_congested()).then(|| self.now.after(BACKOFF_NS))
    }

    /// Sees to it that `chunk` has room for `len` bytes, or else is `None`.
    fn make_room(&mut self, len: usize) {
        let buffers = &self.hca.registry.buffers;
        if let Some(mut full) = self.chunk.take_if(|chunk| chunk.room() < len) {
            if let Some(burst) = &mut self.open {
                burst.adopt(&mut full);
            }
            buffers.give_back(full);
        }
        if self.chunk.is_none() {
            self.chunk = buffers.take(len);
        }
        if self.chunk.is_none() {
            self.starved = true;
            self.hca.counters.add(Counter::SendsDeferred, 1);
        }
    }

    fn flush(&mut self) {
        if let Some(mut burst) = self.open.take() {
            if let Some(chunk) = &mut self.chunk {
                burst.adopt(chunk);
            }
            self.outbox.dispatch(self.hca, burst, self.now);
        }
    }
}
