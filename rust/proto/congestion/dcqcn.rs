// SPDX-License-Identifier: GPL-2.0

//! The reaction point of DCQCN (Zhu et al., SIGCOMM 2015), which sets a QP's rate from its CNPs.
//!
//! The published period of 55 µs suits a bottleneck of 40 Gbit/s, but softib's may have any rate.
//! A slow queue takes longer to report, so here the period grows as the rate falls.

use crate::proto::time::Instant;

const MIN_RATE: u64 = 1_000_000;
/// The period at [`MIN_RATE`]. It shrinks with the square root of the rate. If it were the time for
/// a number of packets, a fast flow would be cut no more often than a slow one, and stay ahead.
const LONGEST_PERIOD_NS: u64 = 45_000_000;
/// The most periods that pass between two packets. A QP that has stalled has learnt nothing about
/// the network meanwhile.
const MAX_UNSEEN_PERIODS: u32 = 8;
/// A QP that has sent nothing for this long starts afresh, as a new one would.
const IDLE_NS: u64 = 1_000_000_000;

/// The value of alpha that stands for one.
const ONE: u64 = 1 << 16;
/// The inverse of g, the weight of each period in alpha.
const ALPHA_PERIODS: u64 = 16;
/// F: the periods of fast recovery after a cut.
const RECOVERY_PERIODS: u64 = 5;
/// The periods after a cut at which hyper increase begins. They must outlast the time that a queue
/// takes to drain and to fill again.
const HYPER_PERIODS: u64 = 48;
/// R_AI, the additive increase, is the geometric mean of this rate and the target: 0.4 Mbit/s at
/// 10 Mbit/s, and 4 Mbit/s at 1 Gbit/s.
const INCREASE_BASE: u64 = 16_000;

#[derive(Debug)]
pub(super) struct Dcqcn {
    line_rate: u64,
    /// R_C, the rate at which the QP sends.
    current: u64,
    /// R_T, the rate towards which it recovers.
    target: u64,
    /// An estimate of the share of periods that have a CNP.
    alpha: u64,
    /// The periods that have ended since the last cut.
    calm_periods: u64,
    period_end: Instant,
    /// CNPs have gone on coming since the last cut, so its period ends with no increase.
    is_still_congested: bool,
    /// The rate has held a packet back in this period.
    is_used: bool,
    /// Until this time, a rate that is not used does not rise. A QP that waits for its window sends
    /// in bursts, and would otherwise recover from the CNPs of each before the next.
    rests_until: Instant,
}

impl Dcqcn {
    /// Starts at the first CNP.
    pub(super) fn new(line_rate: u64, now: Instant) -> Self {
        let mut this = Self {
            line_rate,
            current: line_rate,
            target: line_rate,
            alpha: ONE,
            calm_periods: 0,
            period_end: now,
            is_still_congested: false,
            is_used: false,
            rests_until: now,
        };
        this.cut(now);
        this
    }

    pub(super) fn rate(&self) -> u64 {
        self.current
    }

    /// Notes that a packet has had to wait for the rate.
    pub(super) fn note_use(&mut self) {
        self.is_used = true;
    }

    /// Cuts the rate, but only once in a period: packets that were queued before a cut go on
    /// bringing CNPs after it.
    pub(super) fn on_cnp(&mut self, now: Instant) {
        match self.calm_periods {
            0 => self.is_still_congested = true,
            _ => self.cut(now),
        }
    }

    /// Ends the periods that are over. Returns whether the rate is still to be limited.
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        if now >= self.period_end.after(IDLE_NS) {
            return false;
        }
        for _ in 0..MAX_UNSEEN_PERIODS {
            if now < self.period_end {
                break;
            }
            self.increase();
            self.begin_period(self.period_end);
        }
        if now >= self.period_end {
            self.begin_period(now);
        }
        self.current < self.line_rate
    }

    fn begin_period(&mut self, start: Instant) {
        const SCALED_NS: u64 = LONGEST_PERIOD_NS * MIN_RATE.isqrt();
        let period = SCALED_NS.checked_div(square_root(self.current));
        self.period_end = start.after(period.unwrap_or(LONGEST_PERIOD_NS));
    }

    fn cut(&mut self, now: Instant) {
        let decrease = self.current.saturating_mul(self.alpha) / (2 * ONE);
        self.target = self.current;
        self.current = self.current.saturating_sub(decrease).max(MIN_RATE);
        self.alpha = self.faded_alpha().saturating_add(ONE / ALPHA_PERIODS);
        (self.calm_periods, self.rests_until) = (0, now.after(LONGEST_PERIOD_NS));
        self.begin_period(now);
    }

    /// Moves the rate halfway to the target. That stays put in fast recovery, rises by one step in
    /// additive increase, and by one step more each time in hyper increase.
    fn increase(&mut self) {
        self.calm_periods = self.calm_periods.saturating_add(1);
        let rests = !core::mem::take(&mut self.is_used) && self.period_end < self.rests_until;
        if core::mem::take(&mut self.is_still_congested) || rests {
            return;
        }
        let steps = match self.calm_periods {
            ..=RECOVERY_PERIODS => 0,
            periods => periods.saturating_sub(HYPER_PERIODS).max(1),
        };
        let step = square_root(self.target.saturating_mul(INCREASE_BASE));
        self.target = self.target.saturating_add(step.saturating_mul(steps));
        self.current = self.current.saturating_add(self.target) / 2;
        self.alpha = self.faded_alpha();
    }

    fn faded_alpha(&self) -> u64 {
        self.alpha.saturating_sub(self.alpha / ALPHA_PERIODS)
    }
}

/// Does as `u64::isqrt`, which would leave panics in the module.
fn square_root(value: u64) -> u64 {
    (0..u32::BITS).rev().fold(0, |root, bit| {
        let next = root | 1u64.wrapping_shl(bit);
        if next.saturating_mul(next) <= value {
            next
        } else {
            root
        }
    })
}
