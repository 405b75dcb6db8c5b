// SPDX-License-Identifier: GPL-2.0

//! The kernel's random numbers.

use super::bindings;

/// An unpredictable byte.
pub(crate) fn byte() -> u8 {
    // SAFETY: There is no precondition.
    unsafe { bindings::get_random_u8() }
}
