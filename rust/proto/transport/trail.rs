// SPDX-License-Identifier: GPL-2.0

//! Keeping a sender that moves to another CPU from overtaking its own packets.
//!
//! A virtual network device leaves packets in a queue of the CPU that sent them. An unreliable
//! connection loses every message whose packets arrive out of order.

use super::Instant;

const RETRY_NS: u64 = 200_000;
/// A queue that other traffic never lets run empty has passed our packets on by then.
const PATIENCE_NS: u64 = 200_000_000;

/// Where and when a sender last ran.
#[derive(Debug, Default)]
pub struct Trail {
    cpu: u32,
    cold_at: Instant,
}

impl Trail {
    /// Moves to `cpu`, or else says when to try again. `has_queue` tells whether packets wait on a CPU.
    #[inline]
    pub fn advance(
        &mut self,
        cpu: u32,
        now: Instant,
        has_queue: impl FnOnce(u32) -> bool,
    ) -> Result<(), Instant> {
        if cpu != self.cpu && now < self.cold_at && has_queue(self.cpu) {
            return Err(now.after(RETRY_NS));
        }
        (self.cpu, self.cold_at) = (cpu, now.after(PATIENCE_NS));
        Ok(())
    }
}
