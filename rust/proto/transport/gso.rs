// SPDX-License-Identifier: GPL-2.0

//! Decides whether a connection's packets may share a GSO buffer.
//!
//! The ICRC covers the IPv4 identification, which has to count up from segment to segment. Some
//! NICs repeat the first one instead, and then only the first packet of each buffer is accepted. No
//! sender can ask what the NICs on its route do, so a connection falls back to single packets when
//! its losses look like that, and tries GSO again at growing intervals.

/// The packets that a new connection risks in GSO buffers before any has been acknowledged.
const FIRST_ALLOWANCE: i32 = 64;
/// GSO is known to work once the allowance has grown to this.
const PROVEN: i32 = 1024;
/// The packets that are sent without GSO after the first failure. Each further failure multiplies
/// them by eight.
const FIRST_PENALTY: i32 = 256;
const MAX_FAILURES: u8 = 4;
/// The number of failures in a row from which they are counted in `gso_failures`.
const FAILURES_TO_REPORT: u8 = 3;

/// How a sender has learnt that it must resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    /// A sequence NAK or a gap in the responses has shown the loss.
    Gap,
    /// An ACK is later than the recent ones were.
    Overdue,
    /// The ACK timer has expired.
    Timeout,
    /// The peer has repeated a READ request. That does not tell how it missed the responses.
    RepeatedRead,
}

/// How far one direction of a connection trusts segmentation offload.
#[derive(Debug)]
pub(super) struct GsoTrust {
    /// GSO is used while fewer packets than this are in flight. Each delivered packet adds one.
    allowance: i32,
    /// Times in a row that GSO buffers were lost, while the single packets between them were not.
    failures: u8,
}

impl GsoTrust {
    pub(super) const fn new() -> Self {
        Self {
            allowance: FIRST_ALLOWANCE,
            failures: 0,
        }
    }

    /// Returns whether the next packets may share a buffer, while `in_flight` others are
    /// unacknowledged.
    pub(super) fn allows(&self, in_flight: u32) -> bool {
        self.allowance == PROVEN || i64::from(in_flight) < i64::from(self.allowance)
    }

    /// Notes that `packets` have reached the peer.
    pub(super) fn delivered(&mut self, packets: u32) {
        self.allowance = self.allowance.saturating_add_unsigned(packets).min(PROVEN);
        if self.allowance == PROVEN {
            self.failures = 0;
        }
    }

    /// Notes a loss, and returns whether segmentation offload is evidently its cause.
    pub(super) fn lost(&mut self, loss: Loss) -> bool {
        if !self.allows(0) {
            // A network that loses single packets too has no need of another explanation.
            match loss {
                Loss::Gap => *self = Self::new(),
                // One lost GSO buffer makes the peer repeat each READ that it has outstanding.
                Loss::RepeatedRead => self.failures = 0,
                Loss::Overdue | Loss::Timeout => {}
            }
            return false;
        }
        // A faulty offload lets one packet through from each loss to the next.
        if matches!(loss, Loss::Gap | Loss::Overdue) && self.allowance > FIRST_ALLOWANCE + 1 {
            self.allowance = FIRST_ALLOWANCE;
            return false;
        }
        self.allowance = (-FIRST_PENALTY).wrapping_shl(self.failures.saturating_mul(3).into());
        self.failures = self.failures.saturating_add(1).min(MAX_FAILURES);
        self.failures >= FAILURES_TO_REPORT
    }
}
