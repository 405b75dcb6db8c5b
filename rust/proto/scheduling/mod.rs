// SPDX-License-Identifier: GPL-2.0

//! When, and on which CPU, the tasks of a QP run.

mod batcher;
mod bulk;
mod coalescer;
mod last_tx_cpu;
mod ownership;
mod queue_limit;
mod wakeup;

pub use batcher::PostBatcher;
pub use bulk::{Bulk, Cpus, BULK_BYTES, DATA_BYTES};
pub use coalescer::{DoorbellAction, DoorbellCoalescer};
pub use last_tx_cpu::{Backlogs, LastTxCpu};
pub use ownership::{Claim, Ownership, Word};
pub use queue_limit::{Admission, Occupancy, QueueLimit};
pub use wakeup::{Role, Wakeup};
