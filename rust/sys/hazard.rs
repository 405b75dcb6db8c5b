// SPDX-License-Identifier: GPL-2.0

//! Hazard pointers: each names an object that is in use, in a cache line of the user's own CPU.
//!
//! A reference count would be one line that all users write, and RCU would make whoever destroys
//! the object wait for a grace period.

use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    sync::atomic::{Acquire, Atomic, Full, Release},
    time::{delay::fsleep, Delta},
};

/// CPUs beyond this many share their lines.
const LINES: usize = 128;
const FREE: usize = 0;
const POLL: Delta = Delta::from_micros(20);

#[repr(align(64))]
struct Line([Atomic<usize>; 4]);

static SLOTS: [Line; LINES] = [const { Line([const { Atomic::new(FREE) }; 4]) }; LINES];

/// A slot that names an address until this is dropped.
pub(super) struct Hazard(&'static Atomic<usize>);

impl Hazard {
    /// Publishes `address`, which is not zero, with a full barrier. Returns `None` if this CPU has
    /// no free slot.
    #[inline]
    pub(super) fn new(address: usize) -> Option<Self> {
        let Line(slots) = SLOTS.get(CpuId::current().as_u32() as usize % LINES)?;
        let claim = |slot: &&Atomic<usize>| slot.cmpxchg(FREE, address, Full).is_ok();
        slots.iter().find(claim).map(Self)
    }

    /// Sleeps until each hazard that names `address` at the time of the call has been dropped.
    pub(super) fn wait_for(address: usize) {
        for Line(slots) in SLOTS.iter().take(nr_cpu_ids() as usize) {
            while slots.iter().any(|slot| slot.load(Acquire) == address) {
                fsleep(POLL);
            }
        }
    }
}

impl Drop for Hazard {
    #[inline]
    fn drop(&mut self) {
        self.0.store(FREE, Release);
    }
}
