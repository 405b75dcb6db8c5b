// SPDX-License-Identifier: GPL-2.0

//! The pacer, which spreads a QP's packets over time so that they keep to a rate.
//!
//! Requests and READ responses share the rate. Each books one slot of the QP's time after another,
//! so that neither can starve the other, and sends the packets of a slot when that begins.

use crate::proto::time::Instant;

/// A slot is the time for this many bytes, within [`MIN_SLOT_NS`] and [`MAX_SLOT_NS`]. A timer for
/// each packet would cost more than the packet.
const SLOT_BYTES: u64 = 4096;
const MIN_SLOT_NS: u64 = 50_000;
const MAX_SLOT_NS: u64 = 3_000_000;
/// A sender that is late may make up for this many slots.
const LATE_SLOTS: u64 = 4;

/// The packets of one side of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// The requester's packets.
    Requests,
    /// The responder's READ responses.
    Responses,
}

/// The permission to send some packets of one length now.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// The most packets, which is not zero.
    pub packets: u32,
    stream: Stream,
    packet_ns: u64,
}

#[derive(Debug, Default)]
struct Slot {
    start: Instant,
    unused_ns: u64,
}

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// The end of the last slot that was booked.
    booked_until: Instant,
    requests: Slot,
    responses: Slot,
}

impl Permit {
    pub(super) fn unlimited(stream: Stream) -> Self {
        Self {
            packets: u32::MAX,
            stream,
            packet_ns: 0,
        }
    }
}

impl Pacer {
    pub(super) fn admit(
        &mut self,
        stream: Stream,
        len: usize,
        rate: u64,
        now: Instant,
    ) -> Result<Permit, Instant> {
        let packet_ns = time_for(len as u64, rate);
        if self.slot(stream).unused_ns < packet_ns {
            let usual_ns = time_for(SLOT_BYTES, rate).clamp(MIN_SLOT_NS, MAX_SLOT_NS);
            let slot_ns = usual_ns.max(packet_ns);
            let earliest = now.0.saturating_sub(usual_ns.saturating_mul(LATE_SLOTS));
            let start = self.booked_until.max(Instant(earliest));
            self.booked_until = start.after(slot_ns);
            let slot = self.slot(stream);
            (slot.start, slot.unused_ns) = (start, slot.unused_ns.saturating_add(slot_ns));
        }
        let slot = self.slot(stream);
        if now < slot.start {
            return Err(slot.start);
        }
        let packets = slot.unused_ns.checked_div(packet_ns).unwrap_or(u64::MAX);
        Ok(Permit {
            packets: packets.try_into().unwrap_or(u32::MAX),
            stream,
            packet_ns,
        })
    }

    pub(super) fn spend(&mut self, permit: Permit, packets: u32) {
        let used_ns = permit.packet_ns.saturating_mul(packets.into());
        let slot = self.slot(permit.stream);
        slot.unused_ns = slot.unused_ns.saturating_sub(used_ns);
    }

    fn slot(&mut self, stream: Stream) -> &mut Slot {
        match stream {
            Stream::Requests => &mut self.requests,
            Stream::Responses => &mut self.responses,
        }
    }
}

/// Returns the nanoseconds that it takes to send `bytes` at `rate`.
fn time_for(bytes: u64, rate: u64) -> u64 {
    let scaled = bytes.saturating_mul(8_000_000_000);
    scaled.checked_div(rate).unwrap_or(scaled)
}
