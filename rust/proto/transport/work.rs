// SPDX-License-Identifier: GPL-2.0

//! Work requests (WRs), work completions and the asynchronous events of a QP.

use super::{Access, SgeList, WcStatus};
use crate::proto::{
    reason::{Effect, Failure, Reason},
    wire::{opcode, AtomicOp, Encapsulation, Flush, Lid, Network, RouteHeaders, GRH_LEN},
};

/// The destination of a UD SEND.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdDestination {
    /// The number of an AH.
    pub ah: u32,
    /// The remote QP number.
    pub qp: u32,
    /// The remote Q_Key. With the top bit set, the sending QP's own Q_Key is used.
    pub qkey: u32,
    /// The index of the P_Key to send with. Only QP1 chooses one for each WR.
    pub pkey_index: u16,
    /// The payload is an IP packet whose checksums the device must fill in.
    pub checksums: bool,
}

/// The operands of a WR that binds an MW.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The MW's present rkey.
    pub mw_rkey: u32,
    /// The MW's next rkey, of which only the 8-bit tag counts.
    pub new_rkey: u32,
    /// The lkey of the MR that the MW is bound to.
    pub mr_lkey: u32,
    /// The address in the MR at which the MW starts.
    pub address: u64,
    /// The MW's length. Zero unbinds an MW of type 1.
    pub len: u64,
    /// The remote access that the MW allows.
    pub access: Access,
    /// A peer addresses the MW by offsets from zero.
    pub zero_based: bool,
}

/// A local operation: a WR that changes a key and sends no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum LocalOp {
    /// A fast registration, which makes an MR valid with the pages that were mapped last.
    Register {
        key: u32,
        start: u64,
        len: u64,
        access: Access,
    },
    /// The bind of an MW.
    Bind(Bind),
    /// A local invalidate of a fast-registered MR or of an MW of type 2.
    Invalidate(u32),
}

/// The operation of a send WR. An `rkey` and an `address` name memory of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Operation {
    /// An RC or UC SEND.
    Send { immediate: Option<[u8; 4]> },
    /// An RDMA WRITE.
    Write {
        rkey: u32,
        address: u64,
        immediate: Option<[u8; 4]>,
    },
    /// An RDMA READ.
    Read { rkey: u32, address: u64 },
    /// An atomic operation.
    Atomic {
        rkey: u32,
        address: u64,
        op: AtomicOp,
    },
    /// A UD SEND.
    Datagram {
        to: UdDestination,
        immediate: Option<[u8; 4]>,
    },
    /// A SEND that invalidates an rkey of the responder.
    SendInvalidate { rkey: u32 },
    /// A FLUSH.
    Flush(Flush),
    /// An ATOMIC_WRITE of eight bytes of inline data.
    AtomicWrite { rkey: u32, address: u64 },
    /// A local operation.
    Local(LocalOp),
    /// An opcode that softib does not know. The WQE fails once the WQEs before it have completed.
    Invalid,
}

/// What follows the header of a send WQE. The counts come from the poster, and are not yet checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// This many bytes of inline data.
    Inline(u32),
    /// This many SGEs.
    Sges(u32),
}

/// A send WR, decoded from a private copy of its WQE.
#[derive(Clone, Copy, Debug)]
pub struct SendWr {
    /// The poster's identifier, which the CQE returns.
    pub wr_id: u64,
    /// The opcode and its operands.
    pub operation: Operation,
    /// The SGEs or the inline data.
    pub data: Data,
    /// The WR gets a CQE even if it succeeds.
    pub signalled: bool,
    /// The last packet asks for a solicited event at the responder.
    pub solicited: bool,
    /// The WR waits for earlier READs and atomics.
    pub fence: bool,
}

/// A receive WR, decoded from a private copy of its WQE.
#[derive(Clone, Copy, Debug)]
pub struct RecvWr {
    /// The poster's identifier, which the CQE returns.
    pub wr_id: u64,
    /// The number of SGEs, not yet checked.
    pub num_sge: u32,
}

/// The opcode of a work completion, numbered as in `enum ib_wc_opcode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WcOpcode {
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
    /// The bind of an MW.
    Bind = 5,
    /// A local invalidation.
    Invalidate = 6,
    /// A FLUSH.
    Flush = 8,
    /// An ATOMIC_WRITE.
    AtomicWrite = 9,
    /// A fast registration.
    Register = 10,
    /// A receive WQE that a SEND has consumed.
    Receive = 128,
    /// A receive WQE that an RDMA WRITE with immediate data has consumed.
    ReceiveWrite = 129,
}

