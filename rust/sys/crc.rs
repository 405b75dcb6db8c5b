// SPDX-License-Identifier: GPL-2.0

//! The kernel's CRC-32.

use super::bindings;
use crate::proto::wire::Crc32;

/// `crc32_le`, which uses the CPU's carry-less multiplication where there is one.
pub(crate) struct KernelCrc;

impl Crc32 for KernelCrc {
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        // SAFETY: The pointer and the length are those of a slice, which is only read.
        unsafe { bindings::crc32_le(crc, bytes.as_ptr().cast(), bytes.len()) }
    }
}
