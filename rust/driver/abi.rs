// SPDX-License-Identifier: GPL-2.0

//! Encodes and decodes WQEs and CQEs, in the layout that rdma-core's `rxe` provider uses.
//!
//! Kernel clients' WRs are stored in the same form, so that there is one way to read a work queue.
//! The fields in which `rdma_rxe` keeps its progress are never read.

use super::ring::Consumer;
pub(super) use crate::sys::uapi::rxe::{Cqe, RecvWqe, SendWqe};
use crate::{
    proto::{
        limits::Limits,
        transport::{
            Access, Bind, Data, LocalOp, Operation, RecvWr, SendWr, Service, UdDestination,
            WorkCompletion, SGE_LEN,
        },
        wire::{AtomicOp, Flush, Network, Reth},
    },
    sys::{
        plain::{flag, transmute, zeroed},
        uapi::rxe::{
            AtomicOperands, DatagramOperands, DmaInfo, FlushOperands, KeyOperands, RdmaOperands,
        },
        verbs::{self, Operands},
    },
};

pub(super) const MAX_SGES: u32 = Limits::MOST.max_send_sge;

const WRITE: u32 = 0;
const WRITE_WITH_IMMEDIATE: u32 = 1;
const SEND: u32 = 2;
const SEND_WITH_IMMEDIATE: u32 = 3;
const READ: u32 = 4;
const COMPARE_SWAP: u32 = 5;
const FETCH_ADD: u32 = 6;
const INVALIDATE: u32 = 7;
const BIND: u32 = 8;
const SEND_WITH_INVALIDATE: u32 = 9;
const FLUSH: u32 = 14;
const ATOMIC_WRITE: u32 = 15;
/// `IB_WR_REG_MR`. Only a kernel client has MRs that this opcode can name.
const REGISTER: u32 = 0x20;

const ZERO_BASED: u32 = 1 << 5;
const FLUSH_WHOLE_REGION: u8 = 1;

const FENCE: u32 = 1 << 0;
const SIGNALLED: u32 = 1 << 1;
const SOLICITED: u32 = 1 << 2;
const INLINE: u32 = 1 << 3;
const CHECKSUMS: u32 = 1 << 4;

const WITH_GRH: u32 = 1 << 0;
const WITH_IMMEDIATE: u32 = 1 << 1;
/// `IBV_WC_IP_CSUM_OK`. The kernel's `enum ib_wc_flags` has this bit and the next the other way
/// round.
const CHECKSUMS_GOOD: u32 = 1 << 2;
const WITH_INVALIDATE: u32 = 1 << 3;

pub(super) fn sge_bytes(sges: u32) -> usize {
    (sges as usize).saturating_mul(SGE_LEN)
}

pub(super) fn sge_count(sges: &[u8]) -> u32 {
    (sges.len() / SGE_LEN) as u32
}

impl SendWqe {
    /// Returns whether the WQE may wait for a batch: it is an unsignalled, unsolicited SEND or
    /// WRITE of at most `most` bytes.
    pub(super) fn can_wait(&self, most: u32) -> bool {
        matches!(
            self.opcode,
            WRITE | WRITE_WITH_IMMEDIATE | SEND | SEND_WITH_IMMEDIATE
        ) && self.flags & (SIGNALLED | SOLICITED) == 0
            && self.data.len <= most
    }

