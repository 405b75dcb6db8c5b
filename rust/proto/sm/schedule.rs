// SPDX-License-Identifier: GPL-2.0

//! When the embedded SM sweeps and polls. These rules are softib's own, and there is no periodic
//! sweep.

use super::Sweep;
use crate::proto::{fabric::Changes, time::Instant};

/// The quiet time for each end port. A series of changes is over once there has been none for about
/// as long as a sweep takes. That is estimated from the size of the fabric, because the last
/// sweep's own time would include the timeout of any lost SMP.
const QUIET_NS_PER_END_PORT: u64 = 500_000;
/// The least and the greatest quiet time.
const QUIET_NS: (u64, u64) = (5_000_000, 200_000_000);
/// The longest that a series of changes can put off a sweep.
const MAX_DEFERRAL_NS: u64 = 1_000_000_000;
/// The delay before an incomplete sweep is repeated, which doubles with each repeat.
const REPEAT_NS: u64 = 100_000_000;
/// The most repeats of an incomplete sweep. After that, only a change brings another sweep.
const MAX_REPEATS: u32 = 8;
/// The time between two polls of a subnet that reaches another kernel's SM.
const POLL_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Schedule {
    pub(super) last: Sweep,
    incomplete_in_a_row: u32,
    /// When the last poll ended.
    pub(super) polled: Instant,
}

impl Schedule {
    pub(super) fn due(&self, changes: Option<Changes>, end_ports: usize) -> Option<Instant> {
        let quiet = QUIET_NS_PER_END_PORT
            .saturating_mul(end_ports as u64)
            .clamp(QUIET_NS.0, QUIET_NS.1);
        let settled = changes
            .map(|Changes { first, last }| last.after(quiet).min(first.after(MAX_DEFERRAL_NS)));
        let repeats = self
            .incomplete_in_a_row
            .checked_sub(1)
            .filter(|&repeats| repeats < MAX_REPEATS);
        settled.or(repeats.map(|repeats| self.last.end.after(REPEAT_NS << repeats)))
    }

    pub(super) fn poll_due(&self) -> Instant {
        self.polled.max(self.last.end).after(POLL_NS)
    }

    pub(super) fn record(&mut self, start: Instant, end: Instant, is_complete: bool) {
        self.last = Sweep {
            number: self.last.number.saturating_add(1),
            start,
            end,
            is_complete,
        };
        self.incomplete_in_a_row = match is_complete {
            true => 0,
            false => self.incomplete_in_a_row.saturating_add(1),
        };
    }

    /// Forgets the incomplete sweeps, because the fabric is no longer the one in which they failed.
    pub(super) fn start_afresh(&mut self) {
        self.incomplete_in_a_row = 0;
    }
}
