// SPDX-License-Identifier: GPL-2.0

//! A packet's operation, and the extended transport headers that follow the BTH for it.

use super::{
    bytes::{Reader, Writer},
    opcode::*,
    Malformed,
};

/// The selectivity level in the FETH that stands for the whole MR.
const WHOLE_REGION: u8 = 0x10;
/// The placement type in the FETH.
const PLACEMENT: u8 = 0x0f;
/// The credit count in an AETH by which a responder says that it does not use end-to-end flow
/// control.
const NO_CREDIT_LIMIT: u8 = 0x1f;
/// The reserved bytes that follow the BTH of a CNP.
pub(super) const CNP_RESERVED_LEN: usize = 16;

/// A packet's place in its message: First, Middle, Last or Only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The packet starts the message.
    pub first: bool,
    /// The packet ends the message.
    pub last: bool,
}

/// A range of registered memory, as an SGE or a RETH names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MrRange {
    /// The lkey or rkey.
    pub key: u32,
    /// The address of the first byte, in the MR's own address space.
    pub address: u64,
    /// The number of bytes.
    pub len: u32,
}

/// A scatter/gather entry (SGE): a range of local memory, whose key is an lkey.
pub type Sge = MrRange;

/// The RDMA extended transport header (RETH): a range of the responder's memory, whose key is an
/// rkey.
pub type Reth = MrRange;

/// The operation and the operands of an AtomicETH, which act on eight bytes of the responder's
/// memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// CmpSwap: stores `swap` if the target holds `compare`.
    CompareSwap {
        /// The value to expect.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// FetchAdd: adds this value to the target.
    FetchAdd(u64),
}

/// The FETH and the RETH of a FLUSH request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// The range to flush.
    pub reth: Reth,
    /// The FETH's selectivity level asks for the whole MR, whatever the range.
    pub whole_region: bool,
    /// The FETH's placement type: 1 for global visibility, 2 for persistence, or both.
    pub placement: u8,
}

/// The NAK code in an AETH: why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// PSN sequence error: an earlier packet is missing.
    Sequence = 0,
    /// Invalid request: the request breaks the protocol.
    InvalidRequest = 1,
    /// Remote access error: the rkey, the range or the kind of access is not allowed.
    Access = 2,
    /// Remote operational error: the responder failed by its own fault.
    Operation = 3,
}

/// The syndrome of an AETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// ACK: everything up to and including this PSN was executed.
    Ack,
    /// RNR NAK: no receive WQE was posted. The requester retries after the time with this 5-bit
    /// code.
    Rnr(u8),
    /// NAK: this PSN was refused, and everything before it was executed.
    Nak(Nak),
}

/// The ACK extended transport header (AETH).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aeth {
    /// ACK, RNR NAK or NAK.
    pub syndrome: Syndrome,
    /// The MSN: the number of messages that the responder has finished, in 24 bits.
    pub msn: u32,
}

/// A packet's operation, with its extended transport headers.
///
/// ImmDt is opaque, so it stays in wire order. Only the last packet of a message carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Body {
    /// A packet of an RC or UC SEND.
    Send {
        part: Part,
        immediate: Option<[u8; 4]>,
    },
    /// A packet of an RDMA WRITE. The first packet, and no other, has a RETH.
    Write {
        reth: Option<Reth>,
        last: bool,
        immediate: Option<[u8; 4]>,
    },
    /// An RDMA READ request.
    Read(Reth),
    /// An atomic request, with the fields of its AtomicETH.
    Atomic {
        rkey: u32,
        address: u64,
        op: AtomicOp,
    },
    /// The last packet of a SEND with Invalidate, whose IETH names an rkey of the receiver.
    SendInvalidate { first: bool, rkey: u32 },
    /// A FLUSH request, which makes earlier writes globally visible or persistent.
    Flush(Flush),
    /// An ATOMIC WRITE request, which stores eight aligned bytes at once.
    AtomicWrite {
        rkey: u32,
        address: u64,
        value: [u8; 8],
    },
    /// A packet of an RDMA READ response. A middle packet has no AETH, and so no `msn`.
    ReadResponse { part: Part, msn: u32 },
    /// An ACK or a NAK.
    Ack(Aeth),
    /// The response to an atomic request. `original` is its AtomicAckETH.
    AtomicAck { msn: u32, original: u64 },
    /// A UD SEND, with the Q_Key and the source QP of its DETH.
    Datagram {
        qkey: u32,
        source_qp: u32,
        immediate: Option<[u8; 4]>,
    },
    /// RoCEv2's congestion notification packet (CNP).
    Cnp,
}

