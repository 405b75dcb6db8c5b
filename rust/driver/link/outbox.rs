// SPDX-License-Identifier: GPL-2.0

//! Sending: packets are collected into a burst, which waits here if the link has no room for it.

use core::ops::Range;

use super::{Burst, Path};
use crate::{
    driver::{counters::PortCounters, fabric::FabricWay, hca::Hca, qp::Qp, roce::IpWay},
    proto::{
        counter::Counter,
        transport::{
            world::{Memory, SendError},
            Fault, Instant, Outbound,
        },
    },
    sys::net::{Chunk, Unsent},
};

/// How soon to try again when there was no room.
const BACKOFF_NS: u64 = 1_000_000;
/// On Ethernet, a burst that makes no progress for this long counts as lost. A dead link can look like
/// a full one, and the transport has to notice it.
const PATIENCE_NS: u64 = 200_000_000;

/// What all packets for one peer have in common.
enum Way {
    Ip(IpWay),
    Fabric(FabricWay),
}

/// What one half of a queue pair keeps between steps in order to send. A connection needs a new one
/// when its path changes.
pub(in crate::driver) struct Outbox {
    way: Option<Way>,
    burst: Burst,
    /// The packets before this one have left.
    sent: u16,
    /// Since when the stack has had no room for the next. The burst then takes no more.
    refused_since: Option<Instant>,
}

/// An [`Outbox`] during one step.
pub(in crate::driver) struct Transmitter<'a> {
    sender: &'a Qp,
    outbox: &'a mut Outbox,
    now: Instant,
    chunk: Option<Chunk>,
    starved: bool,
}

impl Outbox {
    pub(in crate::driver) const fn new() -> Self {
        Self {
            way: None,
            burst: Burst::new(),
            sent: 0,
            refused_since: None,
        }
    }

    /// Heads for `path`, and keeps the route if that is the same as before.
    #[inline(never)]
    fn aim(&mut self, path: &Path, sender: &Qp, dest_qp: u32) {
        let Some(ip) = &path.ip else {
            self.way = Some(Way::Fabric(FabricWay::new(path.address, sender)));
            return;
        };
        let addressing = path.address.addressing(sender.number(), dest_qp);
        if !matches!(&self.way, Some(Way::Ip(way)) if way.is(ip.exit, &addressing)) {
            self.way = Some(Way::Ip(IpWay::new(ip.exit, addressing)));
        }
    }

    /// Hands a run of packets to the link.
    fn emit(
        &mut self,
        hca: &Hca,
        counters: PortCounters<'_>,
        packets: &Range<u16>,
    ) -> Result<(), Unsent> {
        let is_multicast = match self.way.as_mut().ok_or(Unsent::NoWay)? {
            Way::Ip(way) => way
                .emit(hca, &self.burst, packets)
                .map(|()| way.is_multicast()),
            Way::Fabric(way) => way
                .emit(hca, &self.burst, packets)
                .map(|()| way.is_multicast()),
        }?;
        counters.add_sent(packets.len(), self.burst.span(packets).len());
        if is_multicast {
            counters.add(Counter::SentMulticast, packets.len());
        }
        Ok(())
    }

    /// Sends as much of the burst as the link has room for, and holds the rest.
    fn dispatch(&mut self, sender: &Qp, now: Instant) {
        let (packets, counters) = (self.burst.packets(), sender.counters());
        let is_lossless = matches!(self.way, Some(Way::Fabric(_)));
        while self.sent < packets {
            // Once refused it goes packet by packet, since a small qdisc may never take it whole.
            let end = match self.refused_since {
                Some(_) if !is_lossless => self.sent.saturating_add(1),
                _ => packets,
            };
            if let Err(unsent) = self.emit(sender.hca(), counters, &(self.sent..end)) {
                let since = *self.refused_since.get_or_insert(now);
                if unsent == Unsent::NoRoom && (is_lossless || now < since.after(PATIENCE_NS)) {
                    return counters.add(Counter::SendsDeferred, 1);
                }
                // The transport finds them lost, as if that had happened further on.
                counters.add(Counter::SendErrors, (self.sent..packets).len());
                break;
            }
            self.sent = end;
            self.refused_since = self.refused_since.map(|_| now);
        }
        self.burst.clear();
        (self.sent, self.refused_since) = (0, None);
    }
}

