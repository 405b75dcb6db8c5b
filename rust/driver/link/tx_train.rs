// SPDX-License-Identifier: GPL-2.0

//! An outgoing train: packets that leave together in one skb, which a netdev gets as a GSO buffer.

use core::ops::Range;

use crate::sys::net::{Chunk, Fragment, SkbBuilder};

/// The most bytes in a train. They fit one IP packet of either version, and a default GSO buffer
/// with its link header.
const MAX_LEN: usize = 65_536 - 128;
/// The most packets in a train, which is within every kernel's `UDP_MAX_SEGMENTS`.
const MAX_PACKETS: u16 = 64;
const MAX_FRAGMENTS: usize = 4;
/// The bytes that go into the skb's linear part. Copying this much costs less than sharing a page.
const HEAD_LEN: usize = 128;

/// A train that is being built: packets of one length, of which the last may be shorter. The first
/// packets lie in `head` while they fit, and the others in page fragments.
pub(crate) struct TxTrain {
    head: [u8; HEAD_LEN],
    head_len: usize,
    fragments: [Option<Fragment>; MAX_FRAGMENTS],
    packet_len: usize,
    packets: u16,
    len: usize,
}

/// Encoded packets that a link sends as one skb: a part of a [`TxTrain`], or a single packet.
#[derive(Clone)]
pub(crate) struct Train<'a> {
    head: &'a [u8],
    fragments: &'a [Option<Fragment>],
    /// The bytes that the packets take in `head` and `fragments` together.
    span: Range<usize>,
    /// The packets' indices in their train, on which their ICRCs depend.
    pub(crate) indices: Range<u16>,
    /// The bytes of each packet. The last may be shorter.
    pub(crate) packet_len: usize,
}

impl Default for TxTrain {
    fn default() -> Self {
        Self {
            head: [0; HEAD_LEN],
            head_len: 0,
            fragments: [const { None }; MAX_FRAGMENTS],
            packet_len: 0,
            packets: 0,
            len: 0,
        }
    }
}

impl TxTrain {
    pub(crate) fn packets(&self) -> u16 {
        self.packets
    }

    /// Returns the bytes of all the train's packets.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn clear(&mut self) {
        self.fragments.iter_mut().for_each(|slot| *slot = None);
        (self.head_len, self.packets, self.len) = (0, 0, 0);
    }

    /// Returns how many packets of `len` bytes may follow, in the same chunk or in a new one.
    #[inline]
    pub(crate) fn room_for(&self, len: usize) -> usize {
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

    /// Returns the room in `head` for the next `len` bytes, if they fit there.
    #[inline]
    pub(crate) fn head_room(&mut self, len: usize) -> Option<&mut [u8]> {
        let rest = self
            .head
            .get_mut(self.len..)
            .filter(|_| self.len == self.head_len)?;
        rest.get_mut(..len)
    }

    /// Counts packets of `len` bytes that were written, to the head or to a chunk.
    #[inline]
    pub(crate) fn grow(&mut self, packets: usize, len: usize, in_head: bool) {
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
    pub(crate) fn adopt(&mut self, chunk: &mut Chunk) {
        if let Some(free) = self.fragments.iter_mut().find(|slot| slot.is_none()) {
            *free = chunk.share();
        }
    }

    /// Returns the packets with these `indices`.
    #[inline]
    pub(crate) fn part(&self, indices: Range<u16>) -> Train<'_> {
        Train {
            head: self.head.get(..self.head_len).unwrap_or_default(),
            fragments: &self.fragments,
            span: self.offset_of(indices.start)..self.offset_of(indices.end).min(self.len),
            indices,
            packet_len: self.packet_len,
        }
    }

    fn offset_of(&self, packet: u16) -> usize {
        self.packet_len.saturating_mul(packet.into())
    }
}

impl<'a> Train<'a> {
    /// Wraps a packet that was at `index` of its train.
    pub(crate) fn single(index: u16, packet: &'a [u8]) -> Self {
        Self {
            head: packet,
            fragments: &[],
            span: 0..packet.len(),
            indices: index..index.saturating_add(1),
            packet_len: packet.len(),
        }
    }

    /// Returns the bytes of all the packets.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.span.len()
    }

    /// Returns only the packet at `index`, which is one of `indices`.
    pub(crate) fn packet(&self, index: u16) -> Self {
        let skipped = self
            .packet_len
            .saturating_mul((self.indices.start..index).len());
        let start = self.span.start.saturating_add(skipped);
        Self {
            span: start..start.saturating_add(self.packet_len).min(self.span.end),
            indices: index..index.saturating_add(1),
            ..*self
        }
    }

    /// Returns the bytes if they are contiguous, as those of one packet always are.
    pub(crate) fn bytes(&self) -> Option<&'a [u8]> {
        let mut span = self.span.clone();
        let fragments = self.fragments.iter().flatten().map(Fragment::bytes);
        Iterator::chain(core::iter::once(self.head), fragments)
            .map(|piece| {
                piece
                    .get(take_front(&mut span, piece.len()))
                    .unwrap_or_default()
            })
            .find(|part| part.len() == self.len())
    }

    /// Builds an skb with the packets, behind `headers`.
    #[inline]
    pub(crate) fn skb(&self, headers: &[u8]) -> Option<SkbBuilder> {
        let mut span = self.span.clone();
        let head = self.head.get(take_front(&mut span, self.head.len()));
        let mut skb = SkbBuilder::new(headers, head.unwrap_or_default())?;
        for fragment in self.fragments.iter().map_while(Option::as_ref) {
            let part = take_front(&mut span, fragment.len());
            if !part.is_empty() {
                skb.append(fragment, part)?;
            }
        }
        Some(skb)
    }
}

/// Returns the part of `span` that lies in a piece of `len` bytes, and makes `span` count from the
/// end of that piece.
#[inline]
fn take_front(span: &mut Range<usize>, len: usize) -> Range<usize> {
    let part = span.start..span.end.min(len);
    *span = span.start.saturating_sub(len)..span.end.saturating_sub(len);
    part
}
