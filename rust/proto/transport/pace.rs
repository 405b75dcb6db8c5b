// SPDX-License-Identifier: GPL-2.0

//! Letting small messages share a burst, when they are posted faster than they can be sent singly.

use super::Instant;

/// No more than one in this many of a streak of doorbells is waiting at any time.
const STREAK_PER_HELD: u32 = 8;
/// A full burst.
const MAX_BATCH: u32 = 64;
const MAX_HOLD_NS: u64 = 1_000_000;

/// What to do about a doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Run the requester, and report that with [`Pace::sent`].
    Send,
    /// Have the requester run at this time, unless a later doorbell does it sooner.
    HoldUntil(Instant),
    /// Nothing: that has been arranged already.
    Held,
}

/// How a queue pair's doorbells have been coming.
#[derive(Debug, Default)]
pub struct Pace {
    /// When the latest one was dealt with.
    last: Instant,
    /// What the latest one that sent has cost its caller, in nanoseconds.
    cost: u64,
    /// Those in a row whose caller came back in less than half of that.
    streak: u32,
    due: Option<Instant>,
}

impl Pace {
    /// Judges a doorbell that finds `waiting` requests. `can_wait` says whether the newest is a small
    /// one whose completion nobody asks for.
    pub fn ring(&mut self, now: Instant, waiting: u32, can_wait: impl FnOnce() -> bool) -> Verdict {
        let hurried = now < self.last.after(self.cost / 2);
        self.streak = if hurried {
            self.streak.saturating_add(1)
        } else {
            0
        };
        self.last = now;
        let batch = (self.streak / STREAK_PER_HELD).min(MAX_BATCH);
        if waiting >= batch || !can_wait() {
            self.due = None;
            return Verdict::Send;
        }
        if self.due.is_some_and(|due| now < due) && waiting > 1 {
            return Verdict::Held;
        }
        let due = now.after(self.cost.saturating_mul(2).min(MAX_HOLD_NS));
        self.due = Some(due);
        Verdict::HoldUntil(due)
    }

    /// Notes that the doorbell which was to send has finished.
    pub fn sent(&mut self, now: Instant) {
        self.cost = now.0.saturating_sub(self.last.0).min(MAX_HOLD_NS);
        self.last = now;
    }
}
