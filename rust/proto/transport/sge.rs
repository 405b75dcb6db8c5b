// SPDX-License-Identifier: GPL-2.0

//! Scatter/gather lists, kept as the bytes that were copied from the work queue.

use super::{inbound::Carried, world::Memory, Access, Fault};
use crate::proto::wire::Range;

/// Bytes in an entry: address, length and key, in host order.
pub const SGE_LEN: usize = 16;

/// The bytes of the entry for `range`.
pub fn encode_sge(range: Range) -> [u8; SGE_LEN] {
    let [a, b, c, d, e, f, g, h] = range.address.to_ne_bytes();
    let [i, j, k, l] = range.len.to_ne_bytes();
    let [m, n, o, p] = range.key.to_ne_bytes();
    [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]
}

fn decode_sge(entry: &[u8]) -> Option<Range> {
    let (address, rest) = entry.split_first_chunk()?;
    let (len, key) = rest.split_first_chunk()?;
    Some(Range {
        address: u64::from_ne_bytes(*address),
        len: u32::from_ne_bytes(*len),
        key: u32::from_ne_bytes(*key.first_chunk()?),
    })
}

/// The ranges that together hold one message.
#[derive(Clone, Copy, Debug)]
pub struct SgeList<'a>(&'a [u8]);

impl<'a> SgeList<'a> {
    /// The first `count` entries of `area`, if it has that many.
    pub(super) fn new(area: &'a [u8], count: u32) -> Option<Self> {
        area.get(..(count as usize).checked_mul(SGE_LEN)?).map(Self)
    }

    /// All the entries of `area`.
    pub fn whole(area: &'a [u8]) -> Self {
        Self(area)
    }

    /// The entries that are not empty. The key of an empty one is never looked at.
    pub fn ranges(self) -> impl Iterator<Item = Range> + Clone + 'a {
        let entries = self.0.chunks_exact(SGE_LEN).filter_map(decode_sge);
        entries.filter(|range| range.len != 0)
    }

    /// The total length, or `u32::MAX` if it is more.
    pub(super) fn len(self) -> u32 {
        self.ranges()
            .fold(0, |sum, range| sum.saturating_add(range.len))
    }

    pub(super) fn check(self, access: Access, memory: &mut impl Memory) -> Result<(), Fault> {
        self.ranges()
            .try_for_each(|range| memory.check(range, access))
    }

    /// Fills `into` from `offset` in the message.
    pub(super) fn gather(
        self,
        offset: u32,
        into: &mut [u8],
        memory: &mut impl Memory,
    ) -> Result<(), Fault> {
        self.walk(offset, into.len() as u32, |range, done| {
            let part = into
                .get_mut(done as usize..)
                .and_then(|rest| rest.get_mut(..range.len as usize));
            memory.gather(range, Access::LOCAL_READ, part.ok_or(Fault::Denied)?)
        })
    }

    /// Places the `len` bytes of `from` at `offset` in the message.
    pub(super) fn scatter(
        self,
        offset: u32,
        from: Carried<'_>,
        len: u32,
        memory: &mut impl Memory,
    ) -> Result<(), Fault> {
        self.walk(offset, len, |range, done| {
            from.place(done, range, Access::LOCAL_WRITE, memory)
        })
    }

    /// Visits each piece of `len` bytes at `offset`, with the number of those bytes before it.
    #[inline]
    pub(super) fn walk(
        self,
        mut offset: u32,
        len: u32,
        mut visit: impl FnMut(Range, u32) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        let mut ranges = self.ranges();
        while done < len {
            let range = ranges.next().ok_or(Fault::Denied)?;
            let piece = range.slice(offset, len.saturating_sub(done));
            offset = offset.saturating_sub(range.len);
            if piece.len != 0 {
                visit(piece, done)?;
                done = done.saturating_add(piece.len);
            }
        }
        Ok(())
    }
}
