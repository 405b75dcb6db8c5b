// SPDX-License-Identifier: GPL-2.0

//! A port's counters.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::per_cpu::PerCpu;
use crate::proto::counter::Counter;

pub(super) struct Counters(PerCpu<[Atomic<u64>; Counter::NAMES.len()]>);

impl Counters {
    pub(super) fn new() -> Result<Self> {
        PerCpu::new(|| [const { Atomic::new(0) }; Counter::NAMES.len()]).map(Self)
    }

    pub(super) fn add(&self, counter: Counter, amount: usize) {
        self.add_each([(counter, amount)]);
    }

    pub(super) fn add_sent(&self, packets: usize, bytes: usize) {
        self.add_each([(Counter::SentPackets, packets), (Counter::SentBytes, bytes)]);
    }

    pub(super) fn add_received(&self, packets: usize, bytes: usize) {
        self.add_each([
            (Counter::ReceivedPackets, packets),
            (Counter::ReceivedBytes, bytes),
        ]);
    }

    #[inline]
    fn add_each<const N: usize>(&self, amounts: [(Counter, usize); N]) {
        let values = self.0.local();
        for (counter, amount) in amounts {
            if let Some(value) = values.and_then(|values| values.get(counter as usize)) {
                value.add(amount as u64, Relaxed);
            }
        }
    }

    /// The total of the counter at `index`.
    pub(super) fn read(&self, index: usize) -> u64 {
        let values = self.0.iter().filter_map(|values| values.get(index));
        values.fold(0, |sum, value| sum.wrapping_add(value.load(Relaxed)))
    }
}
