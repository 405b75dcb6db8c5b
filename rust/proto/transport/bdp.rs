// SPDX-License-Identifier: GPL-2.0

//! The estimate of a path's bandwidth-delay product (BDP), which is the number of packets that it
//! holds while none waits in a queue. This rule is softib's own.
//!
//! One packet is timed in each round trip. As in TCP Vegas, the share of its time that exceeds the
//! shortest round trip is the share of the packets in flight that were queued.

use core::num::{NonZeroU32, NonZeroU64};

use crate::proto::{time::Instant, wire::Psn};

/// A QP with no more packets than this in flight builds no queue worth counting.
const LIGHT_LOAD: u32 = 64;
/// The first round trips give no estimate, since they may wait for a neighbour or a page.
const WARM_UP_SAMPLES: u8 = 3;
/// How long the scheduler may keep either end from its packets: one tick at HZ=250.
const STALL_NS: u32 = 4_000_000;

/// What one round trip has shown of the path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// The BDP in packets.
    pub(super) bdp: u32,
    /// The packets that the path delivers in the time of one stall, or zero under a light load.
    pub(super) per_stall: u32,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    /// The PSN after the packet that is being timed.
    end: Psn,
    sent_at: Instant,
    /// The packets that were in flight then, which are those that the round trip delivers.
    in_flight: u32,
}

#[derive(Debug, Default)]
pub(super) struct BdpEstimator {
    sample: Option<Sample>,
    shortest_ns: Option<NonZeroU32>,
    samples: u8,
}

impl BdpEstimator {
    /// Times the new packet before `end`, which asks for an answer, unless one is being timed.
    #[inline]
    pub(super) fn sent(&mut self, end: Psn, in_flight: u32, now: Instant) {
        self.sample.get_or_insert(Sample {
            end,
            sent_at: now,
            in_flight,
        });
    }

    /// Stops timing a packet that is to be resent, since its ACK could answer either copy.
    pub(super) fn cancel(&mut self) {
        self.sample = None;
    }

    /// Notes that all before `oldest` is acknowledged. Returns an estimate, if a round trip has ended.
    #[inline]
    pub(super) fn acknowledged(&mut self, oldest: Psn, now: Instant) -> Option<Estimate> {
        let sample = self.sample.take_if(|sample| !oldest.precedes(sample.end))?;
        let elapsed = u32::try_from(now.0.saturating_sub(sample.sent_at.0));
        let round_trip = NonZeroU32::new(elapsed.ok()?)?;
        // A light load measures the path afresh, which may have become longer.
        let is_loaded = sample.in_flight > LIGHT_LOAD;
        let known = self.shortest_ns.filter(|_| is_loaded);
        let shortest = known.map_or(round_trip, |known| known.min(round_trip));
        self.shortest_ns = Some(shortest);
        if self.samples < WARM_UP_SAMPLES {
            self.samples = self.samples.saturating_add(1);
            return None;
        }
        let delivered_in = |ns: u32| {
            let packets = u64::from(ns).saturating_mul(sample.in_flight.into());
            u32::try_from(packets / NonZeroU64::from(round_trip)).unwrap_or(u32::MAX)
        };
        Some(Estimate {
            bdp: delivered_in(shortest.get()),
            per_stall: if is_loaded { delivered_in(STALL_NS) } else { 0 },
        })
    }
}
