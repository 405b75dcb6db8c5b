// SPDX-License-Identifier: GPL-2.0

//! The steps of a QP's tasks that one CPU has left to another.

use kernel::sync::atomic::Atomic;

use super::Role;
use crate::sys::atomic::{fetch_update, read_once};

/// A step that one CPU has left to another.
#[derive(Clone, Copy)]
pub(super) enum Debt {
    /// The relay is to run this task.
    Relayed(Role),
    /// The requester is to run a step of the completer.
    Completion,
}

/// A bit for each [`Debt`].
pub(super) struct Debts(Atomic<u32>);

impl Debt {
    fn bit(self) -> u32 {
        match self {
            Self::Completion => 1,
            Self::Relayed(role) => 2u32.wrapping_shl(role as u32),
        }
    }
}

impl Debts {
    pub(super) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Notes a step that the caller then arranges for.
    pub(super) fn owe(&self, debt: Debt) {
        fetch_update(&self.0, |owed| Some(owed | debt.bit()));
    }

    /// Returns whether the step is owed. The caller then has to run it.
    #[inline]
    pub(super) fn take(&self, debt: Debt) -> bool {
        let bit = debt.bit();
        read_once(&self.0) != 0
            && fetch_update(&self.0, |owed| Some(owed & !bit)).is_some_and(|owed| owed & bit != 0)
    }
}