    /// Encodes a kernel client's `ib_send_wr` as a WQE, which `num_sge` SGEs or `inline_len` bytes
    /// of inline data follow. The kernel and the provider number opcodes and flags alike.
    pub(super) fn new(request: &verbs::SendWr<'_>, num_sge: u32, inline_len: u32) -> Self {
        let operands = match request.operands {
            Operands::None => zeroed(),
            Operands::Rdma { address, rkey } => transmute(RdmaOperands {
                address,
                rkey,
                ..zeroed()
            }),
            Operands::Atomic {
                address,
                compare_add,
                swap,
                rkey,
            } => transmute(AtomicOperands {
                address,
                compare_or_add: compare_add,
                swap,
                rkey,
                _unused: 0,
            }),
            Operands::Ud {
                ah,
                qp,
                qkey,
                pkey_index,
            } => transmute(DatagramOperands {
                qp,
                qkey,
                pkey_index,
                ah,
                ..zeroed()
            }),
            Operands::Reg {
                iova,
                len,
                key,
                access,
            } => transmute(KeyOperands {
                address: iova,
                len,
                new_rkey: key,
                access,
                ..zeroed()
            }),
        };
        Self {
            wr_id: request.wr_id,
            opcode: request.opcode,
            flags: request.flags & (FENCE | SIGNALLED | SOLICITED | CHECKSUMS),
            immediate: request.ex.to_ne_bytes(),
            operands,
            data: DmaInfo {
                len: inline_len,
                num_sge,
                ..zeroed()
            },
            ..zeroed()
        }
    }

    /// Returns the bytes of SGEs or inline data that the WQE claims to have. The claim is not
    /// checked here.
    pub(super) fn data_len(&self) -> usize {
        match self.data() {
            Data::Inline(len) => len as usize,
            Data::Sges(count) => sge_bytes(count),
        }
    }

    /// Decodes the WQE. The flag that asks for IP checksums counts only if the device `offloads`
    /// them.
    #[inline(always)]
    pub(super) fn request(&self, service: Service, signal_all: bool, offloads: bool) -> SendWr {
        SendWr {
            wr_id: self.wr_id,
            operation: self.operation(service, offloads),
            data: self.data(),
            signalled: signal_all || self.flags & SIGNALLED != 0,
            solicited: self.flags & SOLICITED != 0,
            fence: self.flags & FENCE != 0,
        }
    }

    fn data(&self) -> Data {
        // The provider's extended interface sets no flag for inline data, only a length.
        let DmaInfo { len, num_sge, .. } = self.data;
        match self.opcode {
            INVALIDATE | BIND | REGISTER | FLUSH => Data::Sges(0),
            _ if self.flags & INLINE != 0 || (num_sge == 0 && len != 0) => Data::Inline(len),
            _ => Data::Sges(num_sge),
        }
    }

    #[inline(always)]
    fn operation(&self, service: Service, offloads: bool) -> Operation {
        let immediate = matches!(self.opcode, SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE)
            .then_some(self.immediate);
        let rkey = u32::from_ne_bytes(self.immediate);
        match self.opcode {
            SEND | SEND_WITH_IMMEDIATE if service == Service::Ud => {
                let to: DatagramOperands = transmute(self.operands);
                let to = UdDestination {
                    ah: to.ah,
                    qp: to.qp,
                    qkey: to.qkey,
                    pkey_index: to.pkey_index,
                    checksums: offloads && self.flags & CHECKSUMS != 0,
                };
                Operation::Datagram { to, immediate }
            }
            SEND | SEND_WITH_IMMEDIATE => Operation::Send { immediate },
            WRITE | WRITE_WITH_IMMEDIATE | READ | ATOMIC_WRITE => {
                let RdmaOperands { address, rkey, .. } = transmute(self.operands);
                match self.opcode {
                    READ => Operation::Read { rkey, address },
                    ATOMIC_WRITE => Operation::AtomicWrite { rkey, address },
                    _ => Operation::Write {
                        rkey,
                        address,
                        immediate,
                    },
                }
            }
            COMPARE_SWAP | FETCH_ADD => {
                let atomic: AtomicOperands = transmute(self.operands);
                let (rkey, address, swap) = (atomic.rkey, atomic.address, atomic.swap);
                let op = match (self.opcode, atomic.compare_or_add) {
                    (FETCH_ADD, addend) => AtomicOp::FetchAdd(addend),
                    (_, compare) => AtomicOp::CompareSwap { compare, swap },
                };
                Operation::Atomic { rkey, address, op }
            }
            SEND_WITH_INVALIDATE => Operation::SendInvalidate { rkey },
            INVALIDATE => Operation::Local(LocalOp::Invalidate(rkey)),
            BIND | REGISTER => {
                let key: KeyOperands = transmute(self.operands);
                let access = Access::from_flags(key.access);
                Operation::Local(match self.opcode {
                    BIND => LocalOp::Bind(Bind {
                        mw_rkey: key.mw_rkey,
                        new_rkey: key.new_rkey,
                        mr_lkey: key.mr_lkey,
                        address: key.address,
                        len: key.len,
                        access,
                        zero_based: key.access & ZERO_BASED != 0,
                    }),
                    _ => LocalOp::Register {
                        key: key.new_rkey,
                        start: key.address,
                        len: key.len,
                        access,
                    },
                })
            }
            FLUSH => {
                let flush: FlushOperands = transmute(self.operands);
                let (key, address, len) = (flush.rkey, flush.address, self.data.len);
                Operation::Flush(Flush {
                    reth: Reth { key, address, len },
                    whole_region: flush.level == FLUSH_WHOLE_REGION,
                    placement: flush.placement,
                })
            }
            _ => Operation::Invalid,
        }
    }
}