impl<'a> Transmitter<'a> {
    /// Starts a step, by sending what was held.
    #[inline]
    pub(in crate::driver) fn new(sender: &'a Qp, outbox: &'a mut Outbox, now: Instant) -> Self {
        if outbox.refused_since.is_some() {
            outbox.dispatch(sender, now);
        }
        Self {
            sender,
            outbox,
            now,
            chunk: None,
            starved: false,
        }
    }

    pub(in crate::driver) fn is_congested(&self) -> bool {
        self.outbox.refused_since.is_some()
    }

    /// Adds packets to the burst, and returns how many.
    pub(in crate::driver) fn send(
        &mut self,
        path: &Path,
        run: &Outbound<'_>,
        memory: &mut impl Memory,
    ) -> Result<u32, SendError> {
        let len = run.wire_len();
        // A datagram goes alone: it has a path of its own, and must not be repeated if the stack
        // refuses part of a burst.
        if run.handle.is_some() || self.outbox.burst.room_for(len) == 0 {
            self.flush();
        }
        if self.is_congested() {
            return Err(SendError::Busy);
        }
        if run.handle.is_some() || self.outbox.way.is_none() {
            self.outbox.aim(path, self.sender, run.header.dest_qp);
        }
        let mut packets = self.outbox.burst.room_for(len).min(run.packets as usize);
        let in_head = packets == 1 && self.outbox.burst.head_room(len).is_some();
        if !in_head {
            packets = packets.min(self.make_room(len));
        }

        let Outbox { way, burst, .. } = &mut *self.outbox;
        let first = burst.packets();
        let mut fill = |frames: &mut [u8]| {
            run.encode(frames, memory)?;
            if let Some(Way::Ip(way)) = way {
                way.seal(first, len, frames);
            }
            Ok::<(), Fault>(())
        };
        let written = match &mut self.chunk {
            _ if in_head => burst.head_room(len).map(fill),
            Some(chunk) => chunk.append(packets.saturating_mul(len), &mut fill),
            None => None,
        };
        written.ok_or(SendError::Busy)??;
        burst.grow(packets, len, in_head);
        Ok(packets as u32)
    }

    /// Sends the burst so far.
    #[inline]
    pub(in crate::driver) fn flush(&mut self) {
        if self.outbox.burst.packets() != 0 && !self.is_congested() {
            if let Some(chunk) = &mut self.chunk {
                self.outbox.burst.adopt(chunk);
            }
            self.outbox.dispatch(self.sender, self.now);
        }
    }

    /// Ends the step. Returns when to run again, if something has to wait for room.
    #[inline]
    pub(in crate::driver) fn finish(&mut self) -> Option<Instant> {
        self.flush();
        if let Some(chunk) = self.chunk.take() {
            self.sender.hca().registry.buffers.give_back(chunk);
        }
        (self.starved || self.is_congested()).then(|| self.now.after(BACKOFF_NS))
    }

    /// Sees to it that `chunk` has room for `len` bytes, or else is `None`. Returns for how many times
    /// that.
    fn make_room(&mut self, len: usize) -> usize {
        let buffers = &self.sender.hca().registry.buffers;
        if let Some(mut full) = self.chunk.take_if(|chunk| chunk.room() < len) {
            self.outbox.burst.adopt(&mut full);
            buffers.give_back(full);
        }
        if self.chunk.is_none() {
            self.chunk = buffers.take(len);
        }
        let Some(chunk) = &self.chunk else {
            self.starved = true;
            self.sender.counters().add(Counter::SendsDeferred, 1);
            return 0;
        };
        chunk.room().checked_div(len).unwrap_or(0)
    }
}
