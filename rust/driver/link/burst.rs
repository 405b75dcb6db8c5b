// SPDX-License-Identifier: GPL-2.0

//! Packets that leave together, as one socket buffer.

use core::ops::Range;

use crate::sys::net::{Chunk, Fragment, SkbBuilder};

/// What fits one IP packet of either version, and one default GSO buffer with a link header.
const MAX_LEN: usize = 65_536 - 128;
/// Below every kernel's `UDP_MAX_SEGMENTS`.
const MAX_PACKETS: u16 = 64;
const MAX_FRAGMENTS: usize = 4;
/// Copying this much costs less than sharing a page.
const HEAD_LEN: usize = 160;

/// Packets of one length, of which the last may be shorter. The first lie in `head`, for as long as
/// they fit, and the others in fragments.
pub(in crate::driver) struct Burst {
    head: [u8; HEAD_LEN],
    head_len: usize,
    fragments: [Option<Fragment>; MAX_FRAGMENTS],
    packet_len: usize,
    packets: u16,
    len: usize,
}

impl Burst {
    pub(super) const fn new() -> Self {
        Self {
            head: [0; HEAD_LEN],
            head_len: 0,
            fragments: [const { None }; MAX_FRAGMENTS],
            packet_len: 0,
            packets: 0,
            len: 0,
        }
    }

    pub(super) fn packets(&self) -> u16 {
        self.packets
    }

    pub(super) fn clear(&mut self) {
        self.fragments.iter_mut().for_each(|slot| *slot = None);
        (self.head_len, self.packets, self.len) = (0, 0, 0);
    }

    /// How many packets of `len` bytes may follow, in the same chunk or in a new one.
    #[inline]
    pub(super) fn room_for(&self, len: usize) -> usize {
        let by_len = MAX_LEN
            .saturating_sub(self.len)
            .checked_div(len)
            .unwrap_or(0);
        let room = by_len.min(MAX_PACKETS.saturating_sub(self.packets).into());
        let is_closed =
            self.len != self.offset_of(self.packets) || self.fragments[MAX_FRAGMENTS - 2].is_some();
        match len {
            _ if self.packets == 0 => room,
            _ if is_closed || len > self.packet_len => 0,
            _ if len < self.packet_len => room.min(1),
            _ => room,
        }
    }

    /// Where to write the next `len` bytes, if they need no chunk.
    #[inline]
    pub(super) fn head_room(&mut self, len: usize) -> Option<&mut [u8]> {
        let rest = self
            .head
            .get_mut(self.len..)
            .filter(|_| self.len == self.head_len)?;
        rest.get_mut(..len)
    }

    /// Counts packets of `len` bytes that were written, to the head or to a chunk.
    #[inline]
    pub(super) fn grow(&mut self, packets: usize, len: usize, in_head: bool) {
        if self.packets == 0 {
            self.packet_len = len;
        }
        self.packets = self.packets.saturating_add(packets as u16);
        self.len = self.len.saturating_add(packets.saturating_mul(len));
        if in_head {
            self.head_len = self.len;
        }
    }

    /// Takes over the packets that were written to `chunk`.
    pub(super) fn adopt(&mut self, chunk: &mut Chunk) {
        if let Some(free) = self.fragments.iter_mut().find(|slot| slot.is_none()) {
            *free = chunk.share();
        }
    }

    /// The bytes that a run of packets takes.
    pub(in crate::driver) fn span(&self, packets: &Range<u16>) -> Range<usize> {
        self.offset_of(packets.start)..self.offset_of(packets.end).min(self.len)
    }

    pub(in crate::driver) fn packet_len(&self) -> usize {
        self.packet_len
    }

    /// A buffer with a run of the packets. `start` begins it with the part that is to be copied.
    #[inline]
    pub(in crate::driver) fn skb<H>(
        &self,
        packets: &Range<u16>,
        start: impl FnOnce(&[u8]) -> Option<SkbBuilder<H>>,
    ) -> Option<SkbBuilder<H>> {
        let mut span = self.span(packets);
        let mut part_in = |len: usize| {
            let part = span.start..span.end.min(len);
            span = span.start.saturating_sub(len)..span.end.saturating_sub(len);
            part
        };
        let mut skb = start(self.head.get(part_in(self.head_len)).unwrap_or_default())?;
        for fragment in self.fragments.iter().map_while(Option::as_ref) {
            let part = part_in(fragment.len());
            if !part.is_empty() {
                skb.append(fragment, part)?;
            }
        }
        Some(skb)
    }

    fn offset_of(&self, packet: u16) -> usize {
        self.packet_len.saturating_mul(packet.into())
    }
}
