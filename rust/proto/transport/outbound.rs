// SPDX-License-Identifier: GPL-2.0

//! Packets on their way to the link, whose payload is still where the user put it.

use super::{context::Memory, sge::SgeList, Access, AccessError};
use crate::proto::wire::{ipoib, with_psn, Header, Part, Reth, BTH_LEN, ICRC_LEN};

/// The most bytes in one train. A link that takes it whole exceeds the step's budget by no more.
pub(super) const MAX_TRAIN_LEN: u32 = 256 << 10;

/// Where the payload of outgoing packets is.
#[derive(Clone, Copy, Debug)]
pub(super) enum TxPayload<'a> {
    /// Bytes that the transport holds: inline data, or none.
    Bytes(&'a [u8]),
    /// Part of the message that a send WQE describes.
    Posted {
        /// The WQE's SGEs.
        sges: SgeList<'a>,
        /// The offset of the part in the message.
        offset: u32,
        /// The part's length.
        len: u32,
    },
    /// Part of the range that the peer's RDMA READ asks for.
    Requested(Reth),
}

/// A packet to send, or a train: consecutive packets of one message that are handled together.
///
/// A train's header is that of one long packet, with the first PSN, and its payload is a reference
/// to the sender's memory. A link whose peer is in this kernel may deliver the train in this form,
/// as a direct copy. Any other encodes its [leading](Self::leading) packets.
#[derive(Clone, Copy, Debug)]
pub struct Outbound<'a> {
    /// The transport headers, with the PSN of the first packet.
    pub header: Header,
    /// The AH number of a UD packet. Any other packet takes the QP's own path.
    pub ah: Option<u32>,
    /// The number of packets, which is not zero.
    pub packets: u32,
    /// GSO must not be used: on a netdev each packet gets its own skb, and counts as sent only once
    /// the stack has taken it.
    pub singly: bool,
    /// No earlier packet of this side matters any more, so the link need not keep them in order.
    pub may_overtake: bool,
    /// The payload is an IP packet whose checksums the device must fill in.
    pub(super) checksums: bool,
    pub(super) payload: TxPayload<'a>,
    /// The number of [leading](Self::leading) packets, which is not zero.
    pub(super) alike: u32,
    /// How many packets may be sent before one must ask for an ACK.
    pub(super) until_ack_request: u32,
}

impl TxPayload<'_> {
    pub(super) const NONE: Self = Self::Bytes(&[]);

    pub(super) fn len(&self) -> u32 {
        match *self {
            Self::Bytes(bytes) => bytes.len() as u32,
            Self::Posted { len, .. } | Self::Requested(Reth { len, .. }) => len,
        }
    }

    /// Returns at most `most` bytes of the payload, from `start` on.
    fn slice(self, start: u32, most: u32) -> Self {
        let len = self.len().saturating_sub(start).min(most);
        match self {
            Self::Bytes(bytes) => Self::Bytes(
                bytes
                    .get(start as usize..start.saturating_add(len) as usize)
                    .unwrap_or_default(),
            ),
            Self::Posted { sges, offset, .. } => Self::Posted {
                sges,
                offset: offset.saturating_add(start),
                len,
            },
            Self::Requested(range) => Self::Requested(range.slice(start, len)),
        }
    }

    /// Copies the payload from `start` on to `into`.
    #[inline]
    fn gather(
        &self,
        start: u32,
        into: &mut [u8],
        memory: &mut impl Memory,
    ) -> Result<(), AccessError> {
        match *self {
            _ if into.is_empty() => Ok(()),
            Self::Bytes(bytes) => {
                let from = bytes
                    .get(start as usize..)
                    .and_then(|rest| rest.get(..into.len()));
                from.map(|from| into.copy_from_slice(from))
                    .ok_or(AccessError::MALFORMED)
            }
            Self::Posted { sges, offset, .. } => {
                sges.gather(offset.saturating_add(start), into, memory)
            }
            Self::Requested(range) => memory.gather(
                range.slice(start, into.len() as u32),
                Access::REMOTE_READ,
                into,
            ),
        }
    }
}

impl<'a> Outbound<'a> {
    pub(super) fn new(header: Header, packets: u32, payload: TxPayload<'a>) -> Self {
        Self {
            header,
            ah: None,
            singly: false,
            may_overtake: false,
            checksums: false,
            packets,
            payload,
            alike: 1,
            until_ack_request: u32::MAX,
        }
    }

    /// Wraps a packet that has only headers, such as an ACK.
    pub fn without_payload(header: Header) -> Self {
        Self::new(header, 1, TxPayload::NONE)
    }

    /// Returns the packets at the front that can be encoded together: a single one, or full packets
    /// whose header [is a middle one](Header::is_middle).
    #[inline]
    pub fn leading(&self) -> Self {
        self.shortened(self.alike)
    }