/// The fields that the link layer adds to the CQE of a UD packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdLink {
    /// The port that the packet came in through.
    pub port: u8,
    /// LRH:SLID, which RoCE lacks.
    pub slid: Lid,
    /// LRH:SL, which RoCE lacks.
    pub sl: u8,
    /// The path bits of LRH:DLID, which RoCE lacks.
    pub path_bits: u8,
    /// On RoCE, the version of IP.
    pub network: Option<Network>,
    /// On RoCE, the VLAN of the DGID.
    pub vlan: Option<u16>,
}

impl UdLink {
    /// The values that a CQE has without a UD packet.
    pub const NONE: Self = Self {
        port: 1,
        slid: Lid(0),
        sl: 0,
        path_bits: 0,
        network: None,
        vlan: None,
    };
}

/// What the link knows of a UD packet, beyond its transport headers.
#[derive(Clone, Copy, Debug)]
pub struct UdOrigin {
    /// The GRH to put before the payload. The receive buffer's first 40 bytes are reserved even
    /// without one.
    pub grh: Option<[u8; GRH_LEN]>,
    /// The link layer that the packet came by.
    pub link: UdLink,
}

impl UdOrigin {
    /// Returns the origin of a packet of `len` bytes with these headers. `link` has the fields that
    /// no header holds: the port, the path bits and the VLAN.
    pub fn new(headers: &Encapsulation, len: usize, link: UdLink) -> Self {
        match *headers {
            Encapsulation::Ip(ip_udp) => Self {
                grh: Some(ip_udp.grh()),
                link: UdLink {
                    network: Some(ip_udp.network()),
                    ..link
                },
            },
            Encapsulation::Fabric(RouteHeaders { slid, sl, grh, .. }) => Self {
                grh: grh.map(|grh| grh.encode(len)),
                link: UdLink { slid, sl, ..link },
            },
        }
    }
}

/// The fields of a work completion that only UD has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdSource {
    /// The source QP number.
    pub qp: u32,
    /// The link layer that the packet came by.
    pub link: UdLink,
    /// The index of the P_Key that the packet matched.
    pub pkey_index: u16,
    /// The packet had a GRH.
    pub has_grh: bool,
    /// The payload is an IP packet whose checksums were verified.
    pub checksums_good: bool,
}

/// A work completion, from which the driver writes a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkCompletion {
    /// The `wr_id` of the WR.
    pub wr_id: u64,
    /// The completion status.
    pub status: WcStatus,
    /// The number of the [`Reason`] for a failure, and otherwise zero.
    pub vendor_err: u16,
    /// The operation, which is valid only on success.
    pub opcode: WcOpcode,
    /// The bytes transferred.
    pub byte_len: u32,
    /// Immediate data that came with the message.
    pub immediate: Option<[u8; 4]>,
    /// The rkey that a SEND with invalidate has invalidated.
    pub invalidated_rkey: Option<u32>,
    /// The sender asked for a solicited event.
    pub solicited: bool,
    /// The source of a UD packet.
    pub source: Option<UdSource>,
}

/// An asynchronous event of a QP, numbered as in `enum ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpEvent {
    /// `QP_FATAL`: the QP failed in a way that no CQE can report.
    Fatal = 1,
    /// `QP_REQ_ERR`: the peer sent an invalid request.
    InvalidRequest = 2,
    /// `QP_ACCESS_ERR`: the peer used an rkey that does not allow the access.
    AccessViolation = 3,
    /// `COMM_EST`: the first request arrived while the QP was in RTR.
    CommEstablished = 4,
    /// `SQ_DRAINED`: in SQD, every send WQE that had begun has completed.
    SqDrained = 5,
    /// `PATH_MIG_ERR`: a packet asked an armed QP to migrate, but did not take its alternate path.
    PathMigrationError = 7,
    /// `QP_LAST_WQE_REACHED`: the QP is in ERR, and takes no more WQEs from its SRQ (IBA 10.3.1).
    LastWqeReached = 16,
}

impl Operation {
    /// Returns whether the operation counts against `max_rd_atomic`. Only its own response
    /// completes such an operation, and never an ACK.
    pub fn is_rd_atomic(&self) -> bool {
        matches!(
            self,
            Self::Read { .. } | Self::Atomic { .. } | Self::Flush(_) | Self::AtomicWrite { .. }
        )
    }

