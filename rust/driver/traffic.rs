// SPDX-License-Identifier: GPL-2.0

//! What a QP or a whole HCA has carried, as `softibctl top` shows it.

use kernel::sync::atomic::{Atomic, Relaxed};

use super::counters::Counters;
use crate::{proto::counter::Counter, sys::uapi};

const RETRANSMISSIONS: [Counter; 2] = [Counter::Retries, Counter::EarlyResends];
const NAKS_SENT: [Counter; 2] = [Counter::RnrNaksSent, Counter::SequenceNaksSent];
const NAKS_RECEIVED: [Counter; 2] = [Counter::RnrNaksReceived, Counter::SequenceNaksReceived];

/// The packets and bytes that have passed in one direction.
#[derive(Clone, Copy, Default)]
pub(super) struct TrafficCount {
    packets: u64,
    bytes: u64,
}

/// A QP's retransmissions and NAKs.
pub(super) struct ErrorCounts {
    retransmissions: Atomic<u64>,
    naks_sent: Atomic<u64>,
    naks_received: Atomic<u64>,
}

impl TrafficCount {
    #[inline]
    pub(super) fn add(&mut self, packets: usize, bytes: usize) {
        self.packets = self.packets.wrapping_add(packets as u64);
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }

    pub(super) fn packets(&self) -> u64 {
        self.packets
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn subtract(&mut self, packets: usize, bytes: usize) {
        self.packets = self.packets.wrapping_sub(packets as u64);
        self.bytes = self.bytes.wrapping_sub(bytes as u64);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.add(other.packets as usize, other.bytes as usize);
    }
}

impl ErrorCounts {
    pub(super) const fn new() -> Self {
        Self {
            retransmissions: Atomic::new(0),
            naks_sent: Atomic::new(0),
            naks_received: Atomic::new(0),
        }
    }

    /// Adds one to the count that `counter` belongs to, if there is one.
    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        for (counters, value) in [
            (RETRANSMISSIONS, &self.retransmissions),
            (NAKS_SENT, &self.naks_sent),
            (NAKS_RECEIVED, &self.naks_received),
        ] {
            if counters.contains(&counter) {
                value.add(1, Relaxed);
            }
        }
    }
}

/// Returns the traffic of a QP.
pub(super) fn of_qp(
    sent: TrafficCount,
    received: TrafficCount,
    errors: &ErrorCounts,
) -> uapi::Traffic {
    uapi::Traffic {
        sent_packets: sent.packets,
        sent_bytes: sent.bytes,
        received_packets: received.packets,
        received_bytes: received.bytes,
        retransmissions: errors.retransmissions.load(Relaxed),
        naks_sent: errors.naks_sent.load(Relaxed),
        naks_received: errors.naks_received.load(Relaxed),
    }
}

/// Returns the traffic of all `ports` of an HCA.
pub(super) fn total(all: &Counters, ports: u8) -> uapi::Traffic {
    let sum = |counters: &[Counter]| {
        let of_port = |port| {
            counters
                .iter()
                .map(move |&counter| all.read(port, counter as usize))
        };
        (1..=ports).flat_map(of_port).fold(0, u64::wrapping_add)
    };
    uapi::Traffic {
        sent_packets: sum(&[Counter::SentPackets]),
        sent_bytes: sum(&[Counter::SentBytes]),
        received_packets: sum(&[Counter::ReceivedPackets]),
        received_bytes: sum(&[Counter::ReceivedBytes]),
        retransmissions: sum(&RETRANSMISSIONS),
        naks_sent: sum(&NAKS_SENT),
        naks_received: sum(&NAKS_RECEIVED),
    }
}