    /// Returns the first `most` packets, as a train of their own.
    #[inline]
    pub fn shortened(&self, most: u32) -> Self {
        if most >= self.packets {
            return *self;
        }
        let header = Header {
            solicited: false,
            ack_request: self.requests_ack(most),
            body: self.header.body.narrowed_to(Part {
                first: true,
                last: false,
            }),
            ..self.header
        };
        let mtu = longest_piece(self.payload.len(), self.packets);
        Self {
            header,
            packets: most,
            payload: self.payload.slice(0, mtu.saturating_mul(most)),
            ..*self
        }
    }

    /// Returns whether one of the first `packets` asks for an ACK.
    pub(super) fn requests_ack(&self, packets: u32) -> bool {
        self.header.ack_request && (packets == self.packets || packets > self.until_ack_request)
    }

    /// Returns the train's packets one by one, each with its own headers. Only the last packet asks
    /// for an ACK or a solicited event.
    pub fn split(&self) -> impl Iterator<Item = Self> + '_ {
        let mtu = longest_piece(self.payload.len(), self.packets);
        (0..self.packets).map(move |index| {
            let part = Part {
                first: index == 0,
                last: index.saturating_add(1) == self.packets,
            };
            let header = Header {
                psn: self.header.psn.plus(index),
                solicited: self.header.solicited && part.last,
                ack_request: self.header.ack_request && part.last,
                body: self.header.body.narrowed_to(part),
                ..self.header
            };
            Self {
                header,
                packets: 1,
                payload: self.payload.slice(index.saturating_mul(mtu), mtu),
                ..*self
            }
        })
    }

    /// Returns at least the bytes of the train's longest packet, from its BTH to its ICRC. The
    /// excess is that of the extended headers which the packet does not have.
    #[inline]
    pub fn longest_len(&self) -> usize {
        self.len_with(longest_piece(self.payload.len(), self.packets))
    }

    /// Returns the bytes of each packet, from its BTH to its ICRC.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.len_with(self.piece_len())
    }

    /// Returns the bytes of all the train's packets.
    pub fn total_len(&self) -> usize {
        let repeated = (self.packets.saturating_sub(1) as usize).saturating_mul(BTH_LEN + ICRC_LEN);
        Self {
            packets: 1,
            ..*self
        }
        .wire_len()
        .saturating_add(repeated)
    }

    /// Writes the first packets into `frames`, each in [`Self::wire_len`] bytes, with zeros for its
    /// ICRC.
    #[inline]
    pub fn encode(&self, frames: &mut [u8], memory: &mut impl Memory) -> Result<(), AccessError> {
        let piece_len = self.piece_len();
        let header_len = self.header.encode(piece_len, frames);
        let frame_len = header_len
            .saturating_add((piece_len as usize).next_multiple_of(4))
            .saturating_add(ICRC_LEN);
        let bth = *frames.first_chunk().ok_or(AccessError::MALFORMED)?;
        let mut rest = frames;
        for index in 0..self.packets {
            let Some((frame, after)) = rest.split_at_mut_checked(frame_len) else {
                break;
            };
            *frame.first_chunk_mut().ok_or(AccessError::MALFORMED)? =
                with_psn(bth, self.header.psn.plus(index));
            // This zeroes the padding and the ICRC. The payload then overwrites any excess, but a
            // header would stay damaged.
            match (frame.last_chunk_mut::<8>(), piece_len) {
                (Some(trailer), 1..) => *trailer = [0; 8],
                _ => *frame.last_chunk_mut().ok_or(AccessError::MALFORMED)? = [0; ICRC_LEN],
            }
            let into = frame.get_mut(header_len..header_len.saturating_add(piece_len as usize));
            let into = into.ok_or(AccessError::MALFORMED)?;
            self.payload
                .gather(index.wrapping_mul(piece_len), into, memory)?;
            if self.checksums {
                ipoib::fill_checksums(into);
            }
            rest = after;
        }
        Ok(())
    }

    #[inline]
    fn len_with(&self, payload_len: u32) -> usize {
        let padded = (payload_len as usize).next_multiple_of(4);
        self.header
            .encoded_len()
            .saturating_add(padded)
            .saturating_add(ICRC_LEN)
    }

    #[inline]
    fn piece_len(&self) -> u32 {
        self.payload.len().checked_div(self.packets).unwrap_or(0)
    }
}

/// Returns the payload bytes of the first of `packets` that carry `len` bytes. In a train of several
/// that is the MTU, the only power of two which gives their number.
#[inline]
pub(super) fn longest_piece(len: u32, packets: u32) -> u32 {
    if packets == 1 {
        return len;
    }
    let below_mean = len.saturating_sub(1).checked_div(packets).unwrap_or(0);
    let mtu = below_mean.saturating_add(1).checked_next_power_of_two();
    mtu.unwrap_or(0)
}
