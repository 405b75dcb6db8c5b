// SPDX-License-Identifier: GPL-2.0

//! Shares the work of a bulk transfer between two CPUs.
//!
//! A veth delivers packets on the CPU that sent them, which would do the work of both ends. So the
//! data that arrives on a CPU that sends in bulk goes to a helper, and the ACKs that the helper
//! makes go back. A lone message would only be delayed by that, and is received where it arrives.

use crate::proto::time::Instant;

/// A side sends in bulk if one step gives this many bytes to a netdev, and more are to follow.
pub const BULK_BYTES: u64 = 16 << 10;
/// A received train carries data if it is longer than this, as ACKs and READ requests are not.
pub const DATA_BYTES: usize = 256;
/// A CPU counts as sending for this long after such a step.
const SENDING_NS: u64 = 2_000_000;
/// The transfer lasts for this long after it, which outlasts the round trip of a long path.
const TRANSFER_NS: u64 = 100_000_000;
const CPU_BITS: u64 = 0xffff;

/// The sending CPU of a bulk transfer and the time of its last step, in one word that CPUs can
/// share without a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk(pub u64);

impl Bulk {
    /// No transfer.
    pub const NONE: Self = Self(0);

    /// Returns the transfer that a step on `cpu` begins or continues.
    pub fn new(cpu: u32, now: Instant) -> Self {
        Self((now.0 & !CPU_BITS) | (u64::from(cpu) & CPU_BITS))
    }

    /// Returns the sending CPU, unless the transfer has ended.
    pub fn cpu(self, now: Instant) -> Option<u32> {
        self.is_within(TRANSFER_NS, now)
            .then_some((self.0 & CPU_BITS) as u32)
    }

    fn is_within(self, nanoseconds: u64, now: Instant) -> bool {
        self != Self::NONE && now < Instant(self.0 & !CPU_BITS).after(nanoseconds)
    }

    /// Returns the other CPU, if any, that is to take a train which has arrived `here` for the side
    /// that sends this transfer.
    ///
    /// `helpers` are the CPUs that may take the train's data.
    pub fn place(self, here: u32, helpers: &[u32], cpus: &impl Cpus, now: Instant) -> Option<u32> {
        let sends = |cpu| cpus.sent(cpu).is_within(SENDING_NS, now);
        if let Some(own) = self.cpu(now) {
            // On any CPU but a helper, the sender is with its program or its NIC's interrupt.
            return (own != here && cpus.helped(here).cpu(now).is_some()).then_some(own);
        }
        let helper = helpers
            .iter()
            .copied()
            .find(|&cpu| sends(here) && !sends(cpu))?;
        cpus.note_help(helper, Self::new(here, now));
        Some(helper)
    }
}

/// The last transfer that each CPU has sent, and the last that it has helped with.
pub trait Cpus {
    /// Returns the last transfer that `cpu` has sent.
    fn sent(&self, cpu: u32) -> Bulk;
    /// Returns the last transfer whose data `cpu` has taken.
    fn helped(&self, cpu: u32) -> Bulk;
    /// Notes that `cpu` takes data of `transfer`.
    fn note_help(&self, cpu: u32, transfer: Bulk);
}