impl RecvWqe {
    /// Encodes a kernel client's receive WR as a WQE.
    pub(super) fn new(wr_id: u64, num_sge: u32) -> Self {
        Self {
            wr_id,
            _reserved: 0,
            data: DmaInfo {
                num_sge,
                ..zeroed()
            },
        }
    }

    /// Returns the bytes in a receive WQE with `sges` SGEs.
    pub(super) fn len_with(sges: u32) -> usize {
        size_of::<Self>().saturating_add(sge_bytes(sges))
    }

    /// Copies the receive WQE at `position` of `queue`, and its SGEs to `sges`.
    pub(super) fn peek(queue: &Consumer, position: u32, sges: &mut [u8]) -> Option<RecvWr> {
        queue
            .peek(position, sges, Self::data_len)
            .map(Self::request)
    }

    fn data_len(&self) -> usize {
        sge_bytes(self.data.num_sge)
    }

    fn request(self) -> RecvWr {
        RecvWr {
            wr_id: self.wr_id,
            num_sge: self.data.num_sge,
        }
    }

    /// Takes the next receive WQE out of `queue`, and copies its SGEs to `sges`. The WQE stays
    /// queued if `suits` turns it down.
    #[inline]
    pub(super) fn take(
        queue: &mut Consumer,
        sges: &mut [u8],
        suits: impl FnOnce(&RecvWr, &[u8]) -> bool,
    ) -> Option<RecvWr> {
        let request = queue.read(sges, Self::data_len)?.request();
        if !suits(&request, sges) {
            queue.rewind();
            return None;
        }
        queue.retire();
        queue.free_retired();
        Some(request)
    }
}

impl Cqe {
    pub(super) fn new(completion: &WorkCompletion, qp: u32) -> Self {
        let source = completion.source();
        let link = source.link;
        Self {
            wr_id: completion.wr_id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_err: completion.vendor_err.into(),
            byte_len: completion.byte_len,
            immediate: completion
                .immediate
                .or(completion.invalidated_rkey.map(u32::to_ne_bytes))
                .unwrap_or_default(),
            qp,
            source_qp: source.qp,
            flags: flag(source.has_grh, WITH_GRH)
                | flag(source.checksums_good, CHECKSUMS_GOOD)
                | flag(completion.invalidated_rkey.is_some(), WITH_INVALIDATE)
                | flag(completion.immediate.is_some(), WITH_IMMEDIATE),
            pkey_index: source.pkey_index,
            slid: link.slid.0,
            // RoCE adapters report the IP version in the CQE's SL field, and UCX relies on that.
            sl: link.network.map_or(link.sl, |network| match network {
                Network::Ipv6 => 1,
                Network::Ipv4 => 2,
            }),
            path_bits: link.path_bits,
            port: link.port,
            _reserved: 0,
        }
    }
}
