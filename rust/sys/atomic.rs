// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate's atomics lack.

use kernel::sync::atomic::{Atomic, AtomicType, Full};

/// Reads `value` as `value.load(Relaxed)` does, but without calling a C helper: `READ_ONCE`.
#[inline(always)]
pub(crate) fn read_once<T: AtomicType>(value: &Atomic<T>) -> T {
    // SAFETY: The pointer is valid and aligned, since it comes from a reference. The kernel's
    // memory model makes an aligned volatile read of a word atomic, and `atomic_read` is just that.
    unsafe { value.as_ptr().read_volatile() }
}

/// Replaces `value` by what `change` makes of it, with a full barrier, and returns the old value.
/// If `change` returns `None`, nothing is written and there is no barrier.
#[inline(always)]
pub(crate) fn fetch_update(
    value: &Atomic<u32>,
    change: impl Fn(u32) -> Option<u32>,
) -> Option<u32> {
    let mut old = read_once(value);
    while let Err(current) = value.cmpxchg(old, change(old)?, Full) {
        old = current;
    }
    Some(old)
}