impl Part {
    const FIRST: Self = Self::new(true, false);
    pub(super) const MIDDLE: Self = Self::new(false, false);
    const LAST: Self = Self::new(false, true);
    const ONLY: Self = Self::new(true, true);

    const fn new(first: bool, last: bool) -> Self {
        Self { first, last }
    }

    /// Picks from a family of opcodes, given as first, middle, last and only.
    fn pick(self, [first, middle, last, only]: [u8; 4]) -> u8 {
        match self {
            Self::FIRST => first,
            Self::MIDDLE => middle,
            Self::LAST => last,
            Self::ONLY => only,
        }
    }
}

impl MrRange {
    /// Returns at most `len` bytes of this range, from `offset` on.
    pub fn slice(self, offset: u32, len: u32) -> Self {
        Self {
            key: self.key,
            address: self.address.wrapping_add(offset.into()),
            len: self.len.saturating_sub(offset).min(len),
        }
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            address: from.u64()?,
            key: from.u32()?,
            len: from.u32()?,
        })
    }

    fn write(&self, to: &mut Writer<'_>) {
        to.u64(self.address);
        to.u32(self.key);
        to.u32(self.len);
    }
}

impl Aeth {
    fn read(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (code, msn) = from.u8_u24()?;
        let syndrome = match code {
            0x00..=0x1f => Syndrome::Ack,
            0x20..=0x3f => Syndrome::Rnr(code & 0x1f),
            0x60 => Syndrome::Nak(Nak::Sequence),
            0x61 => Syndrome::Nak(Nak::InvalidRequest),
            0x62 => Syndrome::Nak(Nak::Access),
            0x63 => Syndrome::Nak(Nak::Operation),
            _ => return Err(Malformed),
        };
        Ok(Self { syndrome, msn })
    }

    /// Reads the AETH of a response that brings data, which cannot be a NAK, and returns its MSN.
    fn read_positive(from: &mut Reader<'_>) -> Result<u32, Malformed> {
        let Self { syndrome, msn } = Self::read(from)?;
        (syndrome == Syndrome::Ack).then_some(msn).ok_or(Malformed)
    }

    fn write(&self, to: &mut Writer<'_>) {
        let code = match self.syndrome {
            Syndrome::Ack => NO_CREDIT_LIMIT,
            Syndrome::Rnr(timer) => 0x20 | (timer & 0x1f),
            Syndrome::Nak(reason) => 0x60 | reason as u8,
        };
        to.u8_u24(code, self.msn);
    }
}

impl Body {
    /// Returns the body of one packet of a train that has this body. `within` says where in the
    /// train that packet is.
    pub fn narrowed_to(self, within: Part) -> Self {
        let narrow = |first: bool, last: bool| Part {
            first: first && within.first,
            last: last && within.last,
        };
        match self {
            Self::Send { part, immediate } => Self::Send {
                part: narrow(part.first, part.last),
                immediate,
            },
            Self::Write {
                reth,
                last,
                immediate,
            } => Self::Write {
                reth: reth.filter(|_| within.first),
                last: last && within.last,
                immediate,
            },
            Self::SendInvalidate { first, rkey } if within.last => Self::SendInvalidate {
                first: first && within.first,
                rkey,
            },
            Self::SendInvalidate { first, .. } => Self::Send {
                part: narrow(first, false),
                immediate: None,
            },
            Self::ReadResponse { part, msn } => Self::ReadResponse {
                part: narrow(part.first, part.last),
                msn,
            },
            single => single,
        }
    }

