// SPDX-License-Identifier: GPL-2.0

//! Packet sequence numbers.

use core::cmp::Ordering;

const MASK: u32 = 0x00ff_ffff;
const SIGN: u32 = 0x0080_0000;

/// A 24-bit packet sequence number. It wraps, so it has no `Ord`: see [`psn_compare`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

/// Orders two PSNs by the sign of their difference modulo 2^24.
pub fn psn_compare(a: Psn, b: Psn) -> Ordering {
    match a.since(b) {
        0 => Ordering::Equal,
        1..SIGN => Ordering::Greater,
        _ => Ordering::Less,
    }
}

impl Psn {
    /// The PSN in the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number itself.
    pub const fn value(self) -> u32 {
        self.0
    }

    /// The PSN that comes `packets` later.
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// The PSN just before this one.
    pub const fn previous(self) -> Self {
        self.plus(MASK)
    }

    /// The number of packets from `earlier` up to, but not including, this one.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this PSN comes before `other`.
    pub fn precedes(self, other: Self) -> bool {
        psn_compare(self, other).is_lt()
    }
}
