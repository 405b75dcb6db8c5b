// SPDX-License-Identifier: GPL-2.0

//! `READ_ONCE`, for the packet path: the `kernel` crate's atomics are calls of C helpers.

use kernel::sync::atomic::{Atomic, AtomicType};

/// Reads `value` as `value.load(Relaxed)` does, but without a function call.
#[inline(always)]
pub(crate) fn read_once<T: AtomicType>(value: &Atomic<T>) -> T {
    // SAFETY: The pointer is valid and aligned, since it comes from a reference. The kernel's
    // memory model makes an aligned volatile read of a word atomic, and `atomic_read` is just that.
    unsafe { value.as_ptr().read_volatile() }
}
