// SPDX-License-Identifier: GPL-2.0

//! Wire formats: the headers of InfiniBand and RoCEv2 packets, and MADs with their attributes.

pub mod administration;
mod body;
mod bytes;
mod component;
mod crc;
mod encapsulation;
mod field;
mod header;
mod ip_udp;
pub mod ipoib;
pub mod mad;
pub mod opcode;
pub mod performance;
mod psn;
mod rate;
pub mod records;
mod route_headers;
pub mod subnet;

pub use body::{Aeth, AtomicOp, Body, Flush, MrRange, Nak, Part, Reth, Sge, Syndrome};
pub use component::{Component, Layout, Template};
pub use crc::{Crc32, Icrc, BLOCK_LEN};
pub use encapsulation::Encapsulation;
pub use field::{Field, Scalar};
pub use header::{is_first_or_middle, peek, peek_source_qp, with_psn, Header, Malformed, Packet};
pub use ip_udp::{ecn_capable, Gid, IpUdpHeaders, Network, UdpFlow, ROCE_OVERHEAD, ROCE_PORT};
pub use psn::{psn_compare, Psn};
pub use rate::{Rate, Speed, Speeds, Width};
pub use route_headers::{Grh, Lid, RouteHeaders, VL15};

/// Bytes in the base transport header (BTH).
pub const BTH_LEN: usize = 12;
/// Bytes in an RDMA READ request without its ICRC: a BTH and a RETH.
pub const READ_REQUEST_LEN: usize = BTH_LEN + 16;
/// Bytes in a CNP, from BTH to ICRC.
pub const CNP_LEN: usize = BTH_LEN + body::CNP_RESERVED_LEN + ICRC_LEN;
/// Bytes in the invariant CRC (ICRC).
pub const ICRC_LEN: usize = 4;
/// Bytes in the global route header (GRH), for which every UD receive buffer starts with room.
pub const GRH_LEN: usize = 40;
/// Bytes in the longest packet, from BTH to ICRC: an RDMA WRITE with RETH, ImmDt and a full MTU.
pub const MAX_PACKET_LEN: usize = BTH_LEN + 20 + 4096 + ICRC_LEN;
/// The destination QP of every multicast packet.
pub const MULTICAST_QP: u32 = 0xff_ffff;
/// The P_Key of a full member of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The membership bit of a P_Key, which a limited member lacks.
pub const FULL_MEMBER: u16 = 0x8000;

/// Returns whether two P_Keys match: they are of one valid partition, and at least one is a full
/// member's.
#[inline]
pub fn shares_partition(one: u16, other: u16) -> bool {
    let partition = one & !FULL_MEMBER;
    partition != 0 && partition == other & !FULL_MEMBER && (one | other) & FULL_MEMBER != 0
}
