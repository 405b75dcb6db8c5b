// SPDX-License-Identifier: GPL-2.0

//! What limits the rate of one QP: the congestion control of RoCEv2, and a static rate.
//!
//! Rates are in bits per second, and count the bytes from the BTH to the ICRC.

mod dcqcn;
mod pacer;

use dcqcn::Dcqcn;
use pacer::Pacer;
pub use pacer::{Permit, Stream};

use super::time::Instant;

/// The least time between two CNPs of one QP.
pub const CNP_INTERVAL_NS: u64 = 50_000;

/// The state of a QP that has met congestion or has a static rate.
#[derive(Debug, Default)]
pub struct Throttle {
    /// The reaction point, from a CNP until the QP is back at its line rate.
    reaction: Option<Dcqcn>,
    pacer: Pacer,
    /// The notification point sends no CNP before this time.
    quiet_until: Instant,
}

impl Throttle {
    /// Returns whether a packet with a CE mark is to be answered with a CNP.
    pub fn on_mark(&mut self, now: Instant) -> bool {
        let is_due = now >= self.quiet_until;
        if is_due {
            self.quiet_until = now.after(CNP_INTERVAL_NS);
        }
        is_due
    }

    /// Slows down for a CNP. Without congestion the QP sends at `line_rate`.
    pub fn on_cnp(&mut self, now: Instant, line_rate: u64) {
        self.advance(now);
        match &mut self.reaction {
            Some(reaction) => reaction.on_cnp(now),
            None => self.reaction = Some(Dcqcn::new(line_rate, now)),
        }
    }

    /// Returns the rate to which CNPs have slowed the QP, as of the last call that had the time.
    pub fn congested_rate(&self) -> Option<u64> {
        self.reaction.as_ref().map(Dcqcn::rate)
    }

    /// Asks to send packets of `len` bytes on a path that may have a `static_rate`. The error is
    /// the time at which to ask again.
    pub fn admit(
        &mut self,
        stream: Stream,
        len: usize,
        static_rate: Option<u64>,
        now: Instant,
    ) -> Result<Permit, Instant> {
        self.advance(now);
        let Some(rate) = self.congested_rate().into_iter().chain(static_rate).min() else {
            return Ok(Permit::unlimited(stream));
        };
        let answer = self.pacer.admit(stream, len, rate, now);
        if let (Err(_), Some(reaction)) = (answer, &mut self.reaction) {
            reaction.note_use();
        }
        answer
    }

    /// Notes that `packets` have been sent under `permit`.
    pub fn spend(&mut self, permit: Permit, packets: u32) {
        self.pacer.spend(permit, packets);
    }

    fn advance(&mut self, now: Instant) {
        self.reaction.take_if(|reaction| !reaction.advance(now));
    }
}
