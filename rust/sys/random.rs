// SPDX-License-Identifier: GPL-2.0

//! The kernel's random numbers.

use core::ops::RangeInclusive;

use super::bindings;

/// Returns an unpredictable byte.
pub(crate) fn byte() -> u8 {
    // SAFETY: There is no precondition.
    unsafe { bindings::get_random_u8() }
}

/// Returns an unpredictable 16-bit number.
pub(crate) fn word() -> u16 {
    // SAFETY: There is no precondition.
    unsafe { bindings::get_random_u16() }
}

/// Returns an unpredictable number in `range`.
pub(crate) fn within(range: RangeInclusive<u32>) -> u32 {
    let (least, most) = range.into_inner();
    // SAFETY: There is no precondition. The kernel takes a bound of zero for 2^32.
    let offset =
        unsafe { bindings::__get_random_u32_below(most.wrapping_sub(least).wrapping_add(1)) };
    least.wrapping_add(offset)
}
