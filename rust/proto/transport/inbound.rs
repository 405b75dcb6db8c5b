// SPDX-License-Identifier: GPL-2.0

//! Received packets, parsed one at a time or as a train.

use core::ops::Range;

use super::{
    context::Memory,
    outbound::{longest_piece, TxPayload},
    Access, AccessError, Frames, Outbound, Strided, UdOrigin, Via,
};
use crate::proto::{
    reason::{Effect, Failure, Reason},
    wire::{with_psn, Header, MrRange, Packet, Psn, BTH_LEN, ICRC_LEN},
};

const FRAMING: usize = BTH_LEN + ICRC_LEN;

/// A received packet, or a train of them as described at [`Outbound`]. The link has checked the
/// ICRCs and, on a connection, the source address.
#[derive(Clone, Copy, Debug)]
pub struct Inbound<'a> {
    /// The transport headers, with the PSN of the first packet.
    pub header: Header,
    /// The number of packets, which is not zero.
    pub packets: u32,
    /// The network headers and the link of a UD packet.
    pub origin: Option<&'a UdOrigin>,
    /// The packets have a CE mark.
    pub is_marked: bool,
    /// The paths that the packets match. Only a QP that may migrate gets any but its peer's.
    pub via: Via,
    pub(super) payload: RxPayload<'a>,
}

/// Where the payload of received packets is.
#[derive(Clone, Copy, Debug)]
pub(super) enum RxPayload<'a> {
    Bytes(&'a [u8]),
    /// The payload is spread over middle packets.
    Packets {
        frames: &'a dyn Frames,
        /// The offset of the first packet in `frames`.
        start: u32,
        /// The bytes between the BTH and the ICRC of each packet.
        payload_len: u32,
    },
    /// The payload is still in the MRs of a sender in this kernel, for a direct copy.
    Direct(TxPayload<'a>),
}

impl<'a> Inbound<'a> {
    /// Parses `first`, which is the first of the packets in `span` of `frames`, and adds the
    /// following ones that continue it as a train. `verifies` checks the ICRC of each packet, in
    /// order.
    #[inline]
    pub fn parse(
        first: &'a [u8],
        frames: &'a impl Frames,
        span: Range<usize>,
        mut verifies: impl FnMut(&[u8]) -> bool,
    ) -> Result<Self, Reason> {
        let len = first.len();
        if !verifies(first) {
            return Err(Reason::BadIcrc);
        }
        let (covered, _) = first
            .split_last_chunk::<ICRC_LEN>()
            .ok_or(Reason::Malformed)?;
        let Packet { header, payload } = Packet::parse(covered).map_err(|_| Reason::Malformed)?;
        let mut inbound = Self::new(header, 1, RxPayload::Bytes(payload));

        let is_full = !payload.is_empty() && payload.len().saturating_add(FRAMING) == len;
        let Some(&bth) = first
            .first_chunk()
            .filter(|_| is_full && header.is_middle())
        else {
            return Ok(inbound);
        };
        // A packet that had to be copied out of `frames` cannot be placed from there.
        if frames.piece(span.start).len() < len {
            return Ok(inbound);
        }
        let mut offset = span.start.saturating_add(len);
        while offset.saturating_add(len) <= span.end {
            let expected = with_psn(bth, header.psn.plus(inbound.packets));
            let next = frames.piece(offset).get(..len);
            if !next.is_some_and(|next| next.first_chunk() == Some(&expected) && verifies(next)) {
                break;
            }
            inbound.packets = inbound.packets.saturating_add(1);
            offset = offset.saturating_add(len);
        }
        inbound.payload = RxPayload::Packets {
            frames,
            start: span.start as u32,
            payload_len: payload.len() as u32,
        };
        Ok(inbound)
    }

    /// Wraps a train for a direct copy. [`Memory::copy_from_source`] reaches its payload.
    pub fn direct(outbound: &Outbound<'a>) -> Self {
        let payload = match outbound.payload {
            TxPayload::Bytes(bytes) => RxPayload::Bytes(bytes),
            payload => RxPayload::Direct(payload),
        };
        Self::new(outbound.header, outbound.packets, payload)
    }

    /// Wraps a packet that has only headers, such as an ACK.
    pub fn without_payload(header: Header) -> Self {
        Self::new(header, 1, RxPayload::Bytes(&[]))
    }

    #[inline]
    fn new(header: Header, packets: u32, payload: RxPayload<'a>) -> Self {
        Self {
            header,
            packets,
            origin: None,
            is_marked: false,
            via: Via::PRIMARY,
            payload,
        }
    }

    /// Returns the rest of the train from `psn` on, if the train starts before `psn` and includes
    /// it. A direct copy is never split.
    pub(super) fn resumed_at(&self, psn: Psn) -> Option<Self> {
        let skipped = psn.since(self.header.psn);
        match self.payload {
            RxPayload::Packets {
                frames,
                start,
                payload_len,
            } if (1..self.packets).contains(&skipped) => {
                let packet_len = payload_len.saturating_add(FRAMING as u32);
                Some(Self {
                    header: Header { psn, ..self.header },
                    packets: self.packets.saturating_sub(skipped),
                    payload: RxPayload::Packets {
                        frames,
                        start: start.saturating_add(packet_len.saturating_mul(skipped)),
                        payload_len,
                    },
                    ..*self
                })
            }
            _ => None,
        }
    }

    /// Returns a failure that concerns this packet.
    pub(super) fn failure(&self, reason: Reason, effect: Effect) -> Failure {
        Failure::of_packet(&self.header, reason, effect)
    }

    /// Returns the bytes of payload in the first packet, which no other exceeds.
    pub(super) fn longest_payload(&self) -> u32 {
        longest_piece(self.len(), self.packets)
    }

    /// Returns the bytes of payload in all the packets.
    pub(super) fn len(&self) -> u32 {
        match self.payload {
            RxPayload::Bytes(bytes) => bytes.len() as u32,
            RxPayload::Packets { payload_len, .. } => self.packets.saturating_mul(payload_len),
            RxPayload::Direct(payload) => payload.len(),
        }
    }
}

impl RxPayload<'_> {
    /// Copies the payload from `start` on to the registered memory `to`.
    #[inline]
    pub(super) fn place(
        &self,
        start: u32,
        to: MrRange,
        access: Access,
        memory: &mut impl Memory,
    ) -> Result<(), AccessError> {
        match *self {
            Self::Bytes(bytes) | Self::Direct(TxPayload::Bytes(bytes)) => {
                let from = bytes.get(start as usize..).ok_or(AccessError::MALFORMED)?;
                memory.scatter(to, access, from.into())
            }
            Self::Packets {
                frames,
                start: packet,
                payload_len,
            } => {
                let first = (packet as usize).saturating_add(BTH_LEN);
                let from =
                    Strided::new(frames, first, payload_len as usize, FRAMING, start as usize);
                memory.scatter(to, access, from.ok_or(AccessError::MALFORMED)?)
            }
            Self::Direct(TxPayload::Requested(from)) => {
                memory.copy_from_source(to, access, from.slice(start, to.len), Access::REMOTE_READ)
            }
            Self::Direct(TxPayload::Posted { sges, offset, .. }) => {
                sges.walk(offset.saturating_add(start), to.len, |from, done| {
                    memory.copy_from_source(
                        to.slice(done, from.len),
                        access,
                        from,
                        Access::LOCAL_READ,
                    )
                })
            }
        }
    }
}
