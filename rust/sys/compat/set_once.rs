// SPDX-License-Identifier: GPL-2.0

//! A value that is written at most once.

use core::cell::UnsafeCell;

use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};

const EMPTY: u32 = 0;
const CLAIMED: u32 = 1;
const SET: u32 = 2;

/// # Invariants
///
/// Only the thread that made `state` be `CLAIMED` touches `value`, until it is `SET`. Then nobody writes it.
pub(crate) struct SetOnce<T> {
    state: Atomic<u32>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: A shared reference lets one thread move a `T` in, and all of them borrow it.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    pub(crate) const fn new() -> Self {
        Self {
            state: Atomic::new(EMPTY),
            value: UnsafeCell::new(None),
        }
    }

    pub(crate) fn as_ref(&self) -> Option<&T> {
        // SAFETY: By the invariant nobody writes it any more.
        (self.state.load(Acquire) == SET).then(|| unsafe { &*self.value.get() }.as_ref())?
    }

    /// Returns whether this call was the first.
    pub(crate) fn populate(&self, value: T) -> bool {
        let is_first = self.state.cmpxchg(EMPTY, CLAIMED, Relaxed).is_ok();
        if is_first {
            // SAFETY: By the invariant only we touch it.
            unsafe { *self.value.get() = Some(value) };
            self.state.store(SET, Release);
        }
        is_first
    }
}
