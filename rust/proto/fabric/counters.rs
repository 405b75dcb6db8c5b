// SPDX-License-Identifier: GPL-2.0

//! The PMA's counters of a port in the fabric, to which any CPU adds.

use super::sharing::{Register, Registers};
use crate::proto::{
    time::Instant,
    wire::{
        performance::{PmaCounter, PmaCounters},
        Field,
    },
};

/// The counters before this one count errors, for which no attribute has more than 16 bits.
const FIRST_WIDE: usize = PmaCounter::XmitWait as usize;
const WIDE: usize = PmaCounter::MulticastRcvPkts as usize + 1 - FIRST_WIDE;

/// The counters of one port.
pub struct SharedCounters<R> {
    wide: [R; WIDE],
    errors: Registers<R, { FIRST_WIDE.div_ceil(4) }>,
    /// The end of the latest wait in PortXmitWait.
    waited_until: R,
}

fn error_field(counter: PmaCounter) -> Field<u16> {
    Field::at((counter as usize) << 4, 16)
}

impl<R: Register> SharedCounters<R> {
    pub(super) fn new() -> Self {
        Self {
            wide: core::array::from_fn(|_| R::zero()),
            errors: Registers::new(),
            waited_until: R::zero(),
        }
    }

    /// Returns the value of `counter`.
    pub fn get(&self, counter: PmaCounter) -> u64 {
        self.wide(counter)
            .map_or_else(|| self.errors.get(error_field(counter)).into(), R::get)
    }

    /// Adds to `counter` and, if that is a detail, to its total in PortCounters.
    #[inline(always)]
    pub fn add(&self, counter: PmaCounter, amount: u64) {
        match self.wide(counter) {
            Some(register) => register.add(amount),
            None => self.add_errors(counter, amount),
        }
    }

    /// Adds a time without credits to PortXmitWait. What another sender has waited at the same time
    /// counts only once.
    pub fn add_wait(&self, start: Instant, end: Instant) {
        let counted = self.waited_until.update(|until| until.max(end.0));
        let microseconds = (end.0 / 1000).saturating_sub(start.0.max(counted) / 1000);
        self.add(PmaCounter::XmitWait, microseconds);
    }

    pub(super) fn clear(&self) {
        self.wide.iter().for_each(|register| register.set(0));
        self.errors.write(&[0; 64]);
    }

    #[cold]
    fn add_errors(&self, counter: PmaCounter, amount: u64) {
        for counter in [Some(counter), counter.total()].into_iter().flatten() {
            self.errors.add_saturating(error_field(counter), amount);
        }
    }

    #[inline(always)]
    fn wide(&self, counter: PmaCounter) -> Option<&R> {
        self.wide.get((counter as usize).checked_sub(FIRST_WIDE)?)
    }
}

impl<R: Register> PmaCounters for &SharedCounters<R> {
    fn get(&self, counter: PmaCounter) -> u64 {
        SharedCounters::get(self, counter)
    }

    fn reset(&mut self, counter: PmaCounter) {
        match self.wide(counter) {
            Some(register) => register.set(0),
            None => self.errors.update(error_field(counter), |_| 0),
        }
    }
}
