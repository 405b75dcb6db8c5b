// SPDX-License-Identifier: GPL-2.0

//! Early resends on a network that has been losing packets. This rule is softib's own.
//!
//! No NAK reports the loss of the last packets, of a NAK, or of a packet that was resent. The ACK
//! timer finds these losses, but only after thousands of round trips.

use crate::proto::time::Instant;

const MIN_WAIT_NS: u64 = 1_000_000;

/// Tracks how long ACKs have been taking, and so when the next one is overdue.
#[derive(Debug, Default)]
pub(super) struct EarlyResend {
    /// The peer has reported a loss, and since then there has been neither an ACK timeout nor a
    /// sign of congestion, and the window has not regrown.
    pub(super) enabled: bool,
    /// The longest of the recent waits for progress, in nanoseconds.
    longest: u64,
    /// When the present wait began, or `None` if it cannot end in an early resend.
    since: Option<Instant>,
}

impl EarlyResend {
    /// Gives up early resends until the peer reports another loss.
    pub(super) fn disable(&mut self) {
        (self.enabled, self.since) = (false, None);
    }

    /// Begins a wait for an ACK.
    pub(super) fn arm(&mut self, now: Instant) {
        self.since = self.enabled.then_some(now);
    }

    /// Ends the present wait because an ACK has come.
    pub(super) fn answered(&mut self, now: Instant) {
        // One ACK may complete several WQEs, and counts only once.
        if let Some(since) = self.since.take().filter(|&since| since < now) {
            let faded = self.longest.saturating_sub(self.longest / 8);
            self.longest = faded.max(now.0.saturating_sub(since.0));
        }
    }

    /// Ends the present wait with a resend. The wait may have been too short, so the next is
    /// longer.
    pub(super) fn expired(&mut self) {
        self.since = None;
        self.longest = self.wait().saturating_sub(self.wait() / 4);
    }

    /// Returns whether the present wait had begun at `time`.
    pub(super) fn includes(&self, time: Instant) -> bool {
        self.since.is_some_and(|since| since <= time)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.since.map(|since| since.after(self.wait()))
    }

    fn wait(&self) -> u64 {
        self.longest.saturating_mul(2).max(MIN_WAIT_NS)
    }
}
