// SPDX-License-Identifier: GPL-2.0

//! When, and on which CPU, the tasks of a queue pair run.

mod habit;
mod ownership;
mod pace;
mod queue_limit;
mod stream;
mod trail;

pub use habit::PostingHabit;
pub use ownership::{Claim, Ownership, Word};
pub use pace::{Pace, Verdict};
pub use queue_limit::{Admission, Occupancy, QueueLimit};
pub use stream::Stream;
pub use trail::{Backlogs, Trail};

/// Sending or placing this much takes longer than waking another CPU.
const BULK_LEN: usize = 32 << 10;
