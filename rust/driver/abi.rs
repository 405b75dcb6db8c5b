// SPDX-License-Identifier: GPL-2.0

//! The entries of the rings, as rdma-core's `rxe` provider reads and writes them. Kernel clients'
//! requests are stored in the same form, so that there is one way to read a queue.
//!
//! The fields in which `rdma_rxe` keeps its progress are never read.

use kernel::prelude::*;
use zerocopy::FromZeros;
use zerocopy_derive::Immutable;

use crate::proto::{
    transport::{
        Completion, Data, Destination, Operation, ReceiveRequest, SendRequest, Service, SGE_LEN,
    },
    wire::{AtomicOp, Network},
};

const WRITE: u32 = 0;
const WRITE_WITH_IMMEDIATE: u32 = 1;
const SEND: u32 = 2;
const SEND_WITH_IMMEDIATE: u32 = 3;
const READ: u32 = 4;
const COMPARE_SWAP: u32 = 5;
const FETCH_ADD: u32 = 6;

const FENCE: u32 = 1 << 0;
const SIGNALLED: u32 = 1 << 1;
const SOLICITED: u32 = 1 << 2;
const INLINE: u32 = 1 << 3;

const WITH_GRH: u32 = 1 << 0;
const WITH_IMMEDIATE: u32 = 1 << 1;

/// `rxe_dma_info`, which the data area follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DataHeader {
    len: u32,
    _progress: [u32; 2],
    sges: u32,
    _more_progress: [u32; 2],
}

/// `rxe_send_wqe`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SendEntry {
    id: u64,
    _reserved: u32,
    opcode: u32,
    flags: u32,
    immediate: [u8; 4],
    /// A union of [`RdmaOperands`], [`AtomicOperands`] and [`DatagramOperands`].
    operands: [u8; 32],
    _legacy_address: [u64; 11],
    _progress: [u64; 5],
    data: DataHeader,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RdmaOperands {
    address: u64,
    key: u32,
    _unused: [u32; 5],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AtomicOperands {
    address: u64,
    compare_or_add: u64,
    swap: u64,
    key: u32,
    _unused: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DatagramOperands {
    qp: u32,
    qkey: u32,
    _pkey_index: u32,
    handle: u32,
    _unused: [u32; 4],
}

/// `rxe_recv_wqe`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct ReceiveEntry {
    id: u64,
    _reserved: u64,
    data: DataHeader,
}

/// `ib_uverbs_wc`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct CompletionEntry {
    id: u64,
    status: u32,
    opcode: u32,
    vendor_error: u32,
    len: u32,
    immediate: [u8; 4],
    qp: u32,
    source_qp: u32,
    flags: u32,
    pkey_index: u16,
    source_lid: u16,
    service_level: u8,
    path_bits: u8,
    port: u8,
    _reserved: u8,
}

static_assert!(size_of::<SendEntry>() == 208);
static_assert!(size_of::<ReceiveEntry>() == 40);
static_assert!(size_of::<CompletionEntry>() == 48);

fn flag(set: bool, bit: u32) -> u32 {
    if set {
        bit
    } else {
        0
    }
}

impl SendEntry {
    /// The entry for a kernel client's request.
    pub(super) fn new(request: &SendRequest) -> Result<Self> {
        let rdma = |key, address| {
            zerocopy::transmute!(RdmaOperands {
                address,
                key,
                _unused: [0; 5]
            })
        };
        let send = |immediate: Option<_>| immediate.map_or(SEND, |_| SEND_WITH_IMMEDIATE);
        let (opcode, immediate, operands) = match request.operation {
            Operation::Send { immediate } => (send(immediate), immediate, [0; 32]),
            Operation::Write {
                key,
                address,
                immediate,
            } => (
                immediate.map_or(WRITE, |_| WRITE_WITH_IMMEDIATE),
                immediate,
                rdma(key, address),
            ),
            Operation::Read { key, address } => (READ, None, rdma(key, address)),
            Operation::Atomic { key, address, op } => {
                let (opcode, compare_or_add, swap) = match op {
                    AtomicOp::CompareSwap { compare, swap } => (COMPARE_SWAP, compare, swap),
                    AtomicOp::FetchAdd(addend) => (FETCH_ADD, addend, 0),
                };
                (
                    opcode,
                    None,
                    zerocopy::transmute!(AtomicOperands {
                        address,
                        compare_or_add,
                        swap,
                        key,
                        _unused: 0
                    }),
                )
            }
            Operation::Datagram {
                to: Destination { handle, qp, qkey },
                immediate,
            } => {
                let operands = DatagramOperands {
                    qp,
                    qkey,
                    _pkey_index: 0,
                    handle,
                    _unused: [0; 4],
                };
                (send(immediate), immediate, zerocopy::transmute!(operands))
            }
            Operation::Invalid => return Err(EINVAL),
        };
        let Data::Sges(sges) = request.data else {
            return Err(EINVAL);
        };
        Ok(Self {
            id: request.id,
            opcode,
            flags: flag(request.fence, FENCE)
                | flag(request.signalled, SIGNALLED)
                | flag(request.solicited, SOLICITED),
            immediate: immediate.unwrap_or_default(),
            operands,
            data: DataHeader {
                sges,
                ..FromZeros::new_zeroed()
            },
            ..FromZeros::new_zeroed()
        })
    }