    /// Reads the extended transport headers that an RC or UD `opcode` calls for.
    #[inline(always)]
    pub(super) fn read(opcode: u8, from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let part = match opcode {
            SEND_FIRST | WRITE_FIRST | READ_RESPONSE_FIRST => Part::FIRST,
            SEND_MIDDLE | WRITE_MIDDLE | READ_RESPONSE_MIDDLE => Part::MIDDLE,
            SEND_LAST | SEND_LAST_IMMEDIATE | WRITE_LAST | WRITE_LAST_IMMEDIATE
            | READ_RESPONSE_LAST => Part::LAST,
            _ => Part::ONLY,
        };
        let immediate = |from: &mut Reader<'_>| match opcode {
            SEND_LAST_IMMEDIATE | SEND_ONLY_IMMEDIATE | WRITE_LAST_IMMEDIATE
            | WRITE_ONLY_IMMEDIATE | DATAGRAM_IMMEDIATE => from.bytes().map(Some),
            _ => Ok(None),
        };
        Ok(match opcode {
            SEND_FIRST..=SEND_ONLY_IMMEDIATE => Self::Send {
                part,
                immediate: immediate(from)?,
            },
            WRITE_FIRST..=WRITE_ONLY_IMMEDIATE => Self::Write {
                reth: part.first.then(|| Reth::read(from)).transpose()?,
                last: part.last,
                immediate: immediate(from)?,
            },
            READ_REQUEST => Self::Read(Reth::read(from)?),
            READ_RESPONSE_MIDDLE => Self::ReadResponse { part, msn: 0 },
            READ_RESPONSE_FIRST | READ_RESPONSE_LAST | READ_RESPONSE_ONLY => Self::ReadResponse {
                part,
                msn: Aeth::read_positive(from)?,
            },
            ACK => Self::Ack(Aeth::read(from)?),
            ATOMIC_ACK => Self::AtomicAck {
                msn: Aeth::read_positive(from)?,
                original: from.u64()?,
            },
            COMPARE_SWAP | FETCH_ADD => {
                let (address, rkey) = (from.u64()?, from.u32()?);
                let (swap, compare) = (from.u64()?, from.u64()?);
                let op = match opcode {
                    COMPARE_SWAP => AtomicOp::CompareSwap { compare, swap },
                    _ => AtomicOp::FetchAdd(swap),
                };
                Self::Atomic { rkey, address, op }
            }
            SEND_LAST_INVALIDATE | SEND_ONLY_INVALIDATE => Self::SendInvalidate {
                first: opcode == SEND_ONLY_INVALIDATE,
                rkey: from.u32()?,
            },
            FLUSH => {
                let [.., scope] = from.bytes::<4>()?;
                Self::Flush(Flush {
                    reth: Reth::read(from)?,
                    whole_region: scope & WHOLE_REGION != 0,
                    placement: scope & PLACEMENT,
                })
            }
            ATOMIC_WRITE => match Reth::read(from)? {
                Reth {
                    key: rkey,
                    address,
                    len: 8,
                } => Self::AtomicWrite {
                    rkey,
                    address,
                    value: from.bytes()?,
                },
                _ => return Err(Malformed),
            },
            DATAGRAM | DATAGRAM_IMMEDIATE => Self::Datagram {
                qkey: from.u32()?,
                source_qp: from.u8_u24()?.1,
                immediate: immediate(from)?,
            },
            CNP => from.bytes::<CNP_RESERVED_LEN>().map(|_| Self::Cnp)?,
            _ => return Err(Malformed),
        })
    }

    /// Returns the BTH's opcode for RC or UD. For UC, the caller adds `opcode::UNRELIABLE`.
    #[inline]
    pub fn opcode(&self) -> u8 {
        match *self {
            Self::Send { part, immediate } => part.pick(match immediate {
                None => [SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY],
                Some(_) => [
                    SEND_FIRST,
                    SEND_MIDDLE,
                    SEND_LAST_IMMEDIATE,
                    SEND_ONLY_IMMEDIATE,
                ],
            }),
            Self::Write {
                reth,
                last,
                immediate,
            } => Part::new(reth.is_some(), last).pick(match immediate {
                None => [WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY],
                Some(_) => [
                    WRITE_FIRST,
                    WRITE_MIDDLE,
                    WRITE_LAST_IMMEDIATE,
                    WRITE_ONLY_IMMEDIATE,
                ],
            }),
            Self::Read(_) => READ_REQUEST,
            Self::Atomic { op, .. } => match op {
                AtomicOp::CompareSwap { .. } => COMPARE_SWAP,
                AtomicOp::FetchAdd(_) => FETCH_ADD,
            },
            Self::SendInvalidate { first: true, .. } => SEND_ONLY_INVALIDATE,
            Self::SendInvalidate { .. } => SEND_LAST_INVALIDATE,
            Self::Flush(_) => FLUSH,
            Self::AtomicWrite { .. } => ATOMIC_WRITE,
            Self::ReadResponse { part, .. } => part.pick([
                READ_RESPONSE_FIRST,
                READ_RESPONSE_MIDDLE,
                READ_RESPONSE_LAST,
                READ_RESPONSE_ONLY,
            ]),
            Self::Ack(_) => ACK,
            Self::AtomicAck { .. } => ATOMIC_ACK,
            Self::Datagram { immediate, .. } => immediate.map_or(DATAGRAM, |_| DATAGRAM_IMMEDIATE),
            Self::Cnp => CNP,
        }
    }

    #[inline(always)]
    pub(super) fn write(&self, to: &mut Writer<'_>) {
        match *self {
            Self::Write {
                reth: Some(range), ..
            }
            | Self::Read(range) => range.write(to),
            Self::Atomic { rkey, address, op } => {
                let (swap, compare) = match op {
                    AtomicOp::CompareSwap { compare, swap } => (swap, compare),
                    AtomicOp::FetchAdd(addend) => (addend, 0),
                };
                to.u64(address);
                to.u32(rkey);
                to.u64(swap);
                to.u64(compare);
            }
            Self::ReadResponse { part, msn } if part != Part::MIDDLE => {
                to.u8_u24(NO_CREDIT_LIMIT, msn);
            }
            Self::SendInvalidate { rkey, .. } => to.u32(rkey),
            Self::Flush(flush) => {
                let scope = if flush.whole_region { WHOLE_REGION } else { 0 };
                to.bytes([0, 0, 0, scope | (flush.placement & PLACEMENT)]);
                flush.reth.write(to);
            }
            Self::AtomicWrite {
                rkey,
                address,
                value,
            } => {
                Reth {
                    key: rkey,
                    address,
                    len: 8,
                }
                .write(to);
                to.bytes(value);
            }
            Self::Ack(aeth) => aeth.write(to),
            Self::AtomicAck { msn, original } => {
                to.u8_u24(NO_CREDIT_LIMIT, msn);
                to.u64(original);
            }
            Self::Datagram {
                qkey, source_qp, ..
            } => {
                to.u32(qkey);
                to.u8_u24(0, source_qp);
            }
            Self::Cnp => to.bytes([0; CNP_RESERVED_LEN]),
            _ => {}
        }
        if let Some(immediate) = self.immediate() {
            to.bytes(immediate);
        }
    }

    /// Returns the packet's ImmDt, if it has one.
    pub fn immediate(&self) -> Option<[u8; 4]> {
        match *self {
            Self::Send {
                part: Part { last: true, .. },
                immediate,
            }
            | Self::Write {
                last: true,
                immediate,
                ..
            }
            | Self::Datagram { immediate, .. } => immediate,
            _ => None,
        }
    }

    /// Returns whether this is an ACK, a NAK or an atomic ACK. Congestion control ignores those.
    pub fn is_acknowledgement(&self) -> bool {
        matches!(self, Self::Ack(_) | Self::AtomicAck { .. })
    }

    /// Returns whether a payload may follow the headers of this operation.
    pub(super) fn takes_payload(&self) -> bool {
        !matches!(
            self,
            Self::Read(_)
                | Self::Atomic { .. }
                | Self::Flush(_)
                | Self::AtomicWrite { .. }
                | Self::Ack(_)
                | Self::AtomicAck { .. }
                | Self::Cnp
        )
    }
}
