// SPDX-License-Identifier: GPL-2.0

//! The PSN window: which request packets are unacknowledged, and whether more may follow.

use super::bdp::{BdpEstimator, Estimate};
use crate::proto::{
    time::Instant,
    wire::{psn_compare, Psn},
};

/// The window of a new QP, and of any on a short and slow path. A READ counts the responses that it asks
/// for.
pub const BASE_WINDOW: u32 = 256;
/// The most packets that are ever unacknowledged.
pub const MAX_WINDOW: u32 = 8192;
/// The packets that may be in flight beyond the path's BDP, whose estimate includes those that one
/// ACK or READ covers. So they fit a queue that holds the base window.
const QUEUED: u32 = BASE_WINDOW - MAX_READ_PACKETS;
/// The most packets that may be queued instead, on a path so fast that it would drain while one end
/// waits for a CPU.
const MOST_QUEUED: u32 = 2 * BASE_WINDOW;
/// The estimates for which a large window has no headroom after its first loss. Each further loss
/// doubles them, up to the second number.
const CAUTIOUS_ESTIMATES: (u16, u16) = (64, 4096);
/// The most response packets that one READ request asks for. A longer READ is split, so that two
/// requests fit the window.
pub const MAX_READ_PACKETS: u32 = BASE_WINDOW / 2;

const MIN_WINDOW: u32 = 8;
/// After a loss, the window grows by one packet each time that this many packets are acknowledged.
const ACKS_PER_GROWTH: u32 = 8;
/// An ACK is requested this many times in a window, so that the window reopens before it is used
/// up.
const ACKS_PER_WINDOW: u32 = 4;

/// The PSNs in flight. In PSN order, `oldest <= next <= fresh <= oldest + MAX_WINDOW`.
#[derive(Debug)]
pub(super) struct PsnWindow {
    /// The first packet that is not acknowledged.
    oldest: Psn,
    /// The packet to send next.
    next: Psn,
    /// The first packet that has never been sent.
    fresh: Psn,
    /// The window's size, times [`ACKS_PER_GROWTH`]. Go-back-N wastes all that was sent after a
    /// loss, so each loss at least halves the size.
    scaled_size: u32,
    /// The size at which the window keeps the path full.
    full_size: u32,
    bdp: BdpEstimator,
    /// A CNP or a marked response has come since the last loss.
    is_congested: bool,
    /// The [`CAUTIOUS_ESTIMATES`] that are left, and those for the next loss.
    caution: u16,
    next_caution: u16,
    sent_since_ack_request: u32,
}

impl PsnWindow {
    pub(super) fn new(start: Psn) -> Self {
        Self {
            oldest: start,
            next: start,
            fresh: start,
            scaled_size: BASE_WINDOW * ACKS_PER_GROWTH,
            full_size: BASE_WINDOW,
            bdp: BdpEstimator::default(),
            is_congested: false,
            caution: 0,
            next_caution: CAUTIOUS_ESTIMATES.0,
            sent_since_ack_request: 0,
        }
    }

    pub(super) fn oldest(&self) -> Psn {
        self.oldest
    }

    pub(super) fn next(&self) -> Psn {
        self.next
    }

    pub(super) fn is_empty(&self) -> bool {
        self.oldest == self.fresh
    }

    /// Returns whether `psn` has been sent and not acknowledged.
    pub(super) fn contains(&self, psn: Psn) -> bool {
        psn_compare(psn, self.oldest).is_ge() && psn_compare(psn, self.fresh).is_lt()
    }

    /// Returns whether a request that takes `packets` PSNs may be sent. With nothing in flight any
    /// request may, or a shrunken window could never pass a READ.
    pub(super) fn admits(&self, packets: u32) -> bool {
        let limit = self.oldest.plus(self.size());
        self.next == self.oldest || psn_compare(self.next.plus(packets), limit).is_le()
    }

    /// Returns the unacknowledged packets that have been sent since the last rewind.
    pub(super) fn in_flight(&self) -> u32 {
        self.next.since(self.oldest)
    }