    /// The bytes of the data area that are in use, if the entry is to be believed.
    pub(super) fn data_len(&self) -> usize {
        match self.data() {
            Data::Inline(len) => len as usize,
            Data::Sges(count) => (count as usize).saturating_mul(SGE_LEN),
        }
    }

    pub(super) fn request(&self, service: Service, signal_all: bool) -> SendRequest {
        SendRequest {
            id: self.id,
            operation: self.operation(service),
            data: self.data(),
            signalled: signal_all || self.flags & SIGNALLED != 0,
            solicited: self.flags & SOLICITED != 0,
            fence: self.flags & FENCE != 0,
        }
    }

    fn data(&self) -> Data {
        // The provider's extended interface sets no flag for inline data, only a length.
        let DataHeader { len, sges, .. } = self.data;
        match self.flags & INLINE != 0 || (sges == 0 && len != 0) {
            true => Data::Inline(len),
            false => Data::Sges(sges),
        }
    }

    fn operation(&self, service: Service) -> Operation {
        let immediate = matches!(self.opcode, SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE)
            .then_some(self.immediate);
        match self.opcode {
            SEND | SEND_WITH_IMMEDIATE if service == Service::Datagram => {
                let DatagramOperands {
                    qp, qkey, handle, ..
                } = zerocopy::transmute!(self.operands);
                Operation::Datagram {
                    to: Destination { handle, qp, qkey },
                    immediate,
                }
            }
            SEND | SEND_WITH_IMMEDIATE => Operation::Send { immediate },
            WRITE | WRITE_WITH_IMMEDIATE | READ => {
                let RdmaOperands { address, key, .. } = zerocopy::transmute!(self.operands);
                match self.opcode {
                    READ => Operation::Read { key, address },
                    _ => Operation::Write {
                        key,
                        address,
                        immediate,
                    },
                }
            }
            COMPARE_SWAP | FETCH_ADD => {
                let AtomicOperands {
                    address,
                    compare_or_add,
                    swap,
                    key,
                    ..
                } = zerocopy::transmute!(self.operands);
                let op = match self.opcode {
                    FETCH_ADD => AtomicOp::FetchAdd(compare_or_add),
                    _ => AtomicOp::CompareSwap {
                        compare: compare_or_add,
                        swap,
                    },
                };
                Operation::Atomic { key, address, op }
            }
            _ => Operation::Invalid,
        }
    }
}

impl ReceiveEntry {
    /// The entry for a kernel client's request.
    pub(super) fn new(request: &ReceiveRequest) -> Self {
        Self {
            id: request.id,
            _reserved: 0,
            data: DataHeader {
                sges: request.sges,
                ..FromZeros::new_zeroed()
            },
        }
    }

    /// The bytes of the data area that are in use, if the entry is to be believed.
    pub(super) fn data_len(&self) -> usize {
        (self.data.sges as usize).saturating_mul(SGE_LEN)
    }

    pub(super) fn request(&self) -> ReceiveRequest {
        ReceiveRequest {
            id: self.id,
            sges: self.data.sges,
        }
    }
}

impl CompletionEntry {
    pub(super) fn new(completion: &Completion, qp: u32) -> Self {
        let source = completion.source;
        Self {
            id: completion.id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_error: 0,
            len: completion.len,
            immediate: completion.immediate.unwrap_or_default(),
            qp,
            source_qp: source.map_or(0, |source| source.qp),
            flags: flag(source.is_some(), WITH_GRH)
                | flag(completion.immediate.is_some(), WITH_IMMEDIATE),
            pkey_index: 0,
            source_lid: 0,
            // RoCE hardware reports the kind of packet here, and UCX relies on that.
            service_level: source.map_or(0, |source| match source.network {
                Network::Ipv6 => 1,
                Network::Ipv4 => 2,
            }),
            path_bits: 0,
            port: 1,
            _reserved: 0,
        }
    }
}
