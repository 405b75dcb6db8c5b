// SPDX-License-Identifier: GPL-2.0

//! Sending: packets are collected into a burst, which waits here if the stack has no room for it.

use core::ops::Range;

use kernel::sync::rcu;

use super::{burst::Burst, path::Exit, receive, Path};
use crate::{
    driver::hca::Hca,
    proto::{
        counter::Counter,
        transport::{
            world::{Memory, SendError},
            Fault, Instant, Outbound,
        },
        wire::{Addressing, Envelope, Icrc},
    },
    sys::{
        crc::KernelCrc,
        net::{Chunk, Route, Unsent},
    },
};

/// How soon to try again when there was no room.
const BACKOFF_NS: u64 = 1_000_000;
/// A burst that makes no progress for this long counts as lost. A dead link can look like a full
/// one, and the transport has to notice it.
const PATIENCE_NS: u64 = 200_000_000;

/// What all packets for one peer have in common.
struct Way {
    exit: Exit,
    addressing: Addressing,
    envelope: Envelope,
    is_multicast: bool,
    route: Option<Route>,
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
    hca: &'a Hca,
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
    fn aim(&mut self, path: &Path, source_qp: u32, dest_qp: u32) {
        let (exit, addressing) = (path.exit, path.address.addressing(source_qp, dest_qp));
        if self
            .way
            .as_ref()
            .is_none_or(|way| way.exit != exit || way.addressing != addressing)
        {
            self.way = Some(Way {
                exit,
                addressing,
                envelope: Envelope::new(&addressing),
                is_multicast: addressing.destination.to_canonical().is_multicast(),
                route: None,
            });
        }
    }

    /// Hands a run of packets to the network, or to a local HCA.
    fn emit(&mut self, hca: &Hca, packets: &Range<u16>) -> Result<(), Unsent> {
        let way = self.way.as_mut().ok_or(Unsent::NoWay)?;
        let skb = self
            .burst
            .skb(&way.envelope, packets)
            .ok_or(Unsent::NoRoom)?;
        let rcu = rcu::read_lock();
        match way.exit {
            Exit::Local { vlan, .. } => {
                if let Some(peer) = way.exit.local_peer(hca, &rcu) {
                    receive::from_host(peer, vlan, skb);
                }
            }
            Exit::Interface(index) => {
                if !way
                    .route
                    .as_ref()
                    .is_some_and(|route| route.is_current(&rcu))
                {
                    way.route = Route::find(&hca.netdev, index, &way.addressing).ok();
                }
                way.route
                    .as_ref()
                    .ok_or(Unsent::NoWay)?
                    .send(&hca.netdev, skb, &rcu)?;
            }
        }
        hca.counters
            .add_sent(packets.len(), self.burst.span(packets).len());
        if way.is_multicast {
            hca.counters.add(Counter::SentMulticast, packets.len());
        }
        Ok(())
    }

    /// Sends as much of the burst as the stack has room for, and holds the rest.
    fn dispatch(&mut self, hca: &Hca, now: Instant) {
        let packets = self.burst.packets();
        while self.sent < packets {
            // Once refused it goes packet by packet, since a small queue may never take it whole.
            let end = self
                .refused_since
                .map_or(packets, |_| self.sent.saturating_add(1));
            if let Err(unsent) = self.emit(hca, &(self.sent..end)) {
                let since = *self.refused_since.get_or_insert(now);
                if unsent == Unsent::NoRoom && now < since.after(PATIENCE_NS) {
                    return hca.counters.add(Counter::SendsDeferred, 1);
                }
                // The transport finds them lost, as if that had happened further on.
                hca.counters
                    .add(Counter::SendErrors, (self.sent..packets).len());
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
    pub(in crate::driver) fn new(hca: &'a Hca, outbox: &'a mut Outbox, now: Instant) -> Self {
        if outbox.refused_since.is_some() {
            outbox.dispatch(hca, now);
        }
        Self {
            hca,
            outbox,
            now,
            chunk: None,
            starved: false,
        }
    }

    pub(in crate::driver) fn is_congested(&self) -> bool {
        self.outbox.refused_since.is_some()
    }

    /// Adds packets from queue pair `source_qp` to the burst, and returns how many.
    pub(in crate::driver) fn send(
        &mut self,
        path: &Path,
        source_qp: u32,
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
            self.outbox.aim(path, source_qp, run.header.dest_qp);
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
            if let Some(Way {
                exit: Exit::Interface(_),
                envelope,
                ..
            }) = way
            {
                Icrc::new(envelope, len).seal(first, frames, &mut KernelCrc::default());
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
            self.outbox.dispatch(self.hca, self.now);
        }
    }

    /// Ends the step. Returns when to run again, if something has to wait for room.
    #[inline]
    pub(in crate::driver) fn finish(&mut self) -> Option<Instant> {
        self.flush();
        if let Some(chunk) = self.chunk.take() {
            self.hca.registry.buffers.give_back(chunk);
        }
        (self.starved || self.is_congested()).then(|| self.now.after(BACKOFF_NS))
    }

    /// Sees to it that `chunk` has room for `len` bytes, or else is `None`. Returns for how many times
    /// that.
    fn make_room(&mut self, len: usize) -> usize {
        let buffers = &self.hca.registry.buffers;
        if let Some(mut full) = self.chunk.take_if(|chunk| chunk.room() < len) {
            self.outbox.burst.adopt(&mut full);
            buffers.give_back(full);
        }
        if self.chunk.is_none() {
            self.chunk = buffers.take(len);
        }
        let Some(chunk) = &self.chunk else {
            self.starved = true;
            self.hca.counters.add(Counter::SendsDeferred, 1);
            return 0;
        };
        chunk.room().checked_div(len).unwrap_or(0)
    }
}