    /// Returns how many more packets may be sent.
    pub(super) fn room(&self) -> u32 {
        self.size().saturating_sub(self.in_flight())
    }

    /// Returns how many packets may follow before one must set the AckReq bit, even in the middle
    /// of a message.
    pub(super) fn until_ack_request(&self) -> u32 {
        (self.size().min(BASE_WINDOW) / ACKS_PER_WINDOW)
            .saturating_sub(self.sent_since_ack_request.saturating_add(1))
    }

    pub(super) fn sent(&mut self, packets: u32, ack_requested: bool, now: Instant) {
        self.next = self.next.plus(packets);
        if self.fresh.precedes(self.next) {
            self.fresh = self.next;
            if ack_requested {
                self.bdp.sent(self.next, self.in_flight(), now);
            }
        }
        self.sent_since_ack_request = match ack_requested {
            true => 0,
            false => self.sent_since_ack_request.saturating_add(packets),
        };
    }

    /// Acknowledges the oldest `packets`. Any of them that waited to be resent are skipped.
    pub(super) fn acknowledged(&mut self, packets: u32, now: Instant) {
        self.oldest = self.oldest.plus(packets);
        if self.next.precedes(self.oldest) {
            self.next = self.oldest;
        }
        let mut grown = self.scaled_size.saturating_add(packets);
        if let Some(estimate) = self.bdp.acknowledged(self.oldest, now) {
            // A window that has recovered from its last loss follows the path at once.
            if self.size() == self.full_size {
                grown = u32::MAX;
            }
            self.follow(estimate);
        }
        self.scaled_size = grown.min(self.full_size.saturating_mul(ACKS_PER_GROWTH));
    }

    /// Sets the full size for the path.
    ///
    /// Jitter looks like a queue, and would keep the window small. So a long path has half as much
    /// again for headroom, and a fast one enough to last through a stall, unless a loss has shown
    /// that its queues may be too short.
    fn follow(&mut self, Estimate { bdp, per_stall }: Estimate) {
        let headroom = match self.caution {
            0 => (bdp.saturating_sub(BASE_WINDOW) / 2)
                .max(per_stall.min(MOST_QUEUED).saturating_sub(QUEUED)),
            _ => 0,
        };
        self.caution = self.caution.saturating_sub(1);
        let wanted = bdp.saturating_add(headroom).saturating_add(QUEUED);
        self.full_size = wanted.clamp(BASE_WINDOW, MAX_WINDOW);
    }

    /// Goes back to the oldest unacknowledged PSN, to resend from there.
    pub(super) fn rewind(&mut self) {
        self.next = self.oldest;
        self.sent_since_ack_request = 0;
        self.bdp.cancel();
    }

    pub(super) fn halve(&mut self) {
        self.scaled_size = (self.scaled_size / 2).max(MIN_WINDOW * ACKS_PER_GROWTH);
    }

    pub(super) fn note_congestion(&mut self) {
        self.is_congested = true;
    }

    /// Shrinks the window after a loss. If the network has marked packets first, then a queue is
    /// full, and half of the window would be lost again.
    pub(super) fn lost(&mut self) {
        if self.size() > BASE_WINDOW && self.caution == 0 {
            self.caution = self.next_caution;
            self.next_caution = self.caution.saturating_mul(2).min(CAUTIOUS_ESTIMATES.1);
        }
        if core::mem::take(&mut self.is_congested) {
            self.scaled_size /= 4;
        }
        self.halve();
    }

    /// Returns whether the window has yet to regrow after a loss.
    pub(super) fn is_shrunken(&self) -> bool {
        self.size() < self.full_size
    }

    /// Forgets the packets in flight, whose WQEs have been flushed.
    pub(super) fn abandon(&mut self) {
        *self = Self::new(self.fresh);
    }

    pub(super) fn size(&self) -> u32 {
        self.scaled_size / ACKS_PER_GROWTH
    }
}