    /// Returns the rkey and the address in the peer's memory, if the operation names any.
    pub fn target(&self) -> Option<(u32, u64)> {
        match *self {
            Self::Write { rkey, address, .. }
            | Self::Read { rkey, address }
            | Self::Atomic { rkey, address, .. }
            | Self::AtomicWrite { rkey, address } => Some((rkey, address)),
            Self::Flush(Flush { reth, .. }) => Some((reth.key, reth.address)),
            Self::SendInvalidate { rkey } => Some((rkey, 0)),
            _ => None,
        }
    }

    /// Returns the BTH opcode that the operation would have as a single RC packet, unless it sends
    /// none.
    pub fn packet_opcode(&self) -> Option<u8> {
        Some(match self {
            Self::Send { immediate: None } => opcode::SEND_ONLY,
            Self::Send { .. } => opcode::SEND_ONLY_IMMEDIATE,
            Self::Write {
                immediate: None, ..
            } => opcode::WRITE_ONLY,
            Self::Write { .. } => opcode::WRITE_ONLY_IMMEDIATE,
            Self::Read { .. } => opcode::READ_REQUEST,
            Self::Atomic {
                op: AtomicOp::FetchAdd(_),
                ..
            } => opcode::FETCH_ADD,
            Self::Atomic { .. } => opcode::COMPARE_SWAP,
            Self::Datagram {
                immediate: None, ..
            } => opcode::DATAGRAM,
            Self::Datagram { .. } => opcode::DATAGRAM_IMMEDIATE,
            Self::SendInvalidate { .. } => opcode::SEND_ONLY_INVALIDATE,
            Self::Flush(_) => opcode::FLUSH,
            Self::AtomicWrite { .. } => opcode::ATOMIC_WRITE,
            Self::Local(_) | Self::Invalid => return None,
        })
    }

    pub(super) fn opcode(&self) -> WcOpcode {
        match self {
            Self::Send { .. }
            | Self::SendInvalidate { .. }
            | Self::Datagram { .. }
            | Self::Invalid => WcOpcode::Send,
            Self::Flush(_) => WcOpcode::Flush,
            Self::AtomicWrite { .. } => WcOpcode::AtomicWrite,
            Self::Local(LocalOp::Register { .. }) => WcOpcode::Register,
            Self::Local(LocalOp::Bind(_)) => WcOpcode::Bind,
            Self::Local(LocalOp::Invalidate(_)) => WcOpcode::Invalidate,
            Self::Write { .. } => WcOpcode::Write,
            Self::Read { .. } => WcOpcode::Read,
            Self::Atomic { op, .. } => match op {
                AtomicOp::CompareSwap { .. } => WcOpcode::CompareSwap,
                AtomicOp::FetchAdd(_) => WcOpcode::FetchAdd,
            },
        }
    }
}

impl SendWr {
    /// Returns the SGEs in the WQE's data `area`. There are none if the data is inline, or if they
    /// do not fit the area.
    pub fn sges<'a>(&self, area: &'a [u8]) -> SgeList<'a> {
        let sges = match self.data {
            Data::Sges(count) => SgeList::new(area, count),
            Data::Inline(_) => None,
        };
        sges.unwrap_or(SgeList::whole(&[]))
    }

    /// Returns a failure that concerns this WR.
    pub fn failure(&self, reason: Reason, effect: Effect) -> Failure {
        Failure {
            wr_id: Some(self.wr_id),
            opcode: self.operation.packet_opcode(),
            datagram_peer: match self.operation {
                Operation::Datagram { to, .. } => Some(to.qp),
                _ => None,
            },
            ..Failure::new(reason, effect)
        }
    }
}

impl WorkCompletion {
    /// Returns the source of a datagram. Any other completion reports zeros and port 1.
    #[inline]
    pub fn source(&self) -> UdSource {
        self.source.unwrap_or(UdSource {
            qp: 0,
            link: UdLink::NONE,
            pkey_index: 0,
            has_grh: false,
            checksums_good: false,
        })
    }

    /// Returns the completion of a failed WR. Adapters give it neither its opcode nor a length, so
    /// both are zero.
    pub(super) fn failed(wr_id: u64, status: WcStatus, reason: &Reason) -> Self {
        Self {
            status,
            vendor_err: reason.number(),
            ..Self::new(wr_id, WcOpcode::Send)
        }
    }

    pub(super) fn new(wr_id: u64, opcode: WcOpcode) -> Self {
        Self {
            wr_id,
            status: WcStatus::Success,
            vendor_err: 0,
            opcode,
            byte_len: 0,
            immediate: None,
            invalidated_rkey: None,
            solicited: false,
            source: None,
        }
    }
}
