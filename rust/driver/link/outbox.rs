// SPDX-License-Identifier: GPL-2.0

//! Sending: packets are collected into a burst, which waits here if the link has no room for it.

use super::{burst::Burst, way::Way, Frames, Lone, Path};
use crate::{
    driver::{fabric::FabricWay, qp::Qp, roce::IpWay, traffic::Volume},
    proto::{
        counter::Counter,
        inject::Site,
        time::Instant,
        transport::{
            world::{Memory, SendError},
            Fault, Outbound,
        },
    },
    sys::net::{Chunk, Unsent},
};

/// How soon to try again when there was no room.
const BACKOFF_NS: u64 = 1_000_000;
/// On Ethernet, a burst that makes no progress for this long counts as lost. A dead link can look like
/// a full one, and the transport has to notice it.
const PATIENCE_NS: u64 = 200_000_000;

/// What one half of a queue pair keeps between steps in order to send. A connection clears it
/// when its path changes.
pub(in crate::driver) struct Outbox {
    way: Option<Way>,
    burst: Burst,
    /// The packets before this one have left.
    sent: u16,
    /// Probes have seen the packets before this one, which they must not count again.
    probed: u16,
    /// Since when the stack has had no room for the next. The burst then takes no more.
    refused_since: Option<Instant>,
    /// All that has left, on any path.
    pub(in crate::driver) volume: Volume,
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
            probed: 0,
            refused_since: None,
            volume: Volume::NONE,
        }
    }

    /// Forgets the way, and the packets that wait for it.
    pub(in crate::driver) fn clear(&mut self) {
        *self = Self {
            volume: self.volume,
            ..Self::new()
        };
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

    /// Hands the packets from the next one up to `end` to the link, and returns how far it has got.
    #[inline(always)]
    fn emit(&mut self, sender: &Qp, end: u16) -> Result<u16, Unsent> {
        let (way, part) = (
            self.way.as_mut().ok_or(Unsent::NoWay)?,
            self.burst.part(self.sent..end),
        );
        way.emit(sender.hca(), sender.counters(), &part)?;
        self.volume.add(part.indices().len(), part.len());
        Ok(end)
    }

    /// The same while the HCA has probes. Rules take one packet at a time.
    #[cold]
    #[inline(never)]
    fn emit_probed(&mut self, sender: &Qp, end: u16) -> Result<u16, Unsent> {
        let hca = sender.hca();
        let way = self
            .way
            .as_ref()
            .filter(|_| !hca.is_cut_off())
            .ok_or(Unsent::NoWay)?;
        let has_rules = hca.probes.has_rules_at(Site::Sent);
        let end = if has_rules {
            self.sent.saturating_add(1)
        } else {
            end
        };
        for index in self.probed.max(self.sent)..end {
            self.probed = index.saturating_add(1);
            if !has_rules && !hca.probes.is_capturing() {
                continue;
            }
            let Some(packet) = self
                .burst
                .copy(index)
                .and_then(|bytes| Lone::leaving(sender, way, index, bytes))
            else {
                hca.probes.miss();
                continue;
            };
            let len = packet.bytes.len();
            let spared = if has_rules {
                hca.probes.afflict(hca, packet)
            } else {
                Some(packet)
            };
            let Some(packet) = spared else {
                self.volume.add(1, len);
                return Ok(end);
            };
            packet.show(hca);
        }
        self.emit(sender, end)?;
        hca.probes
            .overtake(Site::Sent, |held| held.qp() == sender.number());
        Ok(end)
    }

    /// Sends as much of the burst as the link has room for, and holds the rest.
    fn dispatch(&mut self, sender: &Qp, now: Instant) {
        let packets = self.burst.packets();
        let is_lossless = matches!(self.way, Some(Way::Fabric(_)));
        while self.sent < packets {
            // Once refused it goes packet by packet, since a small qdisc may never take it whole.
            let end = match self.refused_since {
                Some(_) if !is_lossless => self.sent.saturating_add(1),
                _ => packets,
            };
            let emitted = match sender.hca().probes.exist() {
                true => self.emit_probed(sender, end),
                false => self.emit(sender, end),
            };
            self.sent = match emitted {
                Ok(end) => end,
                Err(unsent) => {
                    let since = *self.refused_since.get_or_insert(now);
                    if unsent == Unsent::NoRoom && (is_lossless || now < since.after(PATIENCE_NS)) {
                        return sender.counters().add(Counter::SendsDeferred, 1);
                    }
                    // The transport finds them lost, as if that had happened further on.
                    sender
                        .counters()
                        .add(Counter::SendErrors, (self.sent..packets).len());
                    break;
                }
            };
            self.refused_since = self.refused_since.map(|_| now);
        }
        self.burst.clear();
        (self.sent, self.probed, self.refused_since) = (0, 0, None);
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

    /// Counts packets that have left as a loan.
    pub(in crate::driver) fn count_loan(&mut self, run: &Outbound<'_>) {
        self.outbox
            .volume
            .add(run.packets as usize, run.total_len());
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
