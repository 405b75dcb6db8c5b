// SPDX-License-Identifier: GPL-2.0

//! The kernel's random numbers.

use super::bindings;

/// Unpredictable bytes.
pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: The pointer and the length are those of an array that we may write.
    unsafe { bindings::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}
