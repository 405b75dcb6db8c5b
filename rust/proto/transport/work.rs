// SPDX-License-Identifier: GPL-2.0

//! Work requests, and what comes of them.

use crate::proto::wire::{AtomicOp, Network, GRH_LEN};

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The number of an address handle.
    pub handle: u32,
    /// The receiving queue pair.
    pub qp: u32,
    /// Its key. With the top bit set, the sending queue pair's own is used.
    pub qkey: u32,
}

/// What a send request asks for. A `key` and an `address` name memory of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Operation {
    /// A SEND on a connection.
    Send { immediate: Option<[u8; 4]> },
    /// An RDMA WRITE.
    Write {
        key: u32,
        address: u64,
        immediate: Option<[u8; 4]>,
    },
    /// An RDMA READ.
    Read { key: u32, address: u64 },
    /// An atomic operation.
    Atomic {
        key: u32,
        address: u64,
        op: AtomicOp,
    },
    /// A SEND of a datagram.
    Datagram {
        to: Destination,
        immediate: Option<[u8; 4]>,
    },
    /// Something that this queue pair cannot do, which fails in its turn.
    Invalid,
}

/// What the data area of a send request holds. The counts are the poster's, and not yet checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// That many bytes of the message itself.
    Inline(u32),
    /// That many scatter/gather entries.
    Sges(u32),
}

/// A private copy of a send queue entry.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest {
    /// The poster's own label.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// With which data.
    pub data: Data,
    /// Report success too.
    pub signalled: bool,
    /// Ask for a solicited event at the receiver.
    pub solicited: bool,
    /// Wait for earlier READs and atomics.
    pub fence: bool,
}

/// A private copy of a receive queue entry.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest {
    /// The poster's own label.
    pub id: u64,
    /// The number of scatter/gather entries, not yet checked.
    pub sges: u32,
}

/// How a work request ended, numbered as in the verbs API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was done.
    Success = 0,
    /// The message is too long, or the receive too short.
    LocalLength = 1,
    /// The request makes no sense on this queue pair.
    LocalOperation = 2,
    /// A local key does not allow the access.
    LocalProtection = 4,
    /// The queue pair failed before it was done.
    Flushed = 5,
    /// The peer's response does not fit the request.
    BadResponse = 7,
    /// A WRITE that had taken this receive was not allowed.
    LocalAccess = 8,
    /// The responder found the request invalid.
    RemoteInvalidRequest = 9,
    /// The responder did not allow the access.
    RemoteAccess = 10,
    /// The responder failed by its own fault.
    RemoteOperation = 11,
    /// The peer did not answer.
    RetryExceeded = 12,
    /// The peer posted no receive.
    RnrRetryExceeded = 13,
}

/// The kind of work that completed, numbered as in the verbs API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A SEND.
    Send = 0,
    /// An RDMA WRITE.
    Write = 1,
    /// An RDMA READ.
    Read = 2,
    /// A compare-and-swap.
    CompareSwap = 3,
    /// A fetch-and-add.
    FetchAdd = 4,
    /// A receive, taken by a SEND.
    Receive = 128,
    /// A receive, taken by a WRITE with immediate data.
    ReceiveWrite = 129,
}

/// How a datagram reached the port.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The bytes to put before its payload.
    pub grh: [u8; GRH_LEN],
    /// The version of IP.
    pub network: Network,
    /// The VLAN.
    pub vlan: Option<u16>,
}

/// What a completion says of a datagram's sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The sending queue pair.
    pub qp: u32,
    /// The version of IP.
    pub network: Network,
    /// The VLAN.
    pub vlan: Option<u16>,
}

/// The outcome of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The poster's own label.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// What it was.
    pub opcode: Opcode,
    /// The bytes transferred.
    pub len: u32,
    /// Immediate data that came with the message.
    pub immediate: Option<[u8; 4]>,
    /// The sender asked for an event.
    pub solicited: bool,
    /// Who sent the datagram.
    pub source: Option<Source>,
}

/// An asynchronous event of a queue pair, numbered as in the verbs API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It failed in a way that no completion can report.
    Fatal = 1,
    /// The peer sent an invalid request.
    InvalidRequest = 2,
    /// The peer tried an access that is not allowed.
    AccessViolation = 3,
    /// The first request arrived before it was ready to send.
    Established = 4,
    /// Every send that had begun has finished.
    Drained = 5,
}

impl Operation {
    /// Whether only a response with data, and never an ACK, completes it.
    pub(super) fn fetches(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Atomic { .. })
    }

    pub(super) fn opcode(&self) -> Opcode {
        match self {
            Self::Send { .. } | Self::Datagram { .. } | Self::Invalid => Opcode::Send,
            Self::Write { .. } => Opcode::Write,
            Self::Read { .. } => Opcode::Read,
            Self::Atomic { op, .. } => match op {
                AtomicOp::CompareSwap { .. } => Opcode::CompareSwap,
                AtomicOp::FetchAdd(_) => Opcode::FetchAdd,
            },
        }
    }
}

impl Completion {
    pub(super) fn new(id: u64, opcode: Opcode, status: Status) -> Self {
        Self {
            id,
            status,
            opcode,
            len: 0,
            immediate: None,
            solicited: false,
            source: None,
        }
    }
}
