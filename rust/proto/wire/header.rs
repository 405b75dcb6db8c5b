// SPDX-License-Identifier: GPL-2.0

//! The base transport header (BTH), and whole packets.

use super::{
    bytes::{Reader, Writer},
    opcode::{self, UNRELIABLE},
    Body, Part, Psn, BTH_LEN,
};

/// BTH:SE.
const SOLICITED: u8 = 0x80;
/// BTH:MigReq.
const MIG_REQ: u8 = 0x40;
/// The position of BTH:PadCnt.
const PAD_SHIFT: u8 = 4;
/// BTH:TVer.
const VERSION: u8 = 0x0f;
/// BTH:BECN.
const BECN: u8 = 0x40;
/// BTH:AckReq.
const ACK_REQUEST: u8 = 0x80;
/// The error for bytes that are not a packet that softib can parse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The BTH and the extended transport headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// BTH:P_Key.
    pub pkey: u16,
    /// BTH:DestQP.
    pub dest_qp: u32,
    /// BTH:PSN.
    pub psn: Psn,
    /// The opcode is one of UC, which has only SEND and RDMA WRITE.
    pub unreliable: bool,
    /// BTH:SE, which asks the receiver to raise a solicited event.
    pub solicited: bool,
    /// BTH:MigReq, which a QP sets unless it is ready to migrate to an alternate path.
    pub mig_req: bool,
    /// BTH:AckReq, which obliges the responder to acknowledge the packet.
    pub ack_request: bool,
    /// The operation, with its extended transport headers.
    pub body: Body,
}

/// A parsed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The transport headers.
    pub header: Header,
    /// The payload, without padding.
    pub payload: &'a [u8],
}

/// Reads no more of a BTH than it takes to queue the packet: the destination QP, and whether the
/// packet is for the completer.
#[inline]
pub fn peek(bth: &[u8; BTH_LEN]) -> (u32, bool) {
    let [opcode, _, _, _, _, a, b, c, ..] = *bth;
    (
        u32::from_be_bytes([0, a, b, c]),
        opcode::is_response(opcode),
    )
}

/// Returns the source QP in the DETH, if `packet` begins with the headers of a datagram.
pub fn peek_source_qp(packet: &[u8]) -> Option<u32> {
    let (bth, deth) = packet.split_first_chunk::<BTH_LEN>()?;
    let &[.., a, b, c] = deth.first_chunk::<8>()?;
    matches!(bth[0], opcode::DATAGRAM | opcode::DATAGRAM_IMMEDIATE)
        .then(|| u32::from_be_bytes([0, a, b, c]))
}

/// Returns whether `bth` is that of a First or Middle packet, so that more of its message follows.
#[inline]
pub fn is_first_or_middle(bth: &[u8; BTH_LEN]) -> bool {
    opcode::is_first_or_middle(bth[0])
}

/// Returns `bth` with its PSN replaced.
#[inline]
pub fn with_psn(mut bth: [u8; BTH_LEN], psn: Psn) -> [u8; BTH_LEN] {
    let [_, a, b, c] = psn.value().to_be_bytes();
    [bth[9], bth[10], bth[11]] = [a, b, c];
    bth
}

impl Header {
    /// Returns whether this is a Middle packet without AckReq. Such a packet has only a BTH, and
    /// consecutive ones differ only in their PSN.
    pub fn is_middle(&self) -> bool {
        !self.ack_request
            && matches!(
                self.body,
                Body::Send {
                    part: Part::MIDDLE,
                    ..
                } | Body::ReadResponse {
                    part: Part::MIDDLE,
                    ..
                } | Body::Write {
                    reth: None,
                    last: false,
                    ..
                }
            )
    }

    /// Returns the number of bytes that [`Self::encode`] writes.
    #[inline(always)]
    pub fn encoded_len(&self) -> usize {
        self.encode(0, &mut [])
    }

    /// Writes the headers for a payload of `payload_len` bytes, and returns their length.
    #[inline(always)]
    pub fn encode(&self, payload_len: u32, into: &mut [u8]) -> usize {
        let pad = (payload_len.wrapping_neg() & 3) as u8;
        let solicited = if self.solicited { SOLICITED } else { 0 };
        let service = if self.unreliable { UNRELIABLE } else { 0 };
        let is_cnp = matches!(self.body, Body::Cnp);
        let mig_req = if self.mig_req { MIG_REQ } else { 0 };
        let mut to = Writer::new(into);
        to.bytes([
            service | self.body.opcode(),
            solicited | mig_req | (pad << PAD_SHIFT),
        ]);
        to.u16(self.pkey);
        to.u8_u24(if is_cnp { BECN } else { 0 }, self.dest_qp);
        to.u8_u24(
            if self.ack_request { ACK_REQUEST } else { 0 },
            self.psn.value(),
        );
        self.body.write(&mut to);
        to.len
    }
}

impl<'a> Packet<'a> {
    /// Parses the bytes from the BTH up to, but not including, the ICRC.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let [opcode, flags] = from.bytes()?;
        let pkey = u16::from_be_bytes(from.bytes()?);
        let (_, dest_qp) = from.u8_u24()?;
        let (ack_flags, psn) = from.u8_u24()?;
        let unreliable = opcode::is_unreliable(opcode);
        let operation = if unreliable {
            opcode & !UNRELIABLE
        } else {
            opcode
        };
        let body = Body::read(operation, &mut from)?;

        let padded = from.0;
        if flags & VERSION != 0 || padded.len() % 4 != 0 {
            return Err(Malformed);
        }
        if !padded.is_empty() && !body.takes_payload() {
            return Err(Malformed);
        }
        let pad = usize::from((flags >> PAD_SHIFT) & 3);
        let payload_len = padded.len().checked_sub(pad).ok_or(Malformed)?;
        Ok(Self {
            header: Header {
                pkey,
                dest_qp,
                psn: Psn::new(psn),
                unreliable,
                solicited: flags & SOLICITED != 0,
                mig_req: flags & MIG_REQ != 0,
                ack_request: ack_flags & ACK_REQUEST != 0,
                body,
            },
            payload: padded.get(..payload_len).ok_or(Malformed)?,
        })
    }
}
